"""The one treatment of observations: running statistics that bring numbers of any size to about -3 to 3.

Each number is standardised by its mean and spread. That fails where a few values lie far from the rest: beside a 1e9
that stands for "no reading", all real readings become the same. So a stretch of values that standardising squeezes
into a sliver is magnified again, by a *lens*. Nothing is thrown away, and order is kept. A number that needs no lens is
only standardised.

Lenses are placed by the median and the median deviation of a sample of a number's *distinct* values. A sentinel is only
one of those, however often it comes.
"""

import numpy as np
import torch
from torch import Tensor, nn

LIMIT = 10.0  # no standardised number is further from 0
HUGEST = 1e30  # the statistics take larger sizes as this, so that nothing overflows
DISTINCT_VALUES, MOST_SAMPLED_ROWS = 64, 2048
LENSES = 2  # the second is for values that lie far from the first, such as rare readings among noise
LENS_LIMIT = 3.0  # a lens adds 1 for each of its spreads from its centre, and at most this
SQUEEZED = 20.0  # a lens magnifies once the number's own spread is this many of the lens's
FAR = SQUEEZED * LIMIT  # in the first lens's spreads: so far off that they call for that lens, unlike a robot's fall
ROUNDING = 1e-6  # a spread under this share of the values' size is float32's rounding, and is not magnified
NORMAL_DEVIATIONS = 1.4826  # a normal distribution's standard deviation, in median deviations
SCRAMBLE = np.uint32(0x9E3779B1)  # an odd multiplier orders 32-bit patterns as if at random, and can be undone
UNSCRAMBLE, LAST_KEY = np.uint32(pow(int(SCRAMBLE), -1, 2**32)), 2**32 - 1
IDLE_REVIEWS = 10
SETTLED = 1e18  # a count beside which no new values weigh anything
UNSEEN_SHARE = 0.05  # settled statistics change only once this share of a number's values is past what they can show


