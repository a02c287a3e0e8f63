from pathlib import Path

import pytest

from brickyard.core.errors import BadInput
from brickyard.runs.config import load_settings, parse_assignment, presets, to_toml


@pytest.mark.parametrize("preset", presets())
def test_resolved_settings_read_back_the_same(preset):
    settings = load_settings(
        preset, {"env.kwargs.a.b": [1, "é"], "env.wrappers": ["A", {"name": "B", "c": 2}]}, "pixels"
    )
    Path("config.toml").write_text(to_toml(settings))
    assert load_settings("config.toml", {}) == settings


def test_an_explicit_limit_replaces_all_of_the_presets():
    settings = load_settings("cartpole", {"minutes": 2}, "vectors")
    assert (settings.steps, settings.stop_when_solved, settings.minutes) == (None, False, 2)
    assert settings.exploration == load_settings("cartpole", {}, "vectors").exploration
    assert load_settings("cartpole", {"minutes": 2, "stop_at_score": 100}).stop_at_score == 100


@pytest.mark.parametrize("text", ["1000000", "1e6", "1_000_000", " 1000000 ", "1000000.0"])
def test_counts_as_people_type_them(text):
    assert load_settings("breakout", dict([parse_assignment(f"replay.capacity={text}")])).replay.capacity == 10**6


def test_a_file_saved_on_windows_reads_like_any_other():
    Path("mes réglages.toml").write_bytes("\ufeff# é\r\nsteps = 1e3\r\n[learner]\r\nlearning_rate = 1e-4\r\n".encode())
    settings = load_settings("mes réglages.toml", {})
    assert (settings.steps, settings.learner.learning_rate) == (1000, 1e-4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed = 1\nsteps = = 2\n", "line 2"),
        (b"seed = 1\nsteps = ", "line 2"),
        ("seed = 1".encode("utf-16"), "not UTF-8"),
        (b"format = 4", "format 4"),
        (b"extends = 'bad.toml'", "extends itself"),
        (b"extends = 'dqm'", "nearest is 'dqn'"),
        (b"for_pixels = 3", "must be a table"),
        (b"[for_vectors]\nstep = 3", "nearest is 'steps'"),
        (b"gamma = 0.9", "nearest is 'algorithm.gamma'"),
        (b"actors = 4", "nearest is 'actors"),
        (b"[replay]\ncapacity = true", "not a switch"),
    ],
)
def test_a_bad_file_says_what_is_wrong(content, message):
    Path("bad.toml").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        load_settings("bad.toml", {})


def test_each_layer_overrides_the_one_before():
    Path("é ø").mkdir()
    Path("é ø/base.toml").write_text('extends = "dqn"\nlearner.batch_size = 7\nseed = 1\nfor_vectors.seed = 2\n')
    Path("é ø/mine.toml").write_text('extends = "base.toml"\nreplay.shards = 2\nactors.count = 5\n')
    for kind, seed, capacity in (
        ("pixels", 1, 10**6),
        ("vectors", 2, load_settings("dqn", {}, "vectors").replay.capacity),
    ):
        settings = load_settings("é ø/mine.toml", {"actors.count": 3}, kind)
        assert (settings.seed, settings.replay.capacity, settings.learner.batch_size) == (seed, capacity, 7)
        assert (settings.algorithm.loss, settings.replay.shards, settings.actors.count) == ("mse", 2, 3)
