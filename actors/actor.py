"""The actor: a vector of environments played with one forward pass a step."""

import numpy as np

from actors.chunks import ChunkCutter, Move
from actors.environments import make_environments
from actors.exploration import Rungs
from brickyard.core.blueprint import Blueprint
from brickyard.core.errors import NonFinite
from brickyard.core.messages import Chunk, Version, pack_chunks
from brickyard.core.networks import QNetwork
from brickyard.core.policy import epsilon_greedy
from brickyard.core.reports import ActorReport, Clock, Episode, Stopwatch


class Actor:
    def __init__(self, blueprint: Blueprint, random: np.random.Generator, clock: Clock) -> None:
        settings = blueprint.settings
        self._count = settings.actors.envs
        self._random = random
        self._envs = make_environments(settings.env.id, self._count, settings.atari)
        self._observations = self._envs.reset(int(random.integers(2**30)))
        codec = blueprint.codec()
        # Staggered, so that chunks come in a steady trickle from the first steps on, and not in bursts.
        head_starts = (env * settings.actors.chunk_steps // self._count for env in range(self._count))
        self._cutters = [ChunkCutter(blueprint, codec, head_start) for head_start in head_starts]
        for cutter, observation in zip(self._cutters, self._observations, strict=True):
            cutter.begin(observation)
        self._scores = np.zeros(self._count)
        self._lengths = np.zeros(self._count, np.int64)
        self._outbox: list[Chunk] = []
        self._episodes: list[Episode] = []
        self._reported_steps = 0
        self.network = QNetwork(settings.network, blueprint.spaces, blueprint.reference)
        self.version: Version | None = None
        self.steps = 0
        self.outbox_steps = 0
        self.sent_steps = 0
        self.stopwatch = Stopwatch(clock)

    def load_weights(self, version: Version, weights: bytes) -> None:
        self.network.load_weights(weights)
        self.version = version

    def step(self, rungs: Rungs) -> None:
        """Take one step in every environment."""
        with self.stopwatch.timing("busy"):
            q = self.network.q_values(self._observations)
            if not np.isfinite(q).all():
                raise NonFinite("the network gave a non-finite Q-value; are the observations or rewards huge?")
            actions = epsilon_greedy(q, rungs.epsilons, self._random)
            outcome = self._envs.step(actions)
            self._observations = outcome.observations
            self._scores += outcome.scores
            self._lengths += 1
            self.steps += self._count
            columns = (actions, outcome.rewards, outcome.terminal, q[np.arange(self._count), actions], q.max(1))
            moves = map(Move, *(column.tolist() for column in columns))
            for cutter, move, frame, ended in zip(self._cutters, moves, outcome.frames, outcome.ended, strict=True):
                self._post(cutter.add(move, frame, ended))
            for env in np.flatnonzero(outcome.ended).tolist():
                self._next_game(env, rungs, bool(outcome.truncated[env]))

    def flush(self) -> None:
        """Put unfinished chunks in the outbox too."""
        for cutter in self._cutters:
            self._post(cutter.flush())

    def take_message(self) -> bytes:
        """Empty the outbox into one message for a replay shard."""
        message = pack_chunks(self._outbox)
        self.sent_steps += self.outbox_steps
        self._outbox, self.outbox_steps = [], 0
        return message

    def report(self, rungs: Rungs) -> ActorReport:
        steps, self._reported_steps = self.steps - self._reported_steps, self.steps
        episodes, self._episodes = self._episodes, []
        return ActorReport(
            self.stopwatch.lap(), steps, episodes, rungs.epsilons.tolist(), self.version, self.sent_steps
        )

    def close(self) -> None:
        self._envs.close()

    def _post(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            self._outbox.append(chunk)
            self.outbox_steps += len(chunk.steps)

    def _next_game(self, env: int, rungs: Rungs, truncated: bool) -> None:
        score, length, epsilon = float(self._scores[env]), int(self._lengths[env]), float(rungs.epsilons[env])
        at_step = self.steps - self._reported_steps
        self._episodes.append(Episode(score, length, epsilon, truncated, bool(rungs.headline[env]), at_step))
        self._scores[env] = self._lengths[env] = 0
        self._cutters[env].begin(self._observations[env])
