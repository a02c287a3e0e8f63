"""The actor, which plays many copies of an environment and collects their experience as blocks."""

from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from brickyard.actors.block_builder import BlockBuilder
from brickyard.actors.schedules import make_schedule
from brickyard.actors.scoreboard import Scoreboard
from brickyard.actors.seeding import seed_globals
from brickyard.actors.time_step import Environments
from brickyard.algorithms.base import Algorithm
from brickyard.algorithms.registry import build_algorithm
from brickyard.core.blocks import Block, concatenate, pack
from brickyard.core.errors import BadInput
from brickyard.core.messages import Standing, Ticket, Version
from brickyard.core.reports import ActorReport, Clock, Stopwatch
from brickyard.core.settings import Settings
from brickyard.core.spec import RunSpec
from brickyard.networks.exploration import Epsilons
from brickyard.networks.policies import Exploration, Policy
from brickyard.networks.weights import read_published

if TYPE_CHECKING:
    from brickyard.actors.games import Games

PROGRESS_STEP = 0.001


def _has_a_gpu(settings: Settings) -> bool:
    return settings.actors_use_the_gpu and torch.cuda.is_available()


def acting_policy(algorithm: Algorithm) -> Policy:
    """Return an algorithm's policy, on the GPU or with a trace if it may be."""
    policy, settings = algorithm.eval().make_policy(), algorithm.spec.settings
    if _has_a_gpu(settings):
        policy.use_the_gpu(algorithm.is_static and settings.learner.cuda_graph)
    elif algorithm.is_static and settings.learner.trace:
        policy.use_a_trace()
    return policy


