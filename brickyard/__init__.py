"""Distributed actor-learner reinforcement learning. The names in `__all__` are the whole public Python API.

Most of them are imported only when they are first used, because importing torch takes seconds.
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
    from brickyard.algorithms.bc import BC
    from brickyard.algorithms.dqn import DQN
    from brickyard.algorithms.offline import IQL
    from brickyard.algorithms.ppo import PPO
    from brickyard.algorithms.r2d2 import R2D2
    from brickyard.algorithms.reinforce import Reinforce
    from brickyard.algorithms.returns import discounted_sums
    from brickyard.algorithms.sac import SAC
    from brickyard.algorithms.xqc import XQC
    from brickyard.api.functions import TrainedRun, evaluate, record, resume, train
    from brickyard.core.data import Episodes, Logged, Rollouts, Sequences, Transitions
    from brickyard.core.settings import AlgorithmSettings, setting
    from brickyard.core.spec import RunSpec
    from brickyard.networks.heads import Network, PolicyNetwork, QNetwork
    from brickyard.networks.policies import EpsilonGreedy, Exploration, Policy, Step, StochasticPolicy
    from brickyard.runs.trained_policy import TrainedPolicy

# Torch's threads spin for milliseconds while they wait for each other, which on a busy machine makes two threads many
# times slower than one. A low spin count lets them sleep soon. The variable is read when torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

__version__ = "0.4.0"
__all__ = [
    "BC",
    "DQN",
    "IQL",
    "PPO",
    "R2D2",
    "SAC",
    "XQC",
    "Algorithm",
    "AlgorithmSettings",
    "BadInput",
    "Batch",
    "BatchPG",
    "Episodes",
    "EpsilonGreedy",
    "Exploration",
    "Logged",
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
    "discounted_sums",
    "evaluate",
    "load_policy",
    "record",
    "resume",
    "setting",
    "train",
]

_HOMES = {
    "algorithms.base": ("Algorithm", "Batch", "Loss", "SequenceBatch", "Trajectories"),
    "algorithms.batch_pg": ("BatchPG",),
    "algorithms.bc": ("BC",),
    "algorithms.offline": ("IQL",),
    "algorithms.dqn": ("DQN",),
    "algorithms.ppo": ("PPO",),
    "algorithms.r2d2": ("R2D2",),
    "algorithms.reinforce": ("Reinforce",),
    "algorithms.returns": ("discounted_sums",),
    "algorithms.sac": ("SAC",),
    "algorithms.xqc": ("XQC",),
    "api.functions": ("TrainedRun", "evaluate", "record", "resume", "train"),
    "core.data": ("Episodes", "Logged", "Rollouts", "Sequences", "Transitions"),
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
    """Load a trained policy from a run's folder or a policy file, without Ray.

        policy = brickyard.load_policy("runs/a")
        action = policy.act(observation)

    A policy file whose network or algorithm is someone's own code needs `trust=True`, because loading it imports that
    code. A run's folder is always trusted. The environment's modules are not imported until `make_env` is called.
    """
    return importlib.import_module("brickyard.runs.trained_policy").open_policy(Path(path), trust)
