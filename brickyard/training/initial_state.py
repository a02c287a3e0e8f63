"""The state that a run starts or resumes from: a checkpoint, another run's weights, or neither."""

from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch

from brickyard.algorithms.registry import build_algorithm, find_algorithm
from brickyard.core.errors import BadInput
from brickyard.core.spec import RunSpec
from brickyard.networks.weights import serialise
from brickyard.runs.checkpoints import Checkpoint
from brickyard.runs.policy_file import read_policy
from brickyard.training.data_planning import is_a_clone
from brickyard.training.logs_at_start import HeldOut, Say, cloned_weights, pretrained, read_logs


class InitialState(NamedTuple):
    code_folder: Path  # where the user's own modules are
    checkpoint: Checkpoint | None
    weights: bytes | None  # of a policy to start from; used only while there is no checkpoint
    logs: bytes | None = None  # a packed block, from which the learner draws
    state: bytes | None = None  # of a learner that has learnt from those already; likewise used until a checkpoint
    held_out: HeldOut | None = None


def initial_state(spec: RunSpec, code_folder: Path, checkpoint: Checkpoint | None, say: Say) -> InitialState:
    """Read what a run starts or resumes from. A new one that is to play first learns what it can from its logs."""
    weights = None if checkpoint else starting_weights(spec)
    if not spec.draws_from_logs:
        if spec.settings.data and not checkpoint:
            weights = cloned_weights(spec, weights, say)
            _check_shapes(spec, safetensors.torch.load(weights), "a clone of the logs")
        return InitialState(code_folder, checkpoint, weights)
    (logs, held_out), state = read_logs(spec, say), None
    if not checkpoint and (updates := find_algorithm(spec.settings.algorithm.name).pretraining_updates):
        learner = pretrained(spec, weights, logs, updates, say)
        weights, state = learner.weights(), learner.state()
    return InitialState(code_folder, checkpoint, weights, logs, state, held_out)


def starting_weights(spec: RunSpec) -> bytes | None:
    """Return the serialised weights that `start_from` names, or None if it is unset. Refuse any that do not fit."""
    if (path := spec.settings.start_from) is None:
        return None
    card, weights = read_policy(Path(path))
    if is_a_clone(card) and card.outputs != spec.policy_outputs and spec.draws_from_logs:
        return None  # it is learnt from its play, or from the logs that it was cloned from
    if card.outputs != spec.policy_outputs:
        raise BadInput(
            f"cannot start from {path}: networks of {card.outputs} and {spec.policy_outputs} do not share weights"
        )
    _check_shapes(spec, weights, path)
    for key in ("dueling", "mlp_activation"):
        if (was := getattr(card.network, key)) != getattr(spec.settings.network, key):
            raise BadInput(f"cannot start from {path}: its network.{key} is {was!r}, and this run's is not")
    return serialise(weights)


def _check_shapes(spec: RunSpec, weights: dict[str, Any], path: str) -> None:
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
