"""Distributed actor-learner reinforcement learning. The names in `__all__` are the whole public Python API."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from brickyard.core.errors import BadInput

if TYPE_CHECKING:
    from brickyard.core.policy import Policy

__version__ = "0.1.0"
__all__ = ["BadInput", "__version__", "load_policy"]


def load_policy(path: str | PathLike[str]) -> "Policy":
    """Open the policy in a run's folder or in a policy file. Imports neither Ray nor any module the file names."""
    from brickyard.core.policy import Policy  # torch takes seconds to import

    return Policy.load(Path(path))
