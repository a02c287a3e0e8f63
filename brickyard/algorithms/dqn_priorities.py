"""The priorities with which DQN's steps enter the replay. Unlike `dqn.py`, an actor can import this without torch."""

from typing import Any

import numpy as np

from brickyard.core.blocks import NewSteps
from brickyard.core.rewards import error_unit


def first_errors(gap_increase: float, scale: tuple[Any, Any, Any] | None, steps: NewSteps) -> np.ndarray:
    """Return the errors that `DQN.loss` would find if an actor's network were both the online and the target one.

    That needs only the Q-values that the actor acted on (Horgan et al. 2018). `scale` holds the unit, the base and the
    knee of the network's `ValueScale`, if it has one.
    """
    taken, best = steps.columns["_q_taken"], steps.columns["_q_best"]
    wanted = steps.rewards + steps.discounts * steps.next_columns["_q_best"]
    unit = error_unit(taken, *(each.item() for each in scale)) if scale else 1
    return (wanted - gap_increase * (best - taken) - taken) / unit
