"""Choosing a preset for a command that names none."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from brickyard.actors.making import atari_rules
from brickyard.actors.opening import make_environments
from brickyard.core.settings import Settings
from brickyard.core.spaces import Spaces
from brickyard.runs.config import DEFAULT_PRESET, Config, presets
from brickyard.runs.policy_file import read_policy

PRESET_OF = {"sac": "plain-sac", "xqc": "sac"}  # the algorithms whose presets have other names


def _look(settings: Settings) -> tuple[Spaces, tuple[str, str] | None]:
    """Return the environment's spaces; and for a game or a batched simulator, PPO's preset for it and why."""
    with closing(make_environments(settings.env, 1, settings.atari, batch=settings.actors.envs)) as envs:
        if agents := envs.spaces.agents:
            turns = ("self-play", "its agents take turns")
            return envs.spaces, turns if agents.take_turns else ("multi-agent", "its agents act at once")
        return envs.spaces, ("ppo-batched", "it is a batched simulator") if envs.batched else None


def choose_preset(config: Config, changes: Mapping[str, Any]) -> tuple[str, str]:
    """Return the preset that suits the algorithm or else the environment, and why it does."""
    settings = config[None]
    if (name := settings.algorithm.name) != "dqn" and (preset := PRESET_OF.get(name, name)) in presets():
        return (_look(settings)[1] if name == "ppo" else None) or (preset, "that is its algorithm")
    if "env.id" not in changes:
        return DEFAULT_PRESET, "that is the default"
    if atari_rules(settings.env, settings.atari.preprocess):
        start, loss = config["pixels"].start_from, changes.get("algorithm.loss")
        has_none = start and not read_policy(Path(start).expanduser())[0].algorithm.get("quantiles")
        if name != "dqn" or loss == "mse" or has_none:
            return DEFAULT_PRESET, "it is an Atari game, to be learnt with no quantiles"
        return "atari", "it is an Atari game"
    spaces, special = _look(settings)
    if special and changes.get("algorithm.name") != "dqn":
        return special
    if (bounds := spaces.bounds) is None:
        return "discrete", "its actions are discrete"
    if spaces.is_mixed:
        return "ppo", "its actions have both choices and continuous numbers"
    if bounds.finite:
        return "sac", "its actions are continuous"
    return "ppo", "its actions are continuous and have no bounds"
