"""Distributed actor-learner reinforcement learning. The names in `__all__` are the whole public Python API.

Everything heavy is imported on first use: torch takes seconds.
"""

import importlib
import os
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brickyard.core.errors import BadInput, RunFailed

if TYPE_CHECKING:
    from brickyard.algorithms.base import Algorithm, Batch, Loss, SequenceBatch, Trajectories
    from brickyard.algorithms.batch_pg import BatchPG
    from brickyard.algorithms.dqn import DQN
    from brickyard.algorithms.ppo import PPO
    from brickyard.algorithms.r2d2 import R2D2
    from brickyard.algorithms.reinforce import Reinforce
    from brickyard.algorithms.sac import SAC
    from brickyard.api.functions import TrainedRun, evaluate, resume, train
    from brickyard.core.data import Episodes, Rollouts, Sequences, Transitions
    from brickyard.core.settings import AlgorithmSettings, setting
    from brickyard.core.spec import RunSpec
    from brickyard.networks.heads import Network, PolicyNetwork, QNetwork
    from brickyard.networks.policies import EpsilonGreedy, Exploration, Policy, Step, StochasticPolicy
    from brickyard.runs.trained_policy import TrainedPolicy

# Torch's threads spin for milliseconds while they wait for one another, so on a busy machine two are many times as slow
# as one. With this they soon sleep. It is read when torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

__version__ = "0.4.0"
__all__ = [
    "DQN",
    "PPO",
    "R2D2",
    "SAC",
    "Algorithm",
    "AlgorithmSettings",
    "BadInput",
    "Batch",
    "BatchPG",
    "Episodes",
    "EpsilonGreedy",
    "Exploration",
    "Loss",
    "Network",
    "Policy",
    "PolicyNetwork",
    "QNetwork",
    "Reinforce",
    "Rollouts",
    "RunFailed",
    "RunSpec",
    "SequenceBatch",
    "Sequences",
    "Step",
    "StochasticPolicy",
    "TrainedRun",
    "Trajectories",
    "Transitions",
    "__version__",
    "evaluate",
    "load_policy",
    "resume",
    "setting",
    "train",
]

_HOMES = {
    "algorithms.base": ("Algorithm", "Batch", "Loss", "SequenceBatch", "Trajectories"),
    "algorithms.batch_pg": ("BatchPG",),
    "algorithms.dqn": ("DQN",),
    "algorithms.ppo": ("PPO",),
    "algorithms.r2d2": ("R2D2",),
    "algorithms.reinforce": ("Reinforce",),
    "algorithms.sac": ("SAC",),
    "api.functions": ("TrainedRun", "evaluate", "resume", "train"),
    "core.data": ("Episodes", "Rollouts", "Sequences", "Transitions"),
    "core.settings": ("AlgorithmSettings", "setting"),
    "core.spec": ("RunSpec",),
    "networks.heads": ("Network", "PolicyNetwork", "QNetwork"),
    "networks.policies": ("EpsilonGreedy", "Exploration", "Policy", "Step", "StochasticPolicy"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"brickyard.{module}"), name)
    raise AttributeError(f"module 'brickyard' has no attribute {name!r}")


def load_policy(path: str | PathLike[str], *, trust: bool = False) -> "TrainedPolicy":
    """Open the policy in a run's folder or in a policy file, without Ray.

    A bare file whose network is someone's own code is opened only with `trust`. Nothing else that it names is imported.
    """
    return importlib.import_module("brickyard.runs.trained_policy").open_policy(Path(path), trust)
