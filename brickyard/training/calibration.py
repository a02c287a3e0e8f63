"""Finding, from a short trial, the origin of an environment's observations and the useful size of its actions.

Both are fixed when a run begins, and are stored with its spaces.
"""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from brickyard.actors.checked import CheckedEnvironments
from brickyard.actors.gymnasium_spaces import leaves
from brickyard.actors.making import is_library_task
from brickyard.actors.time_step import Environments
from brickyard.algorithms.registry import BUILT_IN
from brickyard.core.actions import UNBOUNDED, Bounds
from brickyard.core.errors import BadInput, NonFinite
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from brickyard.runs.policy_file import read_policy

TRIAL_STEPS, TRIAL_SECONDS = 128, 0.5
LEAST_STEPS, LONGEST_SECONDS = 24, 5.0  # a slow simulator gets more time for those
RESETS = 8  # that the search for an origin adds, as a number may be constant within an episode
FINEST_SHARE = 1e-3  # of a number's spread. Rounding that is finer than this loses nothing
SIZE_DECIDES = -0.7  # a correlation between the ranks of the actions' sizes and of their rewards
FAR_TOO_WIDE = 30.0  # what a typical random action then costs, in spreads of the rewards at rest
MOST_HALVINGS = 24
ASK_FOR_BOUNDS = "give its Box the bounds that make sense, or set env.action_scale to the size of a typical action"


def calibrated(spec: RunSpec, envs: Environments, seen: list[np.ndarray], stored: Spaces | None) -> RunSpec:
    """Return the spec with the observation origin and the action scale set in its spaces.

    A run that starts from stored weights keeps the values that those were trained with. Otherwise a trial finds them.
    """
    settings, spaces, scale = spec.settings, spec.spaces, spec.settings.env.action_scale
    if scale and not spaces.bounds:
        raise BadInput(f"env.action_scale is for continuous actions; {settings.env.id} has {spaces.actions_in_words}")
    if stored:
        return replace(spec, spaces=spaces.calibrated_like(stored))
    if settings.start_from:
        spaces = spaces.calibrated_like(read_policy(Path(settings.start_from))[0].spaces)
        if scale and spaces.bounds and scale != spaces.bounds.scale:
            raise BadInput(f"cannot start from {settings.start_from}: it was trained with another env.action_scale")
        if spaces.origin:  # a clock may have moved on since, and is brought back to the values that the policy knows
            old = np.array(spaces.origin)
            moved = _origins(np.array(seen) - old) * (old != 0)
            spaces = replace(spaces, origin=tuple((old + moved).tolist()))
        return replace(spec, spaces=spaces)
    if isinstance(envs, CheckedEnvironments) and not is_library_task(settings.env.id):
        spaces = replace(spaces, origin=find_origin(envs, seen))
        if spaces.bounds and not (scale or spaces.is_mixed):
            scale = find_action_scale(envs, spaces.bounds, settings.env.id)
            scale = scale if settings.algorithm.name in BUILT_IN else None  # a user's policy may end at -1 and 1
    return replace(spec, spaces=replace(spaces, bounds=spaces.bounds and replace(spaces.bounds, scale=scale)))


def find_origin(envs: CheckedEnvironments, seen: list[np.ndarray]) -> tuple[float, ...]:
    """Return what to take off each number so that float32 can show how it varies, or () if none needs that.

    `seen` holds some observations' exact numbers.
    """
    kinds = [space.dtype for _, space in leaves(envs.observation_space) if space.dtype]
    if all(np.can_cast(kind, np.float32) for kind in kinds) and np.array_equal(np.array(seen, np.float32), seen):
        return ()
    rows, deadline = list(seen), time.monotonic() + TRIAL_SECONDS
    for seed in range(1, RESETS + 1):
        envs.reset(seed)
        rows.append(envs.exact_numbers())
        if time.monotonic() > deadline:
            break
    origin = _origins(np.array(rows))
    return tuple(origin.tolist()) if origin.any() else ()


def _origins(rows: np.ndarray) -> np.ndarray:
    """Return `origin_of` for each column. Only the few that are rounded and have close values need to be looked at."""
    columns = np.sort(rows.T)
    gaps = np.diff(columns)
    close = ((gaps > 0) & (gaps < np.abs(columns[:, 1:]) * 2**-22 / FINEST_SHARE)).sum(1)
    origin = np.zeros(len(columns))
    for index in np.flatnonzero((3 * close >= np.count_nonzero(gaps, 1)) & (np.float32(columns) != columns).any(1)):
        origin[index] = origin_of(columns[index])
    return origin


