"""Times how long Brickyard, Stable-Baselines3 and RLlib take to solve CartPole on a simulator that waits.

Each actor has one copy of the simulator, and all three PPOs have the same network, batches and epochs. New policies are
scored by greedy episodes of the plain CartPole, which does not wait. A peer's clock is stopped meanwhile, whereas our
run goes on.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import gymnasium
import numpy as np
import typer

from benchmarks.harness import Driver, assignments
from benchmarks.speed.more_actors import WORK
from brickyard.runs.config import read_config, with_algorithm_defaults

GOAL, EPISODES = 475, 20
Act = Callable[[np.ndarray], np.ndarray]
Policies = Iterator[tuple[float, int, Act]]  # with the seconds since the first step, and the steps


def score(act: Act) -> float:
    """Return a policy's mean score over episodes of the plain CartPole."""
    envs = gymnasium.make_vec("CartPole-v1", EPISODES)
    observations, playing, total = envs.reset(seed=1_000_000)[0], np.ones(EPISODES, bool), 0
    while playing.any():
        total += playing.sum()
        observations, _, over, out_of_time, _ = envs.step(act(observations))
        playing &= ~(over | out_of_time)
    return float(total / EPISODES)


def ours(preset: str, actors: int, seed: int) -> Policies:
    import brickyard

    changes = assignments(WORK[preset] | {"actors.count": actors, "seed": seed, "checkpoint.every_seconds": 1.5})
    with tempfile.TemporaryDirectory() as out, Driver.train(Path(out, "run"), preset, *changes) as driver:
        driver.until(lambda status: status.get("updates"), seconds=600)
        file, seen = driver.folder / "policy.safetensors", 0
        while True:
            driver.until(lambda _, seen=seen: file.exists() and file.stat().st_mtime_ns > seen)  # type: ignore[misc]
            seen, policy = file.stat().st_mtime_ns, brickyard.load_policy(file)
            yield driver.status()["seconds"], policy.card.steps, policy.act_batch


def make_waiting(_: Any = None) -> gymnasium.Env:
    return gymnasium.make(WORK["ppo"]["env.id"])


def ppo_settings(actors: int, seed: int) -> Any:
    # Our run's limit is so far off that its learning rate does not fall either.
    changes = WORK["ppo"] | {"actors.count": actors, "seed": seed, "learner.schedule": "constant"}
    return with_algorithm_defaults(read_config("ppo", changes)["vectors"])


def stable_baselines3(actors: int, seed: int) -> Policies:
    import torch
    from stable_baselines3.common.vec_env import SubprocVecEnv

    from benchmarks.control_peer import same_work

    torch.set_num_threads(1)
    model = same_work(ppo_settings(actors, seed), make_waiting, partial(SubprocVecEnv, start_method="fork"))
    seconds = 0.0
    with closing(model.env):
        while True:
            began = time.monotonic()
            model.learn(1, reset_num_timesteps=False)
            seconds += time.monotonic() - began
            yield (
                seconds,
                model.num_timesteps,
                lambda seen: model.predict(model.env.normalize_obs(seen), deterministic=True)[0],
            )


def rllib(actors: int, seed: int) -> Policies:
    import torch
    from ray import tune
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    from brickyard.cluster.connection import own_ray

    settings = ppo_settings(actors, seed)
    ppo, learner = settings.algorithm, settings.learner
    config: Any = PPOConfig().environment("waiting").debugging(seed=seed)
    config.env_runners(num_env_runners=actors, sample_timeout_s=600)
    config.rl_module(
        model_config=DefaultModelConfig(fcnet_hiddens=list(settings.network.mlp_widths), vf_share_layers=False)
    )
    config.training(
        train_batch_size_per_learner=ppo.rollout_steps * ppo.rollouts_per_update,
        minibatch_size=learner.batch_size,
        num_epochs=ppo.epochs,
        lr=learner.learning_rate,
        gamma=ppo.gamma,
        lambda_=ppo.gae_lambda,
        clip_param=ppo.clip_range,
        entropy_coeff=ppo.entropy_bonus,
        vf_clip_param=np.inf,
        use_kl_loss=False,
    )

    @torch.no_grad()
    def act(seen: np.ndarray) -> np.ndarray:
        outputs = algorithm.get_module().forward_inference({"obs": torch.from_numpy(seen)})
        return outputs["action_dist_inputs"].argmax(1).numpy()

    with own_ray(actors + 1, 0, dashboard=False):
        tune.register_env("waiting", make_waiting)
        algorithm, seconds = config.build_algo(), 0.0
        torch.set_num_threads(1)
        while True:
            began = time.monotonic()
            steps = int(algorithm.train()["num_env_steps_sampled_lifetime"])
            seconds += time.monotonic() - began
            yield seconds, steps, act


def run(entry: str, seed: int, most_seconds: float) -> dict[str, Any]:
    """Train one entry until it reaches the goal or runs out of time, and return its line for the log."""
    system, actors = entry.split(":")
    peers = {"sb3": stable_baselines3, "rllib": rllib}
    if system not in peers:  # this process's torch only scores, and is no part of the start-up
        import brickyard.runs.trained_policy  # noqa: F401
    began, start_up, curve = time.monotonic(), None, []
    policies = peers[system](int(actors), seed) if system in peers else ours(system, int(actors), seed)
    with closing(policies):  # type: ignore[type-var]
        for seconds, steps, act in policies:
            start_up = start_up or time.monotonic() - began - seconds
            curve.append((round(seconds, 2), steps, score(act)))
            if curve[-1][2] >= GOAL or seconds > most_seconds:
                break
    return {"entry": entry, "seed": seed, "start_up": start_up, "curve": curve}


def main(
    log: Path,
    entries: list[str],
    seeds: str = "1,2,3",
    most_seconds: float = 1200,
    only: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run each entry on each seed, and add a line to LOG for `race_figure` to draw.

    An entry is SYSTEM:ACTORS, such as ppo:32. The systems are ppo, apex, sb3 and rllib.
    """
    if not only:
        for seed in seeds.split(","):
            for entry in entries:
                arguments = [str(log), entry, f"--seeds={seed}", f"--most-seconds={most_seconds}", "--only"]
                subprocess.run([sys.executable, "-m", __spec__.name, *arguments], check=True)
        return
    line = run(entries[0], int(seeds), most_seconds)
    with log.open("a") as file:
        print(json.dumps(line), file=file)
    seconds, steps, last = line["curve"][-1]
    print(f"{entries[0]}, seed {seeds}: {last:.0f} after {steps:,} steps, {seconds:.1f} + {line['start_up']:.1f} s")


if __name__ == "__main__":
    typer.run(main)
