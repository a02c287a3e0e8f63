"""Playing a policy or a rule, and writing its episodes as a Minari dataset, for `record`."""

import copy
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np

from brickyard.actors.datasets import IGNORING_MASKS, OUR_ENV_KEY, import_minari
from brickyard.actors.gymnasium_spaces import describe
from brickyard.actors.making import find_methods, find_spec, variant_of
from brickyard.actors.masks import MASK_KEY, mask_source, read_mask
from brickyard.actors.seeding import seeded_globals
from brickyard.actors.single import make_single
from brickyard.core.errors import BadInput
from brickyard.core.settings import NO_SIMULATOR, AtariSettings, EnvSettings, Settings
from brickyard.core.user_code import SCRIPT, given_what_it_takes, import_object
from brickyard.reports.evaluation import OTHER_MAX_STEPS
from brickyard.runs.config import as_a_protocol, validate
from brickyard.runs.trained_policy import open_policy

Act = Callable[[Any, Any, Any], Any]  # gives an action, from an observation, its mask and its info


def record(source: str, changes: dict[str, Any], out: Path, trust: bool) -> dict[str, Any]:
    """Record a run, a policy file or a `module:function` into the new folder `out`, and return a summary.

    `changes` may set `seed`, any key of `env`, and the `evaluation` settings that say how to play.
    """
    minari = import_minari()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BadInput(f"{out} exists already; --out must be a new or empty folder")
    settings = validate(as_a_protocol(changes, "a recording"))
    env, atari, act, reset = _player(source, settings, trust)
    out.parent.mkdir(parents=True, exist_ok=True)
    with (
        seeded_globals(settings.seed),
        closing(make_single(env, atari, {})) as simulator,
        tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=f".{out.name}.") as partial,
    ):
        if not isinstance(simulator, gymnasium.Env):
            raise BadInput(f"{env.id} is a batched simulator or a game, and record needs a single environment")
        for set_progress in find_methods(simulator, "set_progress"):
            set_progress(1.0)
        (whole := Path(partial, "dataset")).mkdir()
        spaces, spec = (
            (simulator.observation_space, simulator.action_space),
            simulator.spec if find_spec(env.id) else None,
        )
        storage = minari.dataset.minari_storage.MinariStorage.new(whole / "data", *spaces, spec, jpeg_encoding=False)
        scores: list[float] = []
        storage.update_episodes(_episodes(simulator, env, settings, act, reset, scores))
        name = re.sub(r"[^-\w]", "-", re.sub(r"-v\d+$", "", out.absolute().name), flags=re.ASCII) or "logs"
        about = {"dataset_id": f"{name}-v0", "minari_version": minari.__version__, "algorithm_name": source}
        storage.update_metadata(about | ({} if SCRIPT in env.modules else {OUR_ENV_KEY: asdict(env)}))
        steps = storage.total_steps
        whole.replace(out)
    return {"path": str(out), "episodes": len(scores), "steps": steps, "mean": fmean(scores), "scores": scores}


def _player(source: str, settings: Settings, trust: bool) -> tuple[EnvSettings, AtariSettings, Act, Callable[[], None]]:
    """Return the environment to play, how to act in it, and what to call before each episode."""
    how = settings.evaluation
    if ":" in source and not Path(source).exists():
        if "id" not in how.env:
            raise BadInput(f"recording the function {source} needs --env")
        if how.epsilon or not callable(rule := import_object(source)):
            raise BadInput(f"{source} must be a function from an observation to an action, and takes no epsilon")
        call = given_what_it_takes(rule)
        return (
            EnvSettings().varied(how.env),
            AtariSettings(),
            lambda seen, mask, info: call(seen, mask=mask, info=info),
            lambda: None,
        )
    policy = open_policy(Path(source), trust, "add --trust", how.env.get("id"))
    policy.allow_environment()
    policy.seed(settings.seed)
    if policy.card.env.id == NO_SIMULATOR:
        raise BadInput("this policy was learnt with no environment, so recording it needs --env")
    policy.knows_its_wrappers, uses_masks = True, bool(policy.card.spaces.masks)

    def act(observation: Any, mask: Any, _: Any) -> Any:
        return policy.act(observation, how.epsilon or 0.0, sample=how.sample, mask=mask if uses_masks else None)

    return variant_of(policy.card.env, how.env), policy.card.atari, act, policy.reset


def _episodes(
    simulator: gymnasium.Env,
    env: EnvSettings,
    settings: Settings,
    act: Act,
    reset: Callable[[], None],
    scores: list[float],
) -> Iterator[Any]:
    """Play, and yield each episode as Minari's `EpisodeBuffer`. Masks go in its infos, and its score in `scores`."""
    spaces, cap = describe(simulator, env.id), settings.evaluation.max_steps or OTHER_MAX_STEPS
    for seed in np.random.default_rng(settings.seed).integers(2**30, size=settings.evaluation.episodes).tolist():
        reset()
        (observation, info), is_over = simulator.reset(seed=seed), False
        source = mask_source(simulator, info) if env.action_masks and not spaces.is_continuous else None
        seen, masks, steps = [copy.deepcopy(observation)], list[np.ndarray](), list[tuple]()
        while not is_over:
            mask = source and read_mask(source, simulator, observation, info)
            masks += [spaces.as_mask(mask)[: spaces.options]] if source else []
            action = act(observation, mask, info)
            try:
                counted = spaces.as_actions(action, 1)[0]
            except (LookupError, TypeError, ValueError) as error:
                raise BadInput(
                    f"{action!r:.100} is no action of {env.id}, which has {simulator.action_space}"
                ) from error
            if source and not spaces.allows(masks[-1], counted):
                raise BadInput(f"the mask of {env.id} forbids the action {action!r:.100}; {IGNORING_MASKS}")
            chosen, (observation, reward, terminated, truncated, info) = copy.deepcopy(action), simulator.step(action)
            is_over = terminated or truncated or len(steps) + 1 == cap
            seen.append(copy.deepcopy(observation))
            steps.append((chosen, np.asarray(reward, float).item(), bool(terminated), bool(is_over and not terminated)))
        actions, rewards, terminations, truncations = map(list, zip(*steps, strict=True))
        scores.append(sum(rewards))
        yield import_minari().data_collector.EpisodeBuffer(
            seed=seed,
            observations=_stacked(simulator.observation_space, seen),
            actions=_stacked(simulator.action_space, actions),
            rewards=rewards,
            terminations=terminations,
            truncations=truncations,
            infos={MASK_KEY: np.array([*masks, np.ones_like(masks[0])])} if masks else {},
        )


def _stacked(space: gymnasium.Space, values: list[Any]) -> Any:
    """Return values as a batch of their space. A rule's action may be a list, or of another type than the space's."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _stacked(inner, [value[key] for value in values]) for key, inner in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(_stacked(inner, [value[at] for value in values]) for at, inner in enumerate(space))
    return np.array(values, space.dtype).reshape(len(values), *space.shape or ())
