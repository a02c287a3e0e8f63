"""Seeding the global random generators of Python, numpy and torch, from which many environments draw."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np


def seed_globals(seed: int) -> None:
    """Seed torch's only if it has been imported, as a helper process may do without it."""
    first, second, third = np.random.SeedSequence(seed).generate_state(3).tolist()
    random.seed(first)
    np.random.seed(second)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(third)


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed them for one block. Afterwards the caller's own streams go on where they were."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        seed_globals(seed)
        yield
