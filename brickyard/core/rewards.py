"""Telling when some penalties are out of all proportion to the other rewards, such as -100,000 for a crash beside 1.

Rewards are counted by sign and by octave, which is the power of two of their size. Penalties are *outsized* if several
empty octaves lie between them and all the other rewards, or if they reach far past every positive reward. Costs that
simply come in every size are not.
"""

import numpy as np

LOWEST_OCTAVE, OCTAVES = -40, 170  # the first holds every size below 1e-12, and so counts as zero
GAP_OCTAVES, PAST_POSITIVE_OCTAVES = 4, 7
LEAST_ORDINARY_SHARE = 0.05  # of the rewards. A few that happen to be tiny do not make all the others outsized


def count_by_octave(rewards: np.ndarray) -> np.ndarray:
    """Return the counts [2, OCTAVES]: first of the rewards that are 0 or more, and then of the negative ones."""
    octaves = (np.frexp(rewards)[1] - LOWEST_OCTAVE).clip(0, OCTAVES - 1) * (rewards != 0)
    return np.bincount(octaves + OCTAVES * (rewards < 0), minlength=2 * OCTAVES).reshape(2, OCTAVES)


def ordinary_size(counts: np.ndarray, with_zeros: bool) -> float | None:
    """Return the root mean square of the other rewards if some penalties are outsized, and else None.

    Unless `with_zeros`, it takes other rewards than 0 to make a penalty outsized.
    """
    both = counts.sum(0)
    used = np.flatnonzero(both[1:]) + 1
    if with_zeros and both[0]:
        used = np.append(0, used)
    least = LEAST_ORDINARY_SHARE * both[used].sum()
    top_positive = np.flatnonzero(counts[0]).max(initial=0)
    ends = [end for end in used[:-1][np.diff(used) >= GAP_OCTAVES] if end >= top_positive]
    if top_positive and counts[0, 1:].sum() >= least and used[-1] >= top_positive + PAST_POSITIVE_OCTAVES:
        ends.append(top_positive)
    for end in sorted(ends):
        if both[used[0] : end + 1].sum() >= least:
            sizes = 0.7 * 2.0 ** (LOWEST_OCTAVE + np.arange(end + 1))
            return float(np.sqrt(np.average(sizes**2, weights=both[: end + 1])))
    return None
