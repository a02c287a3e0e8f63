"""A batched simulator's rows, against separate copies of the same environment."""

from contextlib import closing

import numpy as np
import pytest

from brickyard import BadInput
from brickyard.actors.opening import make_environments
from brickyard.actors.single import make_single
from brickyard.core.errors import NonFinite
from brickyard.core.settings import AtariSettings, EnvSettings
from tests.batched_envs import MODES

ROWS, KEYS = 5, ("sums.age", "late")


def opened(name, rows=ROWS, keys=(), wrappers=(), **kwargs):
    return closing(
        make_environments(EnvSettings(f"batched_envs:{name}", kwargs, wrappers), rows, AtariSettings(), keys)
    )


def first_legal(envs, observations):
    """An action that depends on the observation alone."""
    if not envs.spaces.masks:
        return np.zeros((len(observations), 2) if envs.spaces.choices else len(observations), int)
    picks = [
        part.argmax(1) for part in np.split(observations[:, -envs.spaces.outputs :], envs.spaces.first_outputs[1:], 1)
    ]
    return np.stack(picks, 1) if envs.spaces.choices else picks[0]


def transitions(envs, steps):
    observations, rows = envs.reset(7), [[] for _ in range(envs.rows)]
    for _ in range(steps):
        result = envs.step(first_legal(envs, observations))
        for row in np.flatnonzero(result.acted):
            own = result.take(row)
            # Nothing is learnt from the frame after a termination, and a batch has no method for a last mask.
            has_no_mask = own.ended and envs.spaces.masks and envs.spaces.masks.source == "method"
            frame = own.frames[: -envs.spaces.outputs] if has_no_mask or own.terminal else own.frames
            flags = own.scores, own.rewards, own.terminal, own.ended, own.truncated
            rows[row].append((observations[row].tolist(), frame.tolist(), *flags, np.nan_to_num(own.infos).tolist()))
        observations = result.observations
    return rows


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("masks", [None, "info", "key", "method"])
@pytest.mark.parametrize("kwargs", [{}, {"choices": True}, {"max_episode_steps": 2}])
def test_each_row_has_the_transitions_of_a_separate_copy(mode, masks, kwargs):
    with opened("walks", keys=KEYS, mode=mode, masks=masks, **kwargs) as batch:
        found, spaces = transitions(batch, 60), batch.spaces
    with opened("Walk", keys=KEYS, masks=masks, **kwargs) as copies:
        expected = transitions(copies, 30)
    assert spaces == copies.spaces
    assert [row[:30] for row in found] == expected
    assert {(step[4], step[6]) for row in expected for step in row} == {(False, False), (True, False), (False, True)}


@pytest.mark.parametrize("mode", MODES)
def test_tensors_give_what_arrays_give(mode):
    found = []
    for tensors in (False, True):
        with opened("Cues", keys=["age"], mode=mode, actions="masked", tensors=tensors) as envs:
            found.append(transitions(envs, 12))
    assert found[0] == found[1]
    assert [step[-1] for step in found[0][0][:4]] == [[1], [2], [3], [1]]


def test_a_wrapper_changes_the_rewards_and_not_the_scores():
    wrappers = ({"name": "ClipReward", "min_reward": 0.25, "max_reward": 0.5},)
    with opened("Cues", wrappers=wrappers) as envs:
        assert {step[2:4] for row in transitions(envs, 20) for step in row} == {(0, 0.25), (1, 0.5)}


def test_a_wrappers_numbers_are_read_beside_the_final_info():
    with opened("walks", keys=["episode.l", "sums.age"], wrappers=["RecordEpisodeStatistics"], mode="SameStep") as envs:
        lasts = [row[next(at for at, step in enumerate(row) if step[5])][-1] for row in transitions(envs, 4)]
    assert all(length == age > 0 for length, age in lasts)


def test_a_registered_batch_keeps_its_size_and_its_time_limit():
    with opened("SevenCues-v0") as envs:
        assert [[step[6] for step in row] for row in transitions(envs, 3)] == [[False, False, True]] * 7
    env = make_single(EnvSettings("batched_envs:SevenCues-v0"), AtariSettings(), {})
    for _ in range(2):
        env.reset()
        assert [env.step(np.zeros(7, int))[3].all() for _ in range(3)] == [False, False, True]


def test_a_time_limit_for_all_rows_at_once_needs_no_partial_reset():
    with opened("Cues", flaw="endless", max_episode_steps=3) as envs:
        assert [[step[6] for step in row] for row in transitions(envs, 6)] == [[False, False, True] * 2] * ROWS


@pytest.mark.parametrize(
    ("kwargs", "error", "cause"),
    [
        ({"mode": "SameStep", "flaw": "unsaid"}, BadInput, "autoreset_mode"),
        ({"mode": "SameStep", "flaw": "no last"}, BadInput, "final_obs"),
        ({"mode": "Disabled", "flaw": "resets all"}, BadInput, "reset_mask"),
        ({"max_episode_steps": 3, "flaw": "resets all"}, BadInput, "max_episode_steps"),
        ({"mode": "whenever"}, BadInput, "AutoresetMode"),
        ({"flaw": "one reward"}, BadInput, "one number for each of 5 copies"),
        ({"flaw": "nan"}, NonFinite, "non-finite reward"),
        ({"num_envs": 65_537}, BadInput, "1 to 65,536 copies"),
    ],
)
def test_a_simulator_that_breaks_the_rules_is_refused(kwargs, error, cause):
    with pytest.raises(error, match=cause), opened("Cues", **kwargs) as envs:
        transitions(envs, 20)


def test_envpool_repeats_with_a_seed_and_keeps_its_time_limit():
    pytest.importorskip("envpool")
    settings = EnvSettings("envpool:CartPole-v1", {"max_episode_steps": 3})
    with closing(make_environments(settings, 2, AtariSettings())) as envs:
        first = transitions(envs, 7)
        assert transitions(envs, 7) == first
        assert not np.array_equal(envs.reset(1), envs.reset(2))
    assert [step[6] for step in first[0]] == [False, False, True] * 2
    with pytest.raises(BadInput, match="CartPole-v1"):
        make_environments(EnvSettings("envpool:CartPol-v1"), 2, AtariSettings())
