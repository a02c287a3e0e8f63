"""Collecting the steps of many rows, and cutting them into blocks. No Python runs for each row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from brickyard.actors.time_step import TimeStep
from brickyard.core.blocks import Block, NewSteps, action_column, priorities
from brickyard.core.data import Queued, Transitions
from brickyard.core.ragged import firsts, spans
from brickyard.core.rewards import OCTAVES, count_by_octave, ordinary_size
from brickyard.core.spec import RunSpec
from brickyard.networks.policies import Step

CUTS_PER_SEGMENT = 4  # more would copy the steps that must wait more often, and fewer would delay the others
LONGEST_LOG = 1024  # steps between cuts of on-policy vectors, which are sent only once their trajectory is whole


def n_step_returns(
    rewards: np.ndarray, terminal: np.ndarray, left: np.ndarray, n: int, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the n-step reward sums, their bootstrap discounts, and how many steps each spans, [N] each.

    `left` counts each step and those that follow from it. A sum stops early at a terminal step, with discount 0. It
    also stops where the steps run out, but then it still bootstraps.
    """
    leaks = gamma * np.logical_not(terminal)
    sums, discounts = rewards.astype(np.float64), leaks.copy()
    for ahead in range(1, min(n, len(rewards))):
        goes_on = left[:-ahead] > ahead
        sums[:-ahead] += discounts[:-ahead] * rewards[ahead:] * goes_on
        discounts[:-ahead] *= np.where(goes_on, leaks[ahead:], 1)
    return sums, discounts, np.minimum(left, n)


class Log(NamedTuple):
    """N steps in the order in which they were played. A *run* is a row's consecutive steps within one episode."""

    rows: np.ndarray  # [N]
    acted: np.ndarray  # [N] false for a step that is no transition, and is to be left out
    opens: np.ndarray  # [N] it is the first step of a run
    openings: np.ndarray  # the observations before those steps, in their order
    frames: np.ndarray  # [N, ...] the frame that each step led to
    actions: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    ended: np.ndarray
    states: np.ndarray  # [N, state_size] before each step
    columns: tuple[np.ndarray, ...]


class Outcomes(NamedTuple):
    """What N actions led to."""

    frames: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray


class Runs(NamedTuple):
    """R runs of N steps in all, end to end and sorted by row."""

    log: Log  # in any order
    order: np.ndarray  # [N] each step's place in the log
    lengths: np.ndarray  # [R]
    frames: np.ndarray  # for each run, the frames of its first observation and then one for each step
    frame_of: np.ndarray  # [N] the index of the oldest frame of each step's observation


def sorted_into_runs(entries: list[Log], stack: int) -> Runs:
    *fields, columns = zip(*entries, strict=True)
    log = Log._make([*map(np.concatenate, fields), tuple(map(np.concatenate, zip(*columns, strict=True)))])
    order = log.rows.argsort(kind="stable")
    order = order[log.acted.take(order)]
    starts = np.flatnonzero(log.opens.take(order))
    lengths = np.diff(starts, append=len(order))
    frame_of = spans(starts + stack * np.arange(len(starts)), lengths)
    sources = np.zeros(len(order) + stack * len(starts), np.int64)
    sources[frame_of + stack] = order
    frames = log.frames.take(sources, 0)
    places = frame_of[starts[order[starts].argsort()], None] + np.arange(stack)
    frames[places] = log.openings.reshape(len(starts), stack, *frames.shape[1:])
    return Runs(log, order, lengths, frames, frame_of)


