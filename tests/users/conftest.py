import json

import pytest

from tests.helpers import BRIEF, BRISK


@pytest.fixture
def learn(train):
    """A short run on one of `user_envs`, or on `module:Name`, with these arguments."""

    def run(name, *arguments, steps=1500, settings=None, preset="cartpole", out="run", expect=0, **kwargs):
        changes = (BRISK if preset not in ("ppo", "sac", "reinforce", "batch-pg") else BRIEF).copy()
        changes |= {f"env.kwargs.{key}": value for key, value in kwargs.items()} | (settings or {})
        if preset == "ppo":
            changes = {
                "algorithm.rollout_steps": 16,
                "algorithm.rollouts_per_update": 4,
                "algorithm.epochs": 4,
            } | changes
        options = "--env", name if ":" in name else f"user_envs:{name}", "--steps", steps, *arguments
        folder = train(*options, settings=changes, preset=preset, out=out, expect=expect)
        run.out, run.err = train.result.out, train.result.err
        return folder

    return run


@pytest.fixture
def score(cli):
    return lambda folder: json.loads(cli("eval", folder, "--json", "--episodes", 20, "--epsilon", 0).out)["mean"]