class Actor:
    """Steps all its rows with one forward pass, and keeps the finished blocks in an outbox.

    It sends nothing itself: the back end gives it weights and tickets, and takes its messages and reports.
    """

    def __init__(self, spec: RunSpec, incarnation: int, clock: Clock, envs: Environments | None = None) -> None:
        settings, copies = spec.settings, spec.data.most_in_play(spec.settings.actors.envs)
        self._spec, count = spec, copies * spec.rows_per_copy
        self.policy = acting_policy(algorithm := build_algorithm(spec))
        self.version: Version | None = None
        self.epsilons = Epsilons.alike(count)
        self.steps = self.outbox_steps = self.sent_steps = self._reported_steps = 0
        self._random = spec.random(incarnation)
        self._schedule = make_schedule(count, spec)
        self._builder = BlockBuilder(spec, count, algorithm.make_error_estimator())
        info_keys, seed = settings.metrics.info_keys, int(self._random.integers(2**30))
        seed_globals(seed)
        if envs is None:
            from brickyard.actors.opening import make_environments  # a bare GPU host has no Gymnasium

            envs = make_environments(settings.env, copies, settings.atari, info_keys, spec.env_runs_alone, spec.spaces)
            seed_globals(seed + 1)  # the environment may have set a seed of its own, which all actors would share
        self._envs = envs
        try:
            self._observations = self._envs.reset(seed)
            if len(self._observations) != count:
                raise BadInput(f"{settings.env.id} now has {len(self._observations):,} copies, and had {count:,}")
        except BaseException:
            self._envs.close()
            raise
        self._all_rows = np.arange(count)
        self._states = np.zeros((count, self.policy.state_size), np.float32)
        self._seating, self._was_rewarded = None, False
        if spec.spaces.agents:
            from brickyard.actors.seating import Seating

            self._seating = Seating(
                spec, cast("Games", envs), self.policy, lambda: acting_policy(build_algorithm(spec))
            )
        self._player, self._scoreboard = (
            self._seating or self.policy,
            self._seating or Scoreboard(count, len(info_keys)),
        )
        self._hindsight = None
        if spec.relabels_goals:
            from brickyard.actors.hindsight import Hindsight

            self._hindsight = Hindsight(spec, envs, self._random)
        self._told_progress: float | None = None
        self._outbox: list[Block] = []
        self._warnings: list[str] = []
        if settings.actors.device == "cuda" and not _has_a_gpu(settings):
            self.warn("actors.device is cuda, but the learner has no GPU to share, so the actors use their CPUs")
        self.stopwatch = Stopwatch(clock)

    @property
    def can_play(self) -> bool:
        return self.version is not None and len(self._schedule.playing) > 0

    def stand(self, standing: Standing) -> None:
        """Tell a curriculum how far the run is, and ask the policy how much each row is to explore."""
        if self._told_progress is None or abs(standing.progress - self._told_progress) >= PROGRESS_STEP:
            if self._envs.set_progress(standing.progress) and self._told_progress is None:
                self._restart(self._all_rows)  # the first episodes began before it knew
            self._told_progress = standing.progress
        self.epsilons = self.policy.exploration_rates(self._spec, standing, len(self._all_rows))

    def step(self) -> None:
        """Take one step in every row that is in play."""
        with self.stopwatch.timing("busy"):
            schedule, rows = self._schedule, self._schedule.playing
            moving = slice(None) if self._envs.batched or len(rows) == len(self._all_rows) else rows
            observations, states = self._observations[moving], self._states[moving].copy()
            exploration = Exploration(self.epsilons.values[moving], True, self._random)
            # A policy may change its arguments, and the builder keeps `states`.
            step = self._player.step(observations.copy(), states.copy(), exploration)
            result = self._envs.step(step.actions, None if isinstance(moving, slice) else rows)
            if len(rows) < len(observations):  # a batched simulator goes on with rows whose episodes are not wanted
                wanted = np.isin(self._all_rows, rows)
                result = result._replace(acted=result.acted & wanted, ended=result.ended & wanted)
            if steps := len(rows) // self._spec.rows_per_copy if self._seating else np.count_nonzero(result.acted):
                self.steps += int(steps)
                schedule.count_step(result.ended if len(rows) == len(observations) else result.ended[rows])
            if cut_off := schedule.is_complete and schedule.whole_episodes and len(schedule.playing):
                self.warn(f"episodes are cut off at {schedule.longest_steps:,} steps, to fit in replay.capacity")
                going_on = np.isin(self._all_rows[moving], schedule.playing)
                result = result._replace(ended=result.ended | going_on, truncated=result.truncated | going_on)
            kept = self._seating.to_learn_from(result) if self._seating else result
            self._builder.add(moving, observations, states, step, kept)
            if self._hindsight:
                self._outbox += self._hindsight.add(observations, step, result)
            self._was_rewarded = self._was_rewarded or bool(result.rewards.any())
            self._scoreboard.count(moving, result, self.epsilons, self.steps - self._reported_steps)
            self._observations[moving] = result.observations
            if step.state is not None and states.size:
                self._states[moving] = np.where(result.acted[:, None], step.state, states) * ~result.ended[:, None]
            if cut_off or (schedule.is_complete and schedule.whole_episodes and self._envs.batched):
                self._restart(schedule.playing)
            if schedule.is_complete or self._builder.is_due:
                self._cut(everything=schedule.is_complete)

    def hold(self, ticket: Ticket | None) -> None:
        """Take the actor's ticket, which permits it to play some on-policy trajectories, once its weights are here.

        What has been played for another ticket is dropped.
        """
        is_ready = ticket and self.version and ticket.version <= self.version
        if (cancelled := self._schedule.hold(ticket if is_ready else None)) is not None:
            self._builder.forget()
            if self._schedule.whole_episodes:
                self._restart(cancelled)

    def load_weights(self, version: Version, weights: bytes) -> None:
        own, opponent = read_published(weights)
        self.policy.network.load_state_dict(own)
        if self._seating:
            self._seating.offer(opponent)
        self.version = version

    def flush(self) -> None:
        """Cut the steps that are in no block yet into the outbox. Unfinished on-policy trajectories stay out."""
        self._cut(everything=True)

    def take_message(self) -> bytes:
        """Empty the outbox into one message for a replay shard. With nothing to send, that is empty."""
        blocks, self._outbox = self._outbox, []
        self.sent_steps += self.outbox_steps
        self.outbox_steps = 0
        return pack(concatenate(blocks)) if blocks else b""

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)

    def report(self, with_observation: bool = False) -> ActorReport:
        """Return the steps, episodes, times and warnings since the last report."""
        steps, self._reported_steps = self.steps - self._reported_steps, self.steps
        episodes, keys = self._scoreboard.take(), self._spec.settings.metrics.info_keys
        for key in np.compress(np.isnan(episodes["info"]).any(0), keys).tolist() if keys else ():
            self.warn(f"an episode's last info had no number {key!r} (metrics.info_keys), so it is left out there")
        warnings, self._warnings = self._warnings, []
        seen = self._observations[0].copy() if with_observation else None
        played = steps, episodes, self.epsilons.shown, self.version, self.sent_steps
        games = self._seating.take_pool_games() if self._seating else []
        return ActorReport(self.stopwatch.lap(), *played, seen, warnings, games, self._was_rewarded)

    def close(self) -> None:
        self._envs.close()

    def _cut(self, everything: bool) -> None:
        if block := self._schedule.hand_in(self._builder.cut(everything)):
            self._outbox.append(block)
            self.outbox_steps += block.new_steps

    def _restart(self, rows: np.ndarray) -> None:
        rows = self._all_rows if self._envs.batched else rows
        self._observations[rows], self._states[rows] = self._envs.restart(rows), 0
        self._scoreboard.forget(rows)
