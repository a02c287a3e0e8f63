"""From `algorithm.name` to its class."""

from brickyard.algorithms.base import Algorithm
from brickyard.algorithms.batch_pg import BatchPG
from brickyard.algorithms.dqn import DQN
from brickyard.algorithms.policy_gradient import PolicyGradient
from brickyard.algorithms.reinforce import Reinforce
from brickyard.core.errors import BadInput
from brickyard.core.settings import ALGORITHMS
from brickyard.core.user_code import import_object

BUILT_IN = dict(zip(ALGORITHMS, (DQN, Reinforce, BatchPG), strict=True))


def find_algorithm(name: str) -> type[Algorithm]:
    found = BUILT_IN.get(name) or import_object(name)
    if not (isinstance(found, type) and issubclass(found, DQN | PolicyGradient)):
        raise BadInput(f"{name} must be a subclass of brickyard.DQN, brickyard.Reinforce or brickyard.BatchPG")
    return found
