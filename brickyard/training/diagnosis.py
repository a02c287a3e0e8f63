"""Checks, made before a run starts, for behaviour of an environment that would silently spoil training."""

import copy
import pickle
import random
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, vector

from brickyard.actors.checked import CheckedEnvironments
from brickyard.actors.making import layers, variant_of
from brickyard.actors.masks import has_mask_key
from brickyard.actors.opening import make_environments, open_gymnasium
from brickyard.actors.seeding import seed_globals, seeded_globals
from brickyard.core.errors import BadInput
from brickyard.core.settings import EnvSettings
from brickyard.core.spec import RunSpec

TRACE_STEPS = 24
TRACE_SECONDS = 0.3
Trace = list[bytes]
NO_STATISTICS = (
    "that no policy file would hold, so the policy would fail outside its training; take that off: "
    "network.normalise_observations, which is on by default, normalises inside the policy"
)


def check_wrappers(envs: CheckedEnvironments, settings: EnvSettings) -> None:
    """Refuse Gymnasium's wrapper that normalises observations, and any that hides the key of the action mask."""
    stack, spaces = list(layers(envs.envs[0])), envs.spaces
    if isinstance(core := stack[-1], SyncVectorEnv | AsyncVectorEnv):  # its copies may be in other processes
        if core.call("has_wrapper_attr", "return_rms")[0]:
            raise BadInput(
                "NormalizeReward within a batch would hide the true scores; wrap the whole batch in it instead"
            )
        if core.call("has_wrapper_attr", "obs_rms")[0]:
            raise BadInput(f"NormalizeObservation keeps statistics {NO_STATISTICS}")
    normalising = NormalizeObservation, vector.NormalizeObservation
    if any(isinstance(layer, normalising) and layer.update_running_mean for layer in stack):
        raise BadInput(f"NormalizeObservation keeps statistics {NO_STATISTICS}")
    if settings.action_masks and not (spaces.masks or spaces.is_continuous) and any(map(has_mask_key, stack)):
        raise BadInput(
            "a wrapper flattens or drops the key action_mask, so illegal actions would reach the environment; "
            "take it off, as Dict observations need no flattening, or set env.action_masks = false"
        )


def check_wrappers_forget(settings: EnvSettings, rows: int) -> None:
    """Refuse wrappers whose observations depend on earlier episodes."""
    if _wrappers_remember(settings, rows):
        raise BadInput(f"the wrappers of {settings.id} keep statistics or other state between episodes {NO_STATISTICS}")


def check_variant(spec: RunSpec) -> None:
    """Refuse an `evaluation.env` that cannot be made, or on which the policy could not act."""
    settings, changes = spec.settings, spec.settings.evaluation.env
    env = variant_of(settings.env, changes)
    with closing(make_environments(env, 1, settings.atari, (), spec.env_runs_alone, spec.spaces, 1)) as envs:
        envs.reset(0)
        if envs.spaces != spec.spaces:
            raise BadInput(f"evaluation.env has {envs.spaces}, and the policy will be for {spec.spaces}")


def sharing_trouble(envs: CheckedEnvironments, settings: EnvSettings) -> str | None:
    """Return the reason why one process cannot hold two copies of the environment, or None if it seems that it can.

    Shared state is found by playing a seeded episode alone, and again while a second copy plays. That test cannot work
    for an environment whose episodes no seed makes repeat.
    """
    alone, rows = _repeating_trace(envs), envs.rows
    try:
        second = open_gymnasium(settings, 1, (), envs.spaces if envs.spaces.agents else None, rows)
    except Exception as error:
        return f"a second copy of {settings.id} cannot be made in one process ({error})"
    if second.envs[0].unwrapped is envs.envs[0].unwrapped:
        with suppress(Exception):
            second.close()
        return f"{settings.id} gives the very same environment each time"
    observations, draws = None, np.random.default_rng(2)

    def disturb() -> None:
        nonlocal observations
        with seeded_globals(int(draws.integers(2**30))):  # the global generators are shared, and harmlessly
            observations = second.reset(2) if observations is None else observations
            observations = second.step(second.spaces.random_actions(observations, draws)).observations

    try:
        with closing(second):
            beside = _trace(envs, len(alone) if alone else 2, disturb)
            shared = alone is not None and beside != alone and _trace(envs, len(alone)) == alone
    except Exception as error:
        return f"two copies of {settings.id} fail in one process ({type(error).__name__}: {error})"
    return f"copies of {settings.id} share their state" if shared else None


def _wrappers_remember(settings: EnvSettings, rows: int) -> bool:
    """Return whether the wrappers keep state between episodes, such as running statistics.

    They do if the same seeded play gives other observations the second time. A fresh copy must also repeat the first
    play, since otherwise the wrappers may only be adding noise.
    """
    try:
        with closing(open_gymnasium(settings, 1, (), None, rows)) as envs:
            generators = [
                (vars(layer), name, copy.deepcopy(value))
                for layer in layers(envs.envs[0])
                for name, value in vars(layer).items()
                if isinstance(value, np.random.Generator | np.random.RandomState | random.Random)
            ]
            inner, first = _trace_with_inner(envs, None)
            for attributes, name, generator in generators:  # noise from a generator of a wrapper's own is no memory
                attributes[name] = generator
            inner_again, again = _trace_with_inner(envs, len(first))
        if inner != inner_again or first == again:
            return False
        with closing(open_gymnasium(settings, 1, (), None, rows)) as envs:
            return _trace(envs, len(first), with_scores=False) == first
    except Exception:  # it cannot be made twice
        return False


def _trace_with_inner(envs: CheckedEnvironments, steps: int | None) -> tuple[Trace, Trace]:
    """Return two traces of the same play: one from beneath all the wrappers, and one from outside them."""
    core, inner = envs.envs[0].unwrapped, Trace()

    def step(action: Any) -> Any:
        result = type(core).step(core, action)
        inner.append(pickle.dumps(result[:2]))
        return result

    vars(core)["step"] = step
    return inner, _trace(envs, steps, with_scores=False)


def _repeating_trace(envs: CheckedEnvironments) -> Trace | None:
    """Return a trace of seeded play, or None if playing it again gives a different one."""
    first = _trace(envs, None)
    return first if _trace(envs, len(first)) == first else None


def _trace(
    envs: CheckedEnvironments, steps: int | None, between: Callable[[], None] = lambda: None, with_scores: bool = True
) -> Trace:
    """Play seeded random actions, and return each step's observations and score as bytes.

    `between` is called before each step. With `steps=None` it plays `TRACE_STEPS`, or fewer if they take too long.
    """
    seed_globals(1)
    observations, draws, trace = envs.reset(1), np.random.default_rng(1), Trace()
    deadline = time.monotonic() + TRACE_SECONDS
    while len(trace) < (steps or TRACE_STEPS) and (steps or len(trace) < 2 or time.monotonic() < deadline):
        between()
        step = envs.step(envs.spaces.random_actions(observations, draws))
        trace.append(observations.tobytes() + step.frames.tobytes() + step.scores.tobytes() * with_scores)
        observations = step.observations
    return trace
