"""Runs the fastest peers on control tasks: Stable-Baselines3, SBX, and rl_games.

Each run has a process of its own, and gives a curve of (wall-clock time, steps, score) at each turn of learning. The
score is the mean of the latest `SCORED` training episodes.
"""

import math
import multiprocessing
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import resources
from statistics import fmean
from typing import Any

import numpy as np

from brickyard.core.heap import reuse_freed_memory
from brickyard.core.settings import Settings

SCORED, UNTIMED_TURNS = 32, 4  # the first turns compile, and fill caches


class Done(Exception):
    """Ends a peer's training."""


@dataclass
class Curve:
    """Collects a run's points, and ends the run after `seconds` of timed turns or at the `goal`."""

    seconds: float
    goal: float = math.inf
    points: list[tuple[float, int, float]] = field(default_factory=list)

    def add(self, steps: int, score: float) -> None:
        self.points.append((time.time(), steps, score))
        if score >= self.goal or (self.points[UNTIMED_TURNS:] and self._timed[0] >= self.seconds):
            raise Done

    @property
    def steps_per_second(self) -> float:
        return self._timed[1] / self._timed[0]

    @property
    def _timed(self) -> tuple[float, int]:
        (began, before, _), (ended, after, _) = self.points[UNTIMED_TURNS - 1], self.points[-1]
        return ended - began, after - before


Peer = Callable[[Curve], None]


def run_peer(peer: Peer, threads: int, curve: Curve) -> Curve:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, peer, threads, curve).result()


def _run(peer: Peer, threads: int, curve: Curve) -> Curve:
    del os.environ["GOMP_SPINCOUNT"]  # which importing Brickyard has set, and which slows a lone learner's threads
    import torch

    torch.set_num_threads(threads)
    reuse_freed_memory()  # as our workers do
    with suppress(Done), redirect_stdout(None):
        peer(curve)
    return curve


def same_work(library: str, settings: Settings, pooled: bool, curve: Curve) -> None:
    """Train `sb3` or `sbx` with the settings' networks, batch, copies and updates; if `pooled`, on EnvPool's task."""
    from benchmarks import control_peer

    envs = _environments(settings.env.id, settings.actors.count * settings.actors.envs, settings.env.batched, pooled)
    build = control_peer.same_work_in_sbx if library == "sbx" else control_peer.same_work_on
    _learn(build(settings, envs), curve)


def tuned_sbx(algorithm: str, seed: int, curve: Curve) -> None:
    """Train SBX on HalfCheetah with rl-baselines3-zoo's settings for that task."""
    import flax.linen
    import sbx
    from stable_baselines3.common.vec_env import VecNormalize

    envs = _environments("HalfCheetah-v5", 1, batched=False, pooled=False)
    if algorithm == "sac":
        return _learn(sbx.SAC("MlpPolicy", envs, learning_starts=10_000, seed=seed), curve)
    network = {"net_arch": [256, 256], "activation_fn": flax.linen.relu, "log_std_init": -2}
    update: dict[str, Any] = {
        "n_steps": 512,
        "n_epochs": 20,
        "batch_size": 64,
        "learning_rate": 2.0633e-5,
        "max_grad_norm": 0.8,
    }
    update |= {"gamma": 0.98, "gae_lambda": 0.92, "clip_range": 0.1, "ent_coef": 0.000401762, "vf_coef": 0.58096}
    model = sbx.PPO("MlpPolicy", VecNormalize(envs, gamma=0.98), policy_kwargs=network, seed=seed, **update)
    return _learn(model, curve)


def rl_games(settings: Settings | None, seed: int, curve: Curve) -> None:
    """Train rl_games on EnvPool's HalfCheetah, with the settings' work or else with its own file for that task."""
    import yaml
    from rl_games.common.algo_observer import DefaultAlgoObserver
    from rl_games.torch_runner import Runner

    class Observer(DefaultAlgoObserver):
        def after_print_stats(self, frame: int, *_: object) -> None:
            scores = self.algo.game_rewards
            curve.add(frame, float(scores.get_mean()[0]) if scores.current_size else -math.inf)

    file = resources.files("rl_games") / "configs/mujoco/halfcheetah_envpool.yaml"
    params = yaml.safe_load(file.read_text())["params"] | {"seed": seed}
    config = params["config"]
    config |= {"device": "cpu", "torch_compile": False, "mixed_precision": False, "print_stats": False}
    config |= {"games_to_track": SCORED, "max_epochs": -1, "save_best_after": 10**9}
    config["env_config"] = {"env_name": "HalfCheetah-v5", "env_type": "gymnasium", "seed": seed}
    if settings:
        ppo, copies = settings.algorithm, settings.actors.count * settings.actors.envs
        params["network"] |= {"separate": True}
        params["network"]["mlp"] |= {"units": list(settings.network.mlp_widths), "activation": "tanh"}
        config |= {"num_actors": copies, "horizon_length": ppo.rollouts_per_update * ppo.rollout_steps // copies}
        config |= {"minibatch_size": settings.learner.batch_size, "mini_epochs": ppo.epochs, "lr_schedule": None}
    with tempfile.TemporaryDirectory() as config["train_dir"]:
        (runner := Runner(observer := Observer())).load({"params": params})
        try:
            runner.run({"train": True})
        finally:
            observer.algo.writer.close()  # or its thread ends with a traceback


def _learn(model: Any, curve: Curve) -> None:
    updates = 0

    def on_step(*_: object) -> bool:
        nonlocal updates
        if model._n_updates > updates:
            updates, scores = model._n_updates, [episode["r"] for episode in model.ep_info_buffer]
            curve.add(model.num_timesteps, fmean(scores) if scores else -math.inf)
        return True

    model.ep_info_buffer, model.ep_success_buffer = deque(maxlen=SCORED), deque(maxlen=1)
    model.learn(10**10, on_step, reset_num_timesteps=False)


def _environments(env_id: str, copies: int, batched: bool, pooled: bool) -> Any:
    """Return Stable-Baselines3's kind of vector environment. Over a batched simulator it keeps no scores."""
    import gymnasium
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecEnv

    if not (batched or pooled):
        return make_vec_env(partial(gymnasium.make, env_id, disable_env_checker=True), copies)
    if pooled:
        import envpool
    envs = envpool.make_gymnasium(env_id, num_envs=copies) if pooled else gymnasium.make_vec(env_id, copies)
    no_infos: list[dict[str, Any]] = [{}] * copies

    class Batch(VecEnv):
        def reset(self) -> Any:
            return envs.reset()[0]

        def step_async(self, actions: np.ndarray) -> None:
            self._result = envs.step(actions)

        def step_wait(self) -> Any:
            observations, rewards, terminated, truncated, _ = self._result
            return observations, rewards, terminated | truncated, no_infos

        def get_attr(self, *_: object, **__: object) -> Any:
            return [None] * copies

        close = set_attr = env_method = env_is_wrapped = get_attr

    return Batch(copies, envs.single_observation_space, envs.single_action_space)
