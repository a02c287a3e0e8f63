"""Builds Stable-Baselines3's PPO or SAC so that it does the same work as one of our presets."""

from collections.abc import Callable
from typing import Any

import gymnasium
from torch import nn

from brickyard.core.settings import Settings
from brickyard.networks.heads import INITIAL_LOG_STD


def same_work(settings: Settings, make: Callable[[], gymnasium.Env], vector: Any = None) -> Any:
    """Return a model with the settings' layer widths, batch size, number of environments and updates per step.

    Like ours, it normalises observations and rewards and uses fused Adam. If the settings ask for LayerNorm, SAC gets
    one without weights, which is cheaper than ours. `vector` is the class of its vector environment.
    """
    from stable_baselines3 import PPO, SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    algorithm, learner, copies = settings.algorithm, settings.learner, settings.actors.count * settings.actors.envs
    envs = VecNormalize(make_vec_env(make, copies, settings.seed, vec_env_cls=vector), gamma=algorithm.gamma)
    network: dict[str, Any] = {
        "net_arch": list(settings.network.mlp_widths),
        "activation_fn": nn.Tanh if settings.network.mlp_activation == "tanh" else nn.ReLU,
        "optimizer_kwargs": {"fused": True, "eps": learner.optimizer_epsilon},
    }
    falls = learner.schedule != "constant"
    shared: dict[str, Any] = {
        "learning_rate": lambda left: learner.learning_rate * (left if falls else 1),
        "batch_size": learner.batch_size,
        "gamma": algorithm.gamma,
        "seed": settings.seed,
        "device": "cpu",
    }
    if algorithm.name == "ppo":
        return PPO(
            "MlpPolicy",
            envs,
            n_steps=algorithm.rollout_steps * algorithm.rollouts_per_update // copies,
            n_epochs=algorithm.epochs,
            gae_lambda=algorithm.gae_lambda,
            ent_coef=algorithm.entropy_bonus,
            policy_kwargs=network | {"log_std_init": INITIAL_LOG_STD},
            **shared,
        )
    model = SAC(
        "MlpPolicy",
        envs,
        learning_starts=settings.replay.warmup_steps,
        gradient_steps=round(copies * settings.replay.samples_per_step / learner.batch_size),
        n_steps=algorithm.n_step,
        tau=algorithm.tau,
        ent_coef=f"auto_{algorithm.initial_temperature}",
        policy_kwargs=network,
        **shared,
    )
    mlps: Any = model.actor.latent_pi, *model.critic.q_networks, *model.critic_target.q_networks
    for mlp in mlps if settings.network.layer_norm else ():
        for index, width in reversed(list(enumerate(settings.network.mlp_widths))):
            mlp.insert(2 * index + 1, nn.LayerNorm(width, elementwise_affine=False))
    return model