def origin_of(values: np.ndarray) -> float:
    """Return the median of the distinct values if float32 blurs them, and does not once that is taken off; else 0."""
    distinct = np.unique(values)
    if len(distinct) < 2:
        return 0.0
    median = distinct[middle := (len(distinct) - 1) // 2]
    spread = np.sort(np.abs(distinct - median))[max(1, middle)]
    blurred = 1e-14 * abs(median) < spread < np.spacing(np.float32(abs(median))) / FINEST_SHARE
    return float(median) if blurred and len(np.unique(np.float32(distinct - median))) >= 0.9 * len(distinct) else 0.0


def find_action_scale(envs: CheckedEnvironments, bounds: Bounds, env_id: str) -> float | None:
    """Return the size of a useful action if that is a tiny part of the range. Refuse a range that gives no size."""
    low, high = np.array(bounds.low) > -UNBOUNDED, np.array(bounds.high) < UNBOUNDED
    if (low != high).any():
        raise BadInput(f"action {np.argmax(low != high)} of {env_id} has only one bound; {ASK_FOR_BOUNDS}")
    if bounds.finite:
        return _useful_size(envs, bounds)
    if _larger_is_better(envs, bounds):
        raise BadInput(f"the actions of {env_id} have no bounds, and larger ones keep earning more; {ASK_FOR_BOUNDS}")
    return None


def _useful_size(envs: CheckedEnvironments, bounds: Bounds) -> float | None:
    """Nearly all of a range is useless if an action's size alone decides its reward, and that dwarfs all else."""
    draws = np.random.default_rng(0).uniform(-1, 1, (TRIAL_STEPS, len(bounds.low)))
    rest = bounds.rest
    size = float(np.abs(np.array([bounds.low, bounds.high]) - rest).max())
    rewards = _play(envs, bounds, size * draws)
    moves = (rest + size * draws[: len(rewards)]).clip(bounds.low, bounds.high) - rest
    ranks = [each.argsort().argsort() for each in (np.linalg.norm(moves, axis=1), rewards)]
    if len(rewards) < LEAST_STEPS or not np.ptp(rewards) or np.corrcoef(ranks)[0, 1] > SIZE_DECIDES:
        return None
    at_rest = _play(envs, bounds, 0 * draws)
    if not 0 < FAR_TOO_WIDE * at_rest.std() < at_rest.mean() - np.median(rewards):
        return None
    for _ in range(MOST_HALVINGS):
        size /= 2
        rewards = _play(envs, bounds, size * draws)
        if at_rest.mean() - rewards.mean() <= 1.5 * at_rest.std():
            # With nothing to gain by such small actions, the task is one that needs large ones and charges for them.
            steps = min(len(rewards), len(at_rest))
            return size if (rewards[:steps] - at_rest[:steps]).max() > at_rest.std() else None
    return None


def _larger_is_better(envs: CheckedEnvironments, bounds: Bounds) -> bool:
    """Return whether each eightfold rise in a constant action gains more than the one before."""
    for sign in (1, -1):
        with suppress(NonFinite):  # actions of that size are then evidently too large
            small, middle = (_mean_reward(envs, bounds, sign * size) for size in (1, 8))
            if small < middle and _mean_reward(envs, bounds, sign * 64) - middle > 2 * (middle - small):
                return True
    return False


def _mean_reward(envs: CheckedEnvironments, bounds: Bounds, action: float) -> float:
    return _play(envs, bounds, np.full((LEAST_STEPS, len(bounds.low)), action)).mean()


def _play(envs: CheckedEnvironments, bounds: Bounds, moves: np.ndarray) -> np.ndarray:
    """Return the rewards of a seeded trial, as far as there is time. A move counts from the legal action nearest 0."""
    centre, radius = bounds.centre_and_radius
    actions = (bounds.rest + moves - centre) / np.where(radius > 0, radius, 1)
    envs.reset(0)
    rewards, start = [], time.monotonic()
    for action in actions:
        while not (result := envs.step(np.tile(action, (envs.rows, 1)))).acted[0]:
            pass
        rewards.append(result.rewards[0])
        if time.monotonic() - start > (TRIAL_SECONDS if len(rewards) >= LEAST_STEPS else LONGEST_SECONDS):
            break
    return np.array(rewards)
