"""Choosing a preset for a command that names none."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from brickyard.actors.making import atari_rules
from brickyard.actors.opening import make_environments
from brickyard.core.settings import Settings
from brickyard.core.spaces import Bounds
from brickyard.runs.config import DEFAULT_PRESET, Config, presets
from brickyard.runs.policy_file import read_policy

BATCHED = "it is a batched simulator"


def _look(settings: Settings) -> tuple[Bounds | None, bool]:
    """Return the bounds of the environment's actions if they are continuous, and whether it is a batched simulator."""
    with closing(make_environments(settings.env, 1, settings.atari, batch=settings.actors.envs)) as envs:
        return envs.spaces.bounds, envs.batched


def choose_preset(config: Config, changes: Mapping[str, Any]) -> tuple[str, str]:
    """Return the preset that suits the algorithm or else the environment, and why it does."""
    settings = config[None]
    if (name := settings.algorithm.name) != "dqn" and name in presets():
        return ("ppo-batched", BATCHED) if name == "ppo" and _look(settings)[1] else (name, "that is its algorithm")
    if "env.id" not in changes:
        return DEFAULT_PRESET, "that is the default"
    if atari_rules(settings.env, settings.atari.preprocess):
        start, loss = config["pixels"].start_from, changes.get("algorithm.loss")
        has_none = start and not read_policy(Path(start).expanduser())[0].algorithm.get("quantiles")
        if name != "dqn" or loss == "mse" or has_none:
            return DEFAULT_PRESET, "it is an Atari game, to be learnt with no quantiles"
        return "atari", "it is an Atari game"
    bounds, batched = _look(settings)
    if batched and changes.get("algorithm.name") != "dqn":
        return "ppo-batched", BATCHED
    if bounds is None:
        return "discrete", "its actions are discrete"
    if bounds.finite:
        return "sac", "its actions are continuous"
    return "ppo", "its actions are continuous and have no bounds"
