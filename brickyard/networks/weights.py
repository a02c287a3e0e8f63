"""Serialising tensors to bytes that can be loaded on any device."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor


def serialise(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Return the tensors as safetensors bytes. Each is copied first, since safetensors refuses shared memory."""
    copies = {
        name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()
    }
    return safetensors.torch.save(copies, metadata)
