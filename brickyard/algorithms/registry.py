"""Finding and building the algorithm that `algorithm.name` names."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from brickyard.algorithms.base import Algorithm
from brickyard.algorithms.batch_pg import BatchPG
from brickyard.algorithms.bc import BC
from brickyard.algorithms.dqn import DQN
from brickyard.algorithms.offline import IQL
from brickyard.algorithms.ppo import PPO
from brickyard.algorithms.r2d2 import R2D2
from brickyard.algorithms.reinforce import Reinforce
from brickyard.algorithms.sac import SAC
from brickyard.algorithms.xqc import XQC
from brickyard.core.errors import BadInput
from brickyard.core.spec import RunSpec
from brickyard.core.user_code import import_object

BUILT_IN: dict[str, type[Algorithm]] = {
    "dqn": DQN,
    "reinforce": Reinforce,
    "batch-pg": BatchPG,
    "ppo": PPO,
    "sac": SAC,
    "xqc": XQC,
    "r2d2": R2D2,
    "bc": BC,
    "offline": IQL,
}


def find_algorithm(name: str) -> type[Algorithm]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if ":" not in name:
        raise BadInput(f"algorithm.name = {name!r}: should be {', '.join(BUILT_IN)}, or your own module:Class")
    found = import_object(name)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise BadInput(f"{name} must be a subclass of brickyard.Algorithm")
    return found


@contextmanager
def usual_torch_modes() -> Iterator[None]:
    """Switch gradients on and make float32 the default, as an environment in this process may have changed either."""
    theirs = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(theirs)


def build_algorithm(spec: RunSpec) -> Algorithm:
    """Build the run's algorithm, with torch's random generator seeded from the run's seed.

    So the copies in all processes agree, even on random values that are in no `state_dict`.
    """
    kind = find_algorithm(spec.settings.algorithm.name)
    with torch.random.fork_rng(devices=[]), usual_torch_modes():
        torch.default_generator.manual_seed(spec.settings.seed)
        algorithm = kind(spec)
        algorithm.after_init()
    return algorithm
