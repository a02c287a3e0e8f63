"""Serialising tensors to bytes that can be loaded on any device."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

# Names that no attribute of a module can have.
OPPONENT = "opponent:"  # in published weights, the prefix of a past policy to play against
JOINED_AT = ":joined at"  # among that policy's tensors, the step at which it joined the pool


def serialise(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Return the tensors as safetensors bytes. Each is copied first, since safetensors refuses shared memory."""
    copies = {
        name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()
    }
    return safetensors.torch.save(copies, metadata)


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def take_prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Remove the tensors whose names have this prefix, and return them without it."""
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}


def read_published(weights: bytes) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the policy's tensors in the weights that a learner published, and those of the opponent that it offers."""
    tensors = safetensors.torch.load(weights)
    opponent = take_prefixed(OPPONENT, tensors)
    return tensors, opponent