class BlockBuilder:
    """Logs the latest steps of up to 65,536 rows, until they are cut into a block."""

    def __init__(self, spec: RunSpec, rows: int, estimate: Callable[[NewSteps], np.ndarray] | None = None) -> None:
        """`estimate` returns the errors of new steps, which set their first priorities."""
        self._spec, self._codec, self._dtypes = spec, spec.codec(), (spec.step_dtype, spec.segment_dtype)
        uses_priorities = isinstance(spec.data, Transitions) and spec.settings.replay.priority_exponent
        self._estimate = estimate if uses_priorities and not spec.relabels_goals else None
        self._action_dtype = action_column(spec.spaces).dtype
        self._octaves = np.zeros((2, OCTAVES), np.int64)  # the rewards so far, counted by their sizes
        self._log: list[Log] = []
        self._rows = np.arange(rows, dtype=np.uint16)  # which numpy sorts in linear time
        self._opens = np.ones(rows, bool)  # the row's next step begins a run
        self._repeated = np.zeros(rows, np.int64)  # how many of its first logged steps are only a burn-in
        length, queued = spec.segment_steps, isinstance(spec.data, Queued)
        # The first segments are shortened in steps, so that all come in a steady trickle and not in bursts.
        self._head_start = np.arange(rows) * length // rows * (not queued)
        self._period = (length if spec.compressed else LONGEST_LOG) if queued else -(-length // CUTS_PER_SEGMENT)

    @property
    def is_due(self) -> bool:
        return len(self._log) > self._period

    def forget(self) -> None:
        """Discard the logged steps."""
        self._log, self._opens[:], self._repeated[:] = [], True, 0

    def add(
        self, rows: np.ndarray | slice, observations: np.ndarray, states: np.ndarray, step: Step, result: TimeStep
    ) -> None:
        """Log one step of each of these rows. The arrays of `result` and `states` are kept, and must not change."""
        opens = self._opens[rows] & result.acted
        self._opens[rows] = np.where(result.acted, result.ended, self._opens[rows])
        # A policy may reuse its arrays.
        actions = step.actions.astype(self._action_dtype)
        columns = tuple(np.array(step.columns[column.name], column.dtype) for column in self._spec.columns)
        outcome = result.frames, actions, result.rewards, result.terminal, result.ended
        self._log.append(
            Log(self._rows[rows], result.acted, opens, observations.compress(opens, 0), *outcome, states, columns)
        )

    def of_runs(self, observations: np.ndarray, lengths: np.ndarray, step: Step, outcomes: Outcomes) -> Block:
        """Return a block of whole runs that were not played step by step. Nothing else may have been logged.

        `observations` has the first of each run, and the other arrays have all the runs' steps end to end.
        """
        count, within = int(lengths.sum()), spans(0, lengths)
        columns = tuple(np.array(step.columns[column.name], column.dtype) for column in self._spec.columns)
        begun = self._rows[:1].repeat(count), np.ones(count, bool), within == 0, observations
        played = outcomes.frames, step.actions.astype(self._action_dtype), outcomes.rewards, outcomes.terminal
        ended, states = within == lengths.repeat(lengths) - 1, np.zeros((count, self._spec.state_size), np.float32)
        self._log = [Log(*begun, *played, ended, states, columns)]
        block = self.cut(everything=True)
        assert block
        return block

    def cut(self, everything: bool = False) -> Block | None:
        """Return a block of the segments that are complete, or None if there are none.

        A segment is complete once its episode has ended, or it is full and its n-step returns are known. With
        `everything` all logged steps are taken, and the last few of each row get returns of fewer than n steps.
        """
        if not self._log:
            return None
        data, length = self._spec.data, self._spec.segment_steps
        runs = sorted_into_runs(self._log, self._spec.spaces.stack)
        ends = runs.lengths.cumsum()
        starts, lasts = ends - runs.lengths, runs.order[ends - 1]
        rows, closed = runs.log.rows[lasts].astype(np.int64), runs.log.ended[lasts] | everything
        is_rows_first = np.diff(rows, prepend=-1) != 0
        repeated, head_start = self._repeated[rows] * is_rows_first, self._head_start[rows] * is_rows_first
        news = starts + repeated  # where the steps begin that have been in no segment yet
        ripe = ends - news + head_start - data.n_step
        counts = np.where(closed, np.maximum(-(-ripe // length), ends > news), np.maximum(ripe, 0) // length)

        run, number = np.arange(len(counts)).repeat(counts), spans(0, counts)
        full_at = news[run] + (number + 1) * length - head_start[run]
        new_from = np.maximum(full_at - length, news[run])
        until = np.where(closed[run] & (number == counts[run] - 1), ends[run], full_at)
        block = (
            self._block(runs, np.maximum(new_from - data.burn_in, starts[run]), new_from, until) if len(run) else None
        )

        sent_until = np.maximum(news + counts * length - head_start, news)[~closed]
        kept_from = np.maximum(sent_until - data.burn_in, starts[~closed])
        self._head_start[rows[counts > 0]] = 0
        self.forget()
        self._opens[rows[~closed]], self._repeated[rows[~closed]] = False, sent_until - kept_from
        self._log = [] if everything else [self._rest(runs, kept_from, ends[~closed] - kept_from)]
        return block

    def _rest(self, runs: Runs, starts: np.ndarray, lengths: np.ndarray) -> Log:
        """Return a log of the steps that stay for a later block."""
        spaces, kept = self._spec.spaces, runs.order[spans(starts, lengths)]
        frames = runs.frames[runs.frame_of[starts, None] + np.arange(spaces.stack)]
        rows, acted, _, _, *fields, columns = runs.log
        opens, openings = spans(0, lengths) == 0, frames.reshape(len(starts), *spaces.observation_shape)
        taken = (field.take(kept, 0) for field in fields)
        return Log._make([rows[kept], acted[kept], opens, openings, *taken, tuple(each[kept] for each in columns)])

    def _block(self, runs: Runs, starts: np.ndarray, new_from: np.ndarray, ends: np.ndarray) -> Block:
        """Return the block whose segments have the steps from `starts` to `ends`."""
        spec, log, lengths = self._spec, runs.log, ends - starts
        segments = np.empty(len(starts), self._dtypes[1])
        segments["length"], segments["burn_in"] = lengths, new_from - starts
        segments["row"], segments["state"] = log.rows[runs.order[starts]], log.states[runs.order[starts]]
        segments["ended"] = log.ended[runs.order[ends - 1]]

        is_all = lengths.sum() == len(runs.order) and not spec.data.burn_in
        chosen = slice(None) if is_all else spans(starts, lengths)
        logged, rewards = runs.order[chosen], log.rewards.take(runs.order)
        left = runs.lengths.cumsum().repeat(runs.lengths) - np.arange(len(rewards))
        returns = n_step_returns(rewards, log.terminal.take(runs.order), left, self._steps_to_sum(rewards), spec.gamma)
        sums, discounts, ahead = (column[chosen] for column in returns)
        steps = np.empty(len(logged), self._dtypes[0])
        steps["action"], steps["reward"], steps["discount"] = log.actions.take(logged, 0), sums, discounts
        columns = dict(zip((column.name for column in spec.columns), log.columns, strict=True))
        for column in spec.columns:
            if column.is_stored:
                steps[column.name] = columns[column.name].take(logged, 0)
        patches = self._add_frames(steps, runs.frames, runs.frame_of[chosen], ahead, lengths)
        if not self._estimate:
            return Block(steps, segments, patches)
        # An episode's last observation is never acted on; for a first priority the one before it will do.
        following = runs.order[spans(starts, lengths) + np.minimum(ahead, left[chosen] - 1)]
        now, later = ({name: column[at] for name, column in columns.items()} for at in (logged, following))
        errors = self._estimate(NewSteps(steps["reward"], steps["discount"], now, later))
        return Block(steps, segments, patches, priorities(errors, spec.settings.replay.priority_exponent))

    def _add_frames(
        self, steps: np.ndarray, frames: np.ndarray, frame_of: np.ndarray, ahead: np.ndarray, lengths: np.ndarray
    ) -> np.ndarray:
        """Fill in the steps' observations, or else their addresses. Return each segment's patches."""
        if not self._spec.compressed:
            whole = frames.reshape(len(frames), -1).view((np.void, self._spec.spaces.frame_bytes))[
                :, 0
            ]  # copied faster
            for name, at in (("frame", frame_of), ("next_frame", frame_of + ahead)):
                steps.getfield(whole.dtype, steps.dtype.fields[name][1])[:] = whole.take(at)  # type: ignore[index]
            return np.full(len(lengths), b"", object)
        stack, within = self._spec.spaces.stack, spans(0, lengths)
        counts = (within + ahead)[lengths.cumsum() - 1] + stack
        patches, bounds = self._codec.encode(frames, frame_of[firsts(lengths)], counts)
        first_bound = firsts(counts + 1).repeat(lengths)
        steps["key_end"] = bounds[first_bound]
        for prefix, frame in (("", within), ("next_", within + ahead)):
            steps[f"{prefix}frame"], at = frame, first_bound + frame
            steps[f"{prefix}start"], steps[f"{prefix}end"] = bounds[at], bounds[at + stack]
        return patches

    def _steps_to_sum(self, rewards: np.ndarray) -> int:
        """Return the n of the n-step returns. It drops to 1 once some penalties prove far larger than other rewards.

        A longer sum charges an action with the cost of the exploratory actions after it. One crash at -100,000 would
        then hide every difference between the ordinary rewards. It is also 1 with goals in hindsight, as the later
        actions were chosen for another goal.
        """
        n_step = 1 if self._spec.relabels_goals else self._spec.data.n_step
        if n_step == 1 or not self._spec.settings.network.normalise_rewards:
            return n_step
        self._octaves += count_by_octave(rewards)
        return 1 if self._octaves[1].any() and ordinary_size(self._octaves, with_zeros=True) else n_step
