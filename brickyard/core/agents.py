"""The spaces of a game with several agents."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from brickyard.core.actions import UNBOUNDED, Bounds
from brickyard.core.spaces import Spaces, with_tuples


@dataclass(frozen=True)
class Agents:
    """The agents of a game, the policies that they play by, and how all their frames fit in one flat shape.

    Such a frame has the game's state, an agent's observation padded to the longest, and a one-hot of its policy if
    there are several. Actions and their masks are padded to the most that any agent has. So the replay and the
    algorithms need know nothing of agents.
    """

    names: tuple[str, ...]
    policy_of: tuple[int, ...]  # each agent's index in `policies`
    policies: tuple[str, ...]  # their names
    spaces: tuple[Spaces, ...]  # of each policy's agents, as if one were alone
    state_size: int  # the numbers that only a central critic sees
    take_turns: bool = field(compare=False)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Agents":
        return replace(cls(**with_tuples(values)), spaces=tuple(map(Spaces.from_json, values["spaces"])))

    @cached_property
    def sizes(self) -> list[int]:
        """The numbers in each policy's observation."""
        return [math.prod(own.unmasked.frame_shape) for own in self.spaces]

    @cached_property
    def marks(self) -> slice:
        """Where a frame's one-hot of its policy is."""
        start = self.state_size + max(self.sizes)
        return slice(start, start + len(self.policies) * (len(self.policies) > 1))

    def observation_of(self, policy: int) -> slice:
        return slice(self.state_size, self.state_size + self.sizes[policy])

    def mask_of(self, policy: int) -> slice:
        return slice(self.marks.stop, self.marks.stop + self.spaces[policy].outputs)

    @cached_property
    def joined(self) -> Spaces:
        """The spaces of the padded frames and actions."""
        widest = max(self.spaces, key=lambda own: own.outputs)
        actions: dict[str, Any] = {"actions": widest.actions, "choices": widest.choices}
        if widest.bounds:
            reach = 1.0 if all(own.bounds and own.bounds.finite for own in self.spaces) else UNBOUNDED
            actions["bounds"] = Bounds((size := widest.actions,), "float32", (-reach,) * size, (reach,) * size)
        in_bytes = not self.state_size and all(own.dtype == "uint8" for own in self.spaces)
        plain = Spaces((self.marks.stop,), 1, "uint8" if in_bytes else "float32", **actions, agents=self)
        is_masked = not widest.bounds and any(own.masks or own.outputs < widest.outputs for own in self.spaces)
        return plain.masked("info") if is_masked else plain

    def blank_frame(self, policy: int) -> np.ndarray:
        """Return a frame of this policy with no state and no observation, in which all its own actions are legal."""
        frame = np.zeros(self.joined.frame_shape, self.joined.dtype)
        frame[self.marks][policy : policy + 1] = frame[self.mask_of(policy)] = 1
        return frame
