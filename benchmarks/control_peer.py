"""Builds Stable-Baselines3's or SBX's PPO or SAC so that it does the same work as one of our presets."""

from collections.abc import Callable
from typing import Any

import gymnasium
from torch import nn

from brickyard.core.settings import Settings
from brickyard.networks.heads import INITIAL_LOG_STD


def same_work(settings: Settings, make: Callable[[], gymnasium.Env], vector: Any = None) -> Any:
    """Do `same_work_on` the settings' number of copies. `vector` is the class of their vector environment."""
    from stable_baselines3.common.env_util import make_vec_env

    copies = settings.actors.count * settings.actors.envs
    return same_work_on(settings, make_vec_env(make, copies, settings.seed, vec_env_cls=vector))


def same_work_in_sbx(settings: Settings, envs: Any) -> Any:
    """Do `same_work_on` for SBX. Its SAC learns after every fourth step of the copies, which is faster."""
    import sbx

    network: dict[str, Any] = {"net_arch": list(settings.network.mlp_widths)}
    options, envs = _options(settings, envs.num_envs), _normalised(envs, settings)
    options["learning_rate"] = settings.learner.learning_rate
    if settings.algorithm.name == "ppo":
        return sbx.PPO("MlpPolicy", envs, policy_kwargs=network, **options)
    options |= {"train_freq": 4, "gradient_steps": 4 * options["gradient_steps"]}
    return sbx.SAC("MlpPolicy", envs, policy_kwargs=network | {"layer_norm": settings.network.layer_norm}, **options)


def same_work_on(settings: Settings, envs: Any) -> Any:
    """Return a model of Stable-Baselines3 with the settings' layer widths, batch size and updates per step.

    Like ours, it normalises observations and rewards and uses fused Adam. If the settings ask for LayerNorm, SAC gets
    one without weights, which is cheaper than ours.
    """
    from stable_baselines3 import PPO, SAC

    options, envs = _options(settings, envs.num_envs), _normalised(envs, settings)
    network: dict[str, Any] = {
        "net_arch": list(settings.network.mlp_widths),
        "activation_fn": nn.Tanh if settings.network.mlp_activation == "tanh" else nn.ReLU,
        "optimizer_kwargs": {"fused": True, "eps": settings.learner.optimizer_epsilon},
    }
    if settings.algorithm.name == "ppo":
        return PPO("MlpPolicy", envs, policy_kwargs=network | {"log_std_init": INITIAL_LOG_STD}, **options)
    model = SAC("MlpPolicy", envs, policy_kwargs=network, **options)
    mlps: Any = model.actor.latent_pi, *model.critic.q_networks, *model.critic_target.q_networks
    for mlp in mlps if settings.network.layer_norm else ():
        for index, width in reversed(list(enumerate(settings.network.mlp_widths))):
            mlp.insert(2 * index + 1, nn.LayerNorm(width, elementwise_affine=False))
    return model


def _options(settings: Settings, copies: int) -> dict[str, Any]:
    algorithm, learner = settings.algorithm, settings.learner
    falls = learner.schedule != "constant"
    shared: dict[str, Any] = {
        "learning_rate": lambda left: learner.learning_rate * (left if falls else 1),
        "batch_size": learner.batch_size,
        "gamma": algorithm.gamma,
        "seed": settings.seed,
        "device": "cpu",
    }
    if algorithm.name == "ppo":
        rollouts = max(algorithm.rollouts_per_update, settings.actors.envs * settings.env.batched)
        return shared | {
            "n_steps": algorithm.rollout_steps * rollouts // copies,
            "n_epochs": algorithm.epochs,
            "gae_lambda": algorithm.gae_lambda,
            "ent_coef": algorithm.entropy_bonus,
        }
    return shared | {
        "learning_starts": settings.replay.warmup_steps,
        "gradient_steps": round(copies * settings.replay.samples_per_step / learner.batch_size),
        "n_steps": algorithm.n_step,
        "tau": algorithm.tau,
        "ent_coef": f"auto_{algorithm.initial_temperature}",
    }


def _normalised(envs: Any, settings: Settings) -> Any:
    """Add the peer's normalisers, except to a batched simulator, beside which they would take most of the time."""
    from stable_baselines3.common.vec_env import VecNormalize

    return envs if settings.env.batched else VecNormalize(envs, gamma=settings.algorithm.gamma)
