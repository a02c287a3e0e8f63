"""Double DQN (van Hasselt et al. 2016).

The maximum of noisy Q-values is too high, because the same noise both selects the action and inflates its value. So one
network selects the action, and another evaluates it.
"""

from torch import Tensor


def double_values(picking_q: Tensor, scoring_q: Tensor) -> Tensor:
    """Return `scoring_q` at the action that `picking_q` rates best. Both are [..., actions]; the result is [...]."""
    return scoring_q.gather(-1, picking_q.argmax(-1, keepdim=True)).squeeze(-1)