class Adaptive(nn.Module):
    """A layer with extra steps that few tasks need. It leaves those out while its statistics do not call for them.

    A recording of `forward` is out of date once `extra_steps` has changed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.extra_steps = self._idle_reviews = 0
        self.register_load_state_dict_post_hook(Adaptive.review)

    def needed_steps(self) -> int:
        raise NotImplementedError

    def review(self, _: object = None) -> None:
        """Take up a needed step at once, and drop one only after a while: a new recording costs more than it does."""
        needed = self.needed_steps()
        self._idle_reviews = self._idle_reviews + 1 if needed < self.extra_steps else 0
        if needed > self.extra_steps or self._idle_reviews >= IDLE_REVIEWS:
            self.extra_steps = needed


def extra_steps_of(module: nn.Module) -> list[int]:
    return [layer.extra_steps for layer in module.modules() if isinstance(layer, Adaptive)]


class Normaliser(Adaptive):
    """Normalises numbers [..., size]. The statistics are buffers, so they go wherever the weights go.

    A number that is rarely other than 0 has a tiny deviation, so the spread is at least `least_of_range` of the range.
    One that has never varied counts as 0, for no weight has learnt what it means.
    """

    def __init__(self, size: int, least_of_range: float = 1 / LIMIT) -> None:
        super().__init__()
        self.least_of_range = least_of_range
        self.count = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.statistics = nn.Buffer(torch.zeros(4, size, dtype=torch.float64))  # mean, variance, lowest, highest
        self.distinct = nn.Buffer(torch.zeros(LENSES, size, DISTINCT_VALUES))  # with 0 for each empty place
        self.shift, self.gain = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.ones(size))
        self.lens_centres, self.lens_gains = (nn.Buffer(torch.zeros(LENSES, size)) for _ in range(2))
        self.lens_offset = nn.Buffer(torch.zeros(size))  # taken off again, to keep the result near 0

    def needed_steps(self) -> int:
        return int(np.flatnonzero(self.lens_gains.numpy(force=True).any(1)).max(initial=-1)) + 1

    def forward(self, values: Tensor) -> Tensor:
        normalised = (values - self.shift).mul_(self.gain).clamp(-LIMIT, LIMIT)
        for lens in range(self.extra_steps):
            normalised += self._magnified(values, lens)
        return normalised.sub_(self.lens_offset) if self.extra_steps else normalised

    def _magnified(self, values: Tensor, lens: int) -> Tensor:
        """Return what one lens adds to the numbers [..., size]."""
        return (values - self.lens_centres[lens]).mul_(self.lens_gains[lens]).clamp(-LENS_LIMIT, LENS_LIMIT)

    def settle(self) -> None:
        """Keep the statistics as they are from now on, if there are any, for weights that have been fitted to them.

        One crash could otherwise widen a number's range, and so change a policy that is still waiting for its critic.
        They still make room for values that keep falling outside their limits.
        """
        self.count.masked_fill_(self.count > 0, SETTLED)

    def update(self, values: Tensor) -> None:
        values = values.reshape(-1, len(self.shift)).clamp(-HUGEST, HUGEST)
        if self.count >= SETTLED:
            gaps = (values - self.shift).abs()
            is_unseen = (gaps * self.gain > LIMIT) | ((self.gain == 0) & (gaps > 0))
            if is_unseen.float().mean(0).max() < UNSEEN_SHARE:
                return
        self._standardise(values.double())
        self._place_lenses(values[:: -(-len(values) // MOST_SAMPLED_ROWS)].numpy(force=True).T)
        self.review()

    def _standardise(self, values: Tensor) -> None:
        """Add to the mean and the variance, by the parallel form of Welford's update (Chan et al. 1979)."""
        mean, variance, lowest, highest = self.statistics
        begun, share = self.count > 0, len(values) / (self.count + len(values))
        change = values.mean(0) - mean
        variance.copy_(variance.lerp(values.var(0, correction=0), share) + share * (1 - share) * change**2)
        mean.add_(share * change)
        lowest.copy_(torch.minimum(values.amin(0), lowest.where(begun, values[0])))
        highest.copy_(torch.maximum(values.amax(0), highest.where(begun, values[0])))
        self.count.add_(len(values))
        spread = torch.maximum(variance.sqrt(), self.least_of_range * (highest - lowest))
        self.shift.copy_(mean)
        self.gain.copy_(torch.where(highest > lowest, 1 / spread.clamp(min=1 / HUGEST), 0))

    def _place_lenses(self, values: np.ndarray) -> None:
        """Add `values` [size, N] to the samples of distinct values, and place the lenses by those."""
        sample, far_sample = self.distinct.numpy(force=True)
        _, _, lowest, highest = self.statistics.numpy(force=True)
        sample = distinct_sample(np.concatenate([sample, values], 1))
        centre, spread = _median_and_deviation(sample, (lowest <= 0) & (highest >= 0))
        candidates = np.concatenate([far_sample, values], 1)
        far_sample = distinct_sample(candidates * (np.abs(candidates - centre[:, None]) > FAR * spread[:, None]))
        far_centre, far_spread = _middle_and_width(far_sample)

        centres, spreads = np.stack([centre, far_centre]), np.stack([spread, far_spread])
        wide_enough = spreads > ROUNDING * np.abs(centres) + 1 / HUGEST  # which a NaN is not
        # A lens fades in as the squeeze grows, so the network's input does not jump.
        gains = (1 / np.where(wide_enough, spreads, np.inf) - SQUEEZED * self.gain.numpy(force=True)).clip(0)
        centres = np.where(wide_enough, centres, 0)
        for buffer, array in (
            (self.distinct, np.stack([sample, far_sample])),
            (self.lens_centres, centres),
            (self.lens_gains, gains),
        ):
            buffer.copy_(torch.from_numpy(array))
        if self.extra_steps or gains.any():
            self._centre_lenses()

    def _centre_lenses(self) -> None:
        """Keep the first lens's centre where it was; or the far values, as far as there are many distinct ones."""
        far = self.distinct[1].T
        shifts = self._magnified(far, 0) * (far != 0)
        self.lens_offset.copy_(self._magnified(self.lens_centres[0], 1) + shifts.mean(0))


def distinct_sample(values: np.ndarray) -> np.ndarray:
    """Return a uniform sample [size, DISTINCT_VALUES] of each row's distinct float32 values other than 0.

    It keeps those with the smallest scrambled bits. So the sample of a sample and more values is that of them all, and
    it changes ever more seldom. Places that stay empty hold 0.
    """
    keys = np.sort((values + np.float32(0)).view(np.uint32) * SCRAMBLE - np.uint32(1))  # -0.0 and 0.0 get the last key
    keys[:, 1:][keys[:, 1:] == keys[:, :-1]] = LAST_KEY
    return ((np.sort(keys)[:, :DISTINCT_VALUES] + np.uint32(1)) * UNSCRAMBLE).view(np.float32)


def _median_and_deviation(sample: np.ndarray, has_zero: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Describe the stretch that holds most of each row's values. A row of under two has NaN."""
    values = np.column_stack([np.where(sample == 0, np.nan, sample), np.where(has_zero, np.float32(0), np.nan)])
    rows, middle = np.arange(len(sample)), (np.count_nonzero(sample, 1) + has_zero - 1) // 2
    medians = np.sort(values)[rows, middle]
    return medians, NORMAL_DEVIATIONS * np.sort(np.abs(values - medians[:, None]))[rows, middle.clip(1)]


def _middle_and_width(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Describe the stretch that holds all of each row's values but the outermost, which may be sentinels."""
    values = np.sort(np.where(sample == 0, np.nan, sample))
    rows, counts = np.arange(len(sample)), np.count_nonzero(sample, 1)
    outermost = (counts + 12) // 16  # at each end: none of 3 values, one of 4, and four of 64
    low, high = values[rows, outermost], values[rows, counts - 1 - outermost]
    return (low + high) / 2, (high - low) / 2
