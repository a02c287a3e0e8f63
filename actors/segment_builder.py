"""Cutting the experience of a vector of environments into segments."""

from collections.abc import Callable

import numpy as np

from brickyard.actors.time_step import TimeStep
from brickyard.core.data import Sequences
from brickyard.core.rewards import OCTAVES, count_by_octave, ordinary_size
from brickyard.core.segments import NewSteps, Segment, action_column, priorities
from brickyard.core.spec import RunSpec
from brickyard.networks.policies import Step

REVIEW_CUTS = 16


def n_step_returns(
    rewards: np.ndarray, terminal: np.ndarray, n: int, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the n-step reward sums, their bootstrap discounts, and the steps that they bootstrap from, [T] each.

    A sum stops early at a terminal step, with discount 0. It also stops where the steps run out, but then it still
    bootstraps.
    """
    count = len(rewards)
    sums, discounts = np.zeros(count), np.ones(count)
    for ahead in range(min(n, count)):
        reach = count - ahead
        sums[:reach] += discounts[:reach] * rewards[ahead:]
        discounts[:reach] *= gamma * (1 - terminal[ahead:])
    return sums, discounts, np.minimum(np.arange(count) + n, count)


class SegmentBuilder:
    """Buffers each environment's latest steps and their frames, until they are cut into a segment."""

    def __init__(
        self, spec: RunSpec, envs: int, state_size: int = 0, estimate: Callable[[NewSteps], np.ndarray] | None = None
    ) -> None:
        """`estimate` returns the errors of new steps, which set their first priorities."""
        self._spec = spec
        self._codec, self._dtype, self._estimate = spec.codec(), spec.step_dtype, estimate
        spaces, longest = spec.spaces, spec.longest_segment_steps
        self._frames = np.zeros((envs, spaces.stack + longest, *spaces.frame_shape), spaces.dtype)
        self._actions = np.zeros((envs, longest, *(action := action_column(spaces)).shape), action.dtype)
        self._rewards, self._terminal = np.zeros((2, envs, longest))
        self._states = np.zeros((envs, longest, state_size), np.float32)
        self._columns = {name: np.zeros((envs, longest, *shape), dtype) for name, dtype, shape in spec.columns}
        self._octaves = np.zeros((2, OCTAVES), np.int64)  # the rewards so far, counted by their sizes
        self._outsized, self._cuts = False, 0
        self.held = np.zeros(envs, np.intp)
        self._repeated = np.zeros(envs, np.intp)  # how many of the held steps are only the next segment's burn-in
        # The first segments are staggered, so that they come in a steady trickle and not in bursts.
        self._full_at = longest - np.arange(envs) * spec.data.segment_steps(spec.settings) // envs

    @property
    def unsent(self) -> np.ndarray:
        """The number of each environment's buffered steps that have not been in any segment yet."""
        return self.held - self._repeated

    def begin(self, env: int, observation: np.ndarray) -> None:
        """Discard an environment's buffered steps, and start again from this observation."""
        spaces = self._spec.spaces
        self._frames[env, : spaces.stack] = observation.reshape(spaces.stack, *spaces.frame_shape)
        self.held[env] = self._repeated[env] = 0

    def add(self, envs: np.ndarray, state: np.ndarray, step: Step, time_step: TimeStep) -> np.ndarray:
        """Record one step of each of these environments, and return a mask of those that are due to be cut."""
        held = self.held[envs]
        self._frames[envs, held + self._spec.spaces.stack] = time_step.frames
        self._actions[envs, held] = step.actions
        self._rewards[envs, held], self._terminal[envs, held] = time_step.rewards, time_step.terminal
        if state.size:
            self._states[envs, held] = state
        for name, column in self._columns.items():
            column[envs, held] = step.columns[name]
        self.held[envs] = held = held + 1
        return held == self._full_at[envs]

    def cut(self, env: int, everything: bool) -> Segment:
        """Return a segment of an environment's buffered steps whose n-step returns are complete.

        With `everything` it takes all the buffered steps, and the last few get returns of fewer than n steps.
        """
        spec, held, stack = self._spec, int(self.held[env]), self._spec.spaces.stack
        count = held if everything else held - spec.data.n_step
        rewards = self._rewards[env, :held]
        returns = n_step_returns(rewards, self._terminal[env, :held], self._steps_to_sum(rewards), spec.gamma)
        sums, discounts, following = (column[:count] for column in returns)
        patches, bounds = self._codec.encode(self._frames[env, : following[-1] + stack])
        steps = np.empty(count, self._dtype)
        steps["action"], steps["reward"], steps["discount"] = self._actions[env, :count], sums, discounts
        steps["key_end"] = bounds[0]
        for prefix, frame in (("", np.arange(count)), ("next_", following)):
            steps[f"{prefix}frame"] = frame
            steps[f"{prefix}start"], steps[f"{prefix}end"] = bounds[frame], bounds[frame + stack]
        for column in spec.columns:
            if column.is_stored:
                steps[column.name] = self._columns[column.name][env, :count]
        first, state = self._first_priorities(env, steps), self._states[env, 0].tobytes()
        segment = Segment(steps, first, patches, state, burn_in=int(self._repeated[env]))

        done = max(0, count - spec.data.burn_in)
        self._frames[env, : held - done + stack] = self._frames[env, done : held + stack]
        for array in (self._actions, self._rewards, self._terminal, self._states, *self._columns.values()):
            array[env, : held - done] = array[env, done:held]
        self.held[env], self._repeated[env], self._full_at[env] = held - done, count - done, spec.longest_segment_steps
        return segment

    def _steps_to_sum(self, rewards: np.ndarray) -> int:
        """Return the n of the n-step returns. It drops to 1 once some penalties prove far larger than other rewards.

        A longer sum charges an action with the cost of the exploratory actions after it. One crash at -100,000 would
        then hide every difference between the ordinary rewards.
        """
        n_step = self._spec.data.n_step
        if n_step == 1 or not self._spec.settings.network.normalise_rewards:
            return n_step
        self._cuts += 1
        if (
            not self._outsized or self._cuts % REVIEW_CUTS == 0
        ):  # one step is always safe, so that need seldom be checked
            self._octaves += count_by_octave(rewards)
            self._outsized = bool(self._octaves[1].any() and ordinary_size(self._octaves, with_zeros=True))
        return 1 if self._outsized else n_step

    def _first_priorities(self, env: int, steps: np.ndarray) -> np.ndarray | None:
        """Return the priorities [T] with which new steps enter the replay, or None to leave them to the replay."""
        exponent = self._spec.settings.replay.priority_exponent
        if not self._estimate or not exponent:
            return None
        # An episode's last observation is never acted on; for a first priority the one before it will do.
        following = np.minimum(steps["next_frame"], self.held[env] - 1)
        now, later = (
            {name: column[env, rows] for name, column in self._columns.items()} for rows in (steps["frame"], following)
        )
        new = NewSteps(steps["reward"], steps["discount"], now, later)
        first = priorities(self._estimate(new), exponent)
        return (
            np.full_like(first, first[self._repeated[env] :].max()) if isinstance(self._spec.data, Sequences) else first
        )
