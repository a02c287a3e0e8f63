"""Applying action masks, which restrict a network's outputs to the legal actions."""

import torch
from torch import Tensor
from torch.nn import functional

from brickyard.core.spaces import Spaces

ILLEGAL = -1e30  # never the argmax and never sampled; unlike an infinity, it gives 0 when multiplied by 0


def without_mask(observations: Tensor, spaces: Spaces) -> Tensor:
    """Return the observations without the action mask that is appended to them, if there is one."""
    if not spaces.masks:
        return observations
    return observations[:, : -spaces.outputs].reshape(observations.shape[0], *spaces.masks.frame_shape)


def legal_outputs(outputs: Tensor, observations: Tensor, spaces: Spaces) -> Tensor:
    """Set the Q-values or logits [B, spaces.outputs] of masked actions to `ILLEGAL`.

    For multi-discrete actions the result is [B, choices, most options], where choices with fewer options are padded
    with `ILLEGAL`. Outputs for continuous numbers too stay flat. Applying this function twice changes nothing.
    """
    if outputs.dim() > 2:
        return outputs
    if spaces.masks:
        outputs = outputs.masked_fill(observations[:, -spaces.outputs :] == 0, ILLEGAL)
    return by_choice(outputs, spaces.choices.counts) if spaces.choices and not spaces.bounds else outputs


def by_choice(outputs: Tensor, counts: tuple[int, ...]) -> Tensor:
    """Return the outputs [B, options] as [B, choices, most options], padded with `ILLEGAL`."""
    most = max(counts)
    if min(counts) == most:
        return outputs.unflatten(1, (len(counts), most))
    padded = [functional.pad(part, (0, most - part.shape[1]), value=ILLEGAL) for part in outputs.split(list(counts), 1)]
    return torch.stack(padded, 1)
