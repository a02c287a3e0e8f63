"""Discounted sums along trajectories, which returns and advantages are made of."""

import torch
from torch import Tensor


@torch.no_grad()
def discounted_sums(values: Tensor, carried: Tensor) -> Tensor:
    """Return the sums [N] for which `sums[t] = values[t] + carried[t] * sums[t + 1]`.

    A `carried` of 0 ends a sum, as at the end of a trajectory. Each pass doubles the steps that the sums span, so
    trajectories of T steps take log2(T) passes, however many there are.

        returns = brickyard.discounted_sums(data.rewards, data.discounts * ~data.last)
    """
    sums, carried, span = values.clone(), carried.clone(), 1
    while span < len(sums) and carried.any():
        sums[:-span] += carried[:-span] * sums[span:]
        carried[:-span] = carried[:-span] * carried[span:]
        carried[-span:], span = 0, 2 * span
    return sums
