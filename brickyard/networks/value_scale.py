"""The one treatment of rewards: a map from a network's modest outputs to values in the rewards' own units.

The rewards themselves are never changed, so the best policy stays the same.
"""

import numpy as np
import torch
from torch import Tensor, nn

from brickyard.core.rewards import OCTAVES, count_by_octave, ordinary_size
from brickyard.networks.normalisers import LIMIT, Adaptive

KNEE, NO_KNEE = -3.0, -60_000.0  # in outputs. None ever gets as low as the second
MOST_BEND = 60.0  # the exponential stops growing here, short of float32's end
OFFSET_FROM = 10.0  # rewards have an offset if their mean is more than so many times their variation


class ValueScale(Adaptive):
    """Gives `base + unit * output`, which below the `knee` falls exponentially. Running statistics set all three.

    - `unit` is the root mean square of the rewards, or a tenth of the largest. It is 1 while all were 0.
    - `base` is 0 unless the rewards are nearly constant and episodes hardly ever terminate. Then it is the value of
      that constant, and the unit is what remains. A constant that a termination can end is no offset: it is the task.
    - The `knee` comes into play if some penalties are outsized. The unit then is that of the other rewards.
    """

    def __init__(self) -> None:
        super().__init__()
        self.products = nn.Buffer(torch.zeros(3, 3, dtype=torch.float64))  # summed, of 1, the reward and 1 - discount
        self.largest = nn.Buffer(torch.zeros(()))
        self.octaves = nn.Buffer(torch.zeros(2, OCTAVES, dtype=torch.float64))
        self.unit, self.base, self.knee = (nn.Buffer(torch.tensor(value)) for value in (1.0, 0.0, NO_KNEE))

    def needed_steps(self) -> int:
        return int(self.knee > NO_KNEE)

    def forward(self, outputs: Tensor) -> Tensor:
        if self.extra_steps:
            below = (self.knee - outputs).clamp(0.0, MOST_BEND)
            outputs = outputs + below - below.expm1()
        return outputs * self.unit + self.base

    def inverse(self, values: Tensor) -> Tensor:
        outputs = (values - self.base) / self.unit
        return (
            outputs.clamp(min=self.knee) - (self.knee - outputs).clamp(min=0).log1p() if self.extra_steps else outputs
        )

    def error_unit(self, values: Tensor) -> Tensor:
        """Return the unit for the errors of these predictions: how much each changes with the output that gave it.

        It depends on the prediction and not on its target, so a squared error is still least at the targets' mean.
        """
        if not self.extra_steps:
            return self.unit
        return self.unit + (self.base + self.knee * self.unit - values.detach()).clamp(min=0)

    def update(self, rewards: Tensor, discounts: Tensor) -> None:
        """Add some steps' n-step rewards and discounts, [N] each, to the statistics."""
        reward = rewards.numpy(force=True).astype(np.float64)
        columns = np.stack([np.ones_like(reward), reward, 1 - discounts.numpy(force=True)])
        self.products.add_(self.products.new_tensor(columns @ columns.T))
        self.largest.clamp_(min=np.abs(reward).max())
        self.octaves.add_(self.octaves.new_tensor(count_by_octave(reward)))

        means = self.products.numpy(force=True) / float(self.products[0, 0])
        base, ordinary = _base(means), ordinary_size(self.octaves.numpy(force=True), with_zeros=False)
        unit = _size_without(base, means) if base else max(_size_without(0, means), float(self.largest) / LIMIT)
        self.unit.fill_(ordinary or unit or 1.0)
        self.base.fill_(base)
        self.knee.fill_(KNEE if ordinary else NO_KNEE)
        self.review()


def _size_without(value: float, means: np.ndarray) -> float:
    """Return the root mean square of the temporal-difference errors if every state had this value."""
    weights = np.array([0, 1, -value])
    return float(np.sqrt(max(0, weights @ means @ weights)))


def _base(means: np.ndarray) -> float:
    """Return the part of every value that is an offset. It fades in as the rewards' variation falls."""
    _, reward, leak = means[0]
    value = reward / leak if leak else 0.0
    variation = _size_without(value, means)
    if not reward or variation <= 1e-6 * abs(reward) + 1e-7 * abs(value):  # float32's rounding is no variation
        return 0.0
    return float(value * max(0, 1 - (OFFSET_FROM * variation / reward) ** 2))
