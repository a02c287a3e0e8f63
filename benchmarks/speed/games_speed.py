"""Compares the steps a second of several agents through Ray with RLlib's PPO on the same work, and the bare game."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import typer
from gymnasium.spaces import Box, Dict

from benchmarks.speed.control_speed import OURS, ours
from benchmarks.speed.timing import rate
from brickyard.core.settings import Settings
from brickyard.core.user_code import import_object
from brickyard.training.planning import plan_new_run
from brickyard.training.resources import usable_cpus

GAMES = {"connect-four": "pettingzoo.classic.connect_four_v3:env", "spread": "mpe2.simple_spread_v4:parallel_env"}


def bare(settings: Settings, seconds: float) -> float:
    """Return the steps a second of random play with no network, as if every core did as much as this one."""
    env, random = import_object(settings.env.id)(), np.random.default_rng(0)

    def one_game() -> int:
        env.reset()
        steps = 0
        while env.agents:
            if not hasattr(env, "agent_selection"):
                env.step({agent: random.integers(env.action_space(agent).n) for agent in env.agents})
            elif (news := env.last())[2]:
                env.step(None)
                continue
            else:
                env.step((random.random(len(mask := news[0]["action_mask"])) * mask).argmax())
            steps += 1
        return steps

    return usable_cpus() * rate(one_game, seconds)


def for_rllib(name: str, _: Any) -> Any:
    """Make the game with flat observations. RLlib's own module takes no mask, so a full column plays a free one."""
    from pettingzoo.utils import BaseWrapper
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv, PettingZooEnv

    class Flat(BaseWrapper):
        def observation_space(self, agent: str) -> Box:
            return Box(0, 1, (int(np.prod(self.env.observation_space(agent)["observation"].shape)),))

        def observe(self, agent: str) -> np.ndarray:
            self.mask = (seen := self.env.observe(agent))["action_mask"]
            return seen["observation"].astype(np.float32).ravel()

        def step(self, action: "Any") -> None:  # as text, since a worker of RLlib's gets this class without the name
            self.env.step(action if action is None or self.mask[action] else self.mask.argmax())

    env = import_object(name)()
    is_masked = isinstance(env.observation_space(env.possible_agents[0]), Dict)
    return PettingZooEnv(Flat(env)) if is_masked else ParallelPettingZooEnv(env)


def rllib(settings: Settings, seconds: float) -> float:
    """Return the steps a second of RLlib's PPO with one shared policy, and our network, batch, epochs and copies."""
    from ray import tune
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    from brickyard.cluster.connection import own_ray

    ppo, actors = settings.algorithm, settings.actors
    config: Any = PPOConfig().environment("game", disable_env_checking=True)
    config.env_runners(num_env_runners=actors.count, num_envs_per_env_runner=actors.envs, sample_timeout_s=600)
    config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    network = DefaultModelConfig(fcnet_hiddens=list(settings.network.mlp_widths), vf_share_layers=False)
    config.rl_module(model_config=network).training(
        train_batch_size_per_learner=ppo.rollout_steps * ppo.rollouts_per_update,
        minibatch_size=settings.learner.batch_size,
        num_epochs=ppo.epochs,
        use_kl_loss=False,
    )
    with own_ray(actors.count + 1, 0, dashboard=False):
        tune.register_env("game", partial(for_rllib, settings.env.id))
        algorithm = config.build_algo()

        def steps() -> int:
            return int(algorithm.train()["num_env_steps_sampled_lifetime"])

        before, began, after = steps(), time.monotonic(), steps()
        while time.monotonic() - began < seconds:
            after = steps()
        return (after - before) / (time.monotonic() - began)


def main(
    games: str = ",".join(GAMES), systems: str = f"{OURS},bare,RLlib", seconds: float = 10, settle_seconds: float = 5
) -> None:
    """Time the systems in turns, with the preset that `train` picks. Lists are separated by commas."""
    for game in games.split(","):
        plan = plan_new_run(None, changes := {"env.id": GAMES[game]})
        timers: dict[str, Callable[[float], float]] = {
            OURS: partial(ours, str(plan.preset), changes, settle_seconds),
            "bare": partial(bare, plan.spec.settings),
            "RLlib": partial(rllib, plan.spec.settings),
        }
        for system in systems.split(","):
            print(f"{game}, {system}: {timers[system](seconds):,.0f} steps/s", flush=True)


if __name__ == "__main__":
    typer.run(main)
