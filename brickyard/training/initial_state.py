"""The state that a run starts or resumes from: a checkpoint, another run's weights, or neither."""

from pathlib import Path
from typing import NamedTuple

from brickyard.algorithms.registry import build_algorithm
from brickyard.core.errors import BadInput
from brickyard.core.spec import RunSpec
from brickyard.networks.weights import serialise
from brickyard.runs.checkpoints import Checkpoint
from brickyard.runs.policy_file import read_policy


class InitialState(NamedTuple):
    code_folder: Path  # where the user's own modules are
    checkpoint: Checkpoint | None
    weights: bytes | None  # from `start_from`; used only while there is no checkpoint


def starting_weights(spec: RunSpec) -> bytes | None:
    """Return the serialised weights that `start_from` names, or None if it is unset. Refuse any that do not fit."""
    if (path := spec.settings.start_from) is None:
        return None
    card, weights = read_policy(Path(path))
    if card.outputs != spec.policy_outputs:
        raise BadInput(
            f"cannot start from {path}: networks of {card.outputs} and {spec.policy_outputs} do not share weights"
        )
    theirs, ours = (
        {name: list(tensor.shape) for name, tensor in tensors.items()}
        for tensors in (weights, build_algorithm(spec).make_policy().network.state_dict())
    )
    for name in [*ours, *theirs]:
        if theirs.get(name) != ours.get(name):
            raise BadInput(
                f"cannot start from {path}: its {name} is {theirs.get(name, 'missing')} and this run's is "
                f"{ours.get(name, 'missing')}; the network's settings and the environment's spaces must agree"
            )
    for key in ("dueling", "mlp_activation"):
        if (was := getattr(card.network, key)) != getattr(spec.settings.network, key):
            raise BadInput(f"cannot start from {path}: its network.{key} is {was!r}, and this run's is not")
    return serialise(weights)
