"""The actor, which plays a vector of environments and collects their experience as segments."""

import importlib
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from brickyard.actors.exploration import Epsilons
from brickyard.actors.schedules import make_schedule
from brickyard.actors.seeding import seed_globals
from brickyard.actors.segment_builder import SegmentBuilder
from brickyard.actors.time_step import Environments
from brickyard.core.messages import Ticket, Version
from brickyard.core.reports import ActorReport, Clock, Episode, Stopwatch
from brickyard.core.segments import Segment, pack_segments
from brickyard.core.spec import RunSpec
from brickyard.networks.numpy_network import NumpyNetwork
from brickyard.networks.policies import Exploration, Policy


def _policy_and_estimator(spec: RunSpec) -> tuple[Policy, Any]:
    """Return the policy, and the function that estimates new steps' errors if the algorithm has one."""
    if spec.acting_in_numpy:
        return pickle.loads(spec.acting_in_numpy)
    from brickyard.algorithms.registry import build_algorithm

    algorithm = build_algorithm(spec).eval()
    return algorithm.make_policy(), algorithm.make_error_estimator()


class Actor:
    """Steps several environments with one forward pass, and keeps the finished segments in an outbox.

    It sends nothing itself: the back end gives it weights and tickets, and takes its messages and reports.
    """

    def __init__(self, spec: RunSpec, incarnation: int, clock: Clock, envs: Environments | None = None) -> None:
        settings, count = spec.settings, spec.data.most_in_play(spec.settings.actors.envs)
        self.policy, estimator = _policy_and_estimator(spec)
        self.version: Version | None = None
        self.steps = self.outbox_steps = self.sent_steps = self._reported_steps = 0
        self._random = spec.random(incarnation)
        self._schedule = make_schedule(count, spec.data, settings)
        self._builder = SegmentBuilder(spec, count, self.policy.state_size, estimator)
        self._info_keys, seed = settings.metrics.info_keys, int(self._random.integers(2**30))
        if spec.env_draws_from_torch:
            importlib.import_module("torch")  # now, so that it is seeded
        seed_globals(seed)
        if envs is None:
            from brickyard.actors.environments import make_environments  # a bare GPU host has no Gymnasium

            alone = settings.actors.envs == 1
            envs = make_environments(settings.env, count, settings.atari, self._info_keys, alone, spec.spaces)
            seed_globals(seed + 1)  # the environment may have set a seed of its own, which all actors would share
        self._envs = envs
        try:
            self._observations = self._envs.reset(seed)
        except BaseException:
            self._envs.close()
            raise
        self._states = np.zeros((count, self.policy.state_size), np.float32)
        self._scores, self._lengths = np.zeros(count), np.zeros(count, np.int64)
        self._outbox: list[Segment] = []
        self._episodes: list[Episode] = []
        self._warnings: list[str] = []
        for env in range(count):
            self._begin_episode(env)
        self.stopwatch = Stopwatch(clock)

    @property
    def can_play(self) -> bool:
        return self.version is not None and len(self._schedule.playing) > 0

    def step(self, ladder: Epsilons) -> None:
        """Take one step in every environment that is in play."""
        with self.stopwatch.timing("busy"):
            envs, ladder = self._schedule.playing, self.epsilons(ladder)
            state = self._states[envs]
            step = self.policy.step(
                self._observations[envs], state, Exploration(ladder.values[envs], True, self._random)
            )
            time_step = self._envs.step(step.actions, envs)
            full = self._builder.add(envs, state, step, time_step)
            self._observations[envs] = time_step.observations
            if step.state is not None:
                self._states[envs] = step.state
            self._scores[envs] += time_step.scores
            self._lengths[envs] += 1
            self.steps += len(envs)
            used_up = self._schedule.count_step(time_step.ended)
            for row in (full | time_step.ended | used_up).nonzero()[0].tolist():
                env, ended, done = int(envs[row]), bool(time_step.ended[row]), bool(used_up[row])
                if cut_off := done and self._schedule.whole_episodes and not ended:
                    self.warn(f"episodes are cut off at {self._lengths[env]:,} steps, to fit in replay.capacity")
                    self._observations[env] = self._envs.restart(env)
                self._cut(env, everything=ended or done, ended=ended or cut_off, used_up=done)
                if ended or cut_off:
                    info = time_step.infos[row] if time_step.infos else {}
                    self._end_episode(env, ladder, cut_off or bool(time_step.truncated[row]), info)

    def epsilons(self, ladder: Epsilons) -> Epsilons:
        """Return the epsilons to act with: the ladder's, or zeros for a stochastic policy, which explores by itself.

        With a stochastic policy all environments are alike, so they all count towards the score.
        """
        if not self.policy.stochastic:
            return ladder
        return Epsilons(np.zeros_like(ladder.values), np.ones_like(ladder.scored))

    def hold(self, tickets: Sequence[Ticket]) -> None:
        """Take the full list of this actor's tickets, each of which permits it to play one on-policy trajectory.

        Trajectories whose tickets are no longer listed are dropped. A new ticket is started once its weights are here.
        """
        for env in self._schedule.hold(
            [ticket for ticket in tickets if self.version and ticket.version <= self.version]
        ):
            if self._schedule.whole_episodes:
                self._observations[env] = self._envs.restart(env)
                self._begin_episode(env)
            else:
                self._builder.begin(env, self._observations[env])

    def load_weights(self, version: Version, weights: bytes) -> None:
        if isinstance(network := self.policy.network, NumpyNetwork):
            network.load(weights)
        else:
            import safetensors.torch

            network.load_state_dict(safetensors.torch.load(weights))
        self.version = version

    def flush(self) -> None:
        """Cut the steps that are in no segment yet into the outbox. Unfinished on-policy trajectories stay out."""
        for env in np.flatnonzero(self._builder.unsent).tolist():
            self._cut(env, everything=True, ended=False, used_up=False)

    def take_message(self) -> bytes:
        """Empty the outbox into one message for a replay shard."""
        segments, self._outbox = self._outbox, []
        self.sent_steps += self.outbox_steps
        self.outbox_steps = 0
        return pack_segments(segments)

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)

    def report(self, ladder: Epsilons, with_observation: bool = False) -> ActorReport:
        """Return the steps, episodes, times and warnings since the last report."""
        steps, self._reported_steps = self.steps - self._reported_steps, self.steps
        episodes, warnings, self._episodes, self._warnings = self._episodes, self._warnings, [], []
        epsilons, seen = (
            self.epsilons(ladder).values.tolist(),
            self._observations[0].copy() if with_observation else None,
        )
        return ActorReport(
            self.stopwatch.lap(), steps, episodes, epsilons, self.version, self.sent_steps, seen, warnings
        )

    def close(self) -> None:
        self._envs.close()

    def _cut(self, env: int, everything: bool, ended: bool, used_up: bool) -> None:
        segment = self._builder.cut(env, everything)._replace(version=self.version, ended=ended)
        for ready in self._schedule.hand_in(env, segment, used_up):
            self._outbox.append(ready)
            self.outbox_steps += ready.new_steps

    def _end_episode(self, env: int, ladder: Epsilons, truncated: bool, info: dict[str, float]) -> None:
        for key in self._info_keys:
            if key not in info:
                self.warn(f"an episode's last info had no number {key!r} (metrics.info_keys), so it is left out there")
        score, length, at_step = float(self._scores[env]), int(self._lengths[env]), self.steps - self._reported_steps
        epsilon, scored = float(ladder.values[env]), bool(ladder.scored[env])
        self._episodes.append(Episode(score, length, epsilon, truncated, scored, at_step, info))
        self._begin_episode(env)

    def _begin_episode(self, env: int) -> None:
        self._scores[env] = self._lengths[env] = self._states[env] = 0
        self._builder.begin(env, self._observations[env])
