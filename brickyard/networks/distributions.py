"""The distributions from which a `PolicyNetwork` draws its actions."""

from typing import Any

import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, Independent


def gaussian(means: Tensor, log_std: Tensor) -> Distribution:
    return Independent(distributions.Normal(means, log_std.exp(), validate_args=False), 1)


def categorical(logits: Tensor) -> Distribution:
    """Return the distribution of one choice for logits [B, options], or of several for [B, choices, options]."""
    # With the batch innermost in memory, torch's sums over a few actions are several times as fast.
    each = distributions.Categorical(logits=logits.movedim(0, -1).contiguous().movedim(-1, 0), validate_args=False)
    each.probs = each.logits.exp()  # a second softmax is slow over few actions
    return Independent(each, 1) if logits.dim() > 2 else each


class Product(Distribution):
    """Independent choices and continuous numbers. An action is floats [B, choices + numbers], in that order."""

    def __init__(self, choices: Distribution, numbers: Distribution) -> None:
        self.choices, self.numbers = choices, numbers
        self._sizes = [*choices.event_shape, *numbers.event_shape]
        super().__init__(numbers.batch_shape, torch.Size([sum(self._sizes)]), validate_args=False)

    @property
    def mode(self) -> Tensor:
        return torch.cat([self.choices.mode.float(), self.numbers.mode], -1)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return torch.cat([self.choices.sample(sample_shape).float(), self.numbers.sample(sample_shape)], -1)

    def log_prob(self, value: Tensor) -> Tensor:
        chosen, numbers = value.split(self._sizes, -1)
        return self.choices.log_prob(chosen.long()) + self.numbers.log_prob(numbers)

    def entropy(self) -> Tensor:
        return self.choices.entropy() + self.numbers.entropy()
