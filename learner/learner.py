"""The learner, which owns the device and the optimisers, and leaves the mathematics to the algorithm."""

import math
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from brickyard.algorithms.registry import build_algorithm, usual_torch_modes
from brickyard.core.data import Queued
from brickyard.core.errors import NonFinite
from brickyard.core.messages import PriorityUpdate, Version
from brickyard.core.reports import Clock, LearnerReport, PoolGame, Stopwatch
from brickyard.core.spec import RunSpec
from brickyard.learner import average, pool
from brickyard.learner.batches import Batches, unpack
from brickyard.learner.fast_step import fastest_step
from brickyard.learner.graph import GradientStep
from brickyard.learner.hardware import Hardware, cpu_threads
from brickyard.learner.logged import LoggedSteps
from brickyard.learner.optimizers import SCHEDULES, Optimizers
from brickyard.learner.warm_up import CriticWarmUp
from brickyard.networks.heads import Network
from brickyard.networks.normalisers import Normaliser, extra_steps_of
from brickyard.networks.weights import serialise, take_prefixed

OBSERVED_BYTES, LEAST_OBSERVED = 2**15, 32  # the normalisers see this many bytes, or observations, of a fetch
OBSERVE_EVERY = 4  # fetches from a replay buffer


class Result(NamedTuple):
    """What learning from one minibatch produced."""

    names: tuple[str, ...]  # the names of the logged values
    row: Tensor  # those values and then its errors, still on the device
    samples: int


class Learner:
    """Trains an algorithm on the data that it is given, one minibatch for each call of `step`.

    It does not wait for the device's results until it has used up all the data from one fetch.
    """

    def __init__(self, spec: RunSpec, hardware: Hardware, incarnation: int, clock: Clock) -> None:
        self._spec = spec
        self.hardware = hardware
        settings, on_gpu = spec.settings.learner, hardware.device.type == "cuda"
        if settings.precision == "fp32":  # cuDNN uses TF32 unasked; matrix products do not
            torch.backends.cudnn.allow_tf32 = False
        self.algorithm = build_algorithm(spec).to(hardware.device)
        torch.manual_seed(int(spec.random(incarnation).integers(2**63)))
        self._networks = [network for network in self.algorithm.modules() if isinstance(network, Network)]
        for network in self._networks:
            network.bf16 = hardware.bf16
        self._optimizers = Optimizers(self.algorithm.make_optimizers(), settings.max_grad_norm)
        # On-policy data must come from recent weights, so the weights are averaged only for off-policy data.
        span = settings.average_updates if spec.data.max_lag is None else 0
        acting = self.algorithm.make_policy().network
        self._average = average.WeightAverage(acting, span)
        warm_up_updates = self.algorithm.critic_warmup_updates if spec.has_new_critic else 0
        self._logs: LoggedSteps | None = None
        self._half_life = self.algorithm.imitation_half_life_updates * spec.draws_from_logs
        self._imitation_weight = torch.ones((), device=hardware.device)  # a tensor, which a trace does not freeze
        self._warm_up = CriticWarmUp(acting, warm_up_updates)
        self._pool = pool.Pool(spec.settings.agents, spec.random(incarnation)) if spec.has_pool else None
        self._work: Generator[None, None, list[PriorityUpdate]] | None = None
        self._fetches = self._updates = self._samples = 0
        self._sums: dict[str, float] = defaultdict(float)
        self._logged: tuple[str, ...] = ()
        self._warnings = [hardware.warning] if hardware.warning else []
        self._uploads = torch.cuda.Stream() if on_gpu else None
        self._extra_steps = extra_steps_of(self.algorithm)
        self._step = self._fastest_step()
        self.version = Version(incarnation, 0)
        self.stopwatch = Stopwatch(clock)

    def unpack(self, replies: list[Any], random: np.random.Generator, most_batches: float = math.inf) -> Batches:
        """Upload the replay's replies as batches. Called from another thread, a GPU upload overlaps the updates.

        As many samples again are drawn from any logs. With no replies, up to `most_batches` come from those alone.
        """
        if self._logs:
            chances, settings = [reply.probabilities for reply in replies], self._spec.settings.learner
            count = sum(map(len, chances)) or int(min(most_batches, settings.batches_per_request)) * settings.batch_size
            replies = [*replies, self._logs.sample(count, np.median(np.concatenate(chances or [[1]])), random)]
        if self._uploads is None:
            return unpack(replies, self._spec, self.hardware.device, random)
        with torch.cuda.stream(self._uploads):
            batches = unpack(replies, self._spec, self.hardware.device, random)
        self._uploads.synchronize()
        return batches

    @property
    def needs_data(self) -> bool:
        return self._work is None

    def accept(self, batches: Batches) -> None:
        self._work = self._work_through(batches)

    def use_cpus(self, spare: int) -> None:
        """Set torch's number of threads from the number of spare CPUs."""
        if (threads := cpu_threads(self._spec.settings, spare)) != torch.get_num_threads():
            torch.set_num_threads(threads)

    def set_progress(self, share: float) -> None:
        """Set the learning rates from their schedule, given the share of the run that is done."""
        self.algorithm.progress.fill_(share)
        self._optimizers.scale_steps(SCHEDULES[self._spec.settings.learner.schedule](share))

    def hear_games(self, steps: int, games: list[PoolGame]) -> None:
        """Take the latest results against the pool, if there is one, and let the policy join it when that is due."""
        if self._pool:
            self._pool.hear(games)
            if self._pool.is_due(steps):
                self._pool.add(steps, self._acting_weights())

    def step(self) -> list[PriorityUpdate]:
        """Learn from the next minibatch. Once none is left, return the new priorities of all the fetched samples."""
        assert self._work, "it needs data"
        with self.stopwatch.timing("busy"), usual_torch_modes():
            try:
                next(self._work)
            except StopIteration as end:
                self._work = None
                return end.value
        return []

    def weights(self) -> bytes:
        """Return the serialised weights of the policy's network, which the actors play with, and any opponent."""
        offered = self._pool.offer() if self._pool and self._pool.members else {}
        return self._serialise(self._acting_weights() | offered)

    def begin(self, state: bytes | None, weights: bytes | None, logs: bytes | None = None) -> None:
        """Go on from a checkpoint's `state`; or else start from another run's `weights`. `logs` is a packed block."""
        self._logs = LoggedSteps(logs, self._spec) if logs else None
        if state:
            self.restore(state)
        elif weights:
            self.algorithm.start_from(safetensors.torch.load(weights))
            for layer in self.algorithm.modules():
                if isinstance(layer, Normaliser):
                    layer.settle()
            self._average.restore({})

    def state(self) -> bytes:
        """Serialise every network, the optimisers' moments, the averaged weights, the pool and the count of updates."""
        own = self._optimizers.state() | self._average.state() | {"updates": torch.tensor(self.version.update)}
        return self._serialise(self.algorithm.state_dict() | own | (self._pool.state() if self._pool else {}))

    def restore(self, state: bytes) -> None:
        tensors = safetensors.torch.load(state)
        self.version = self.version._replace(update=int(tensors.pop("updates")))
        self._optimizers.restore(tensors)
        means, past = (take_prefixed(part.PREFIX, tensors) for part in (average, pool))
        if self._pool and past:
            self._pool.restore(past)
        self.algorithm.load_state_dict(tensors)
        self._average.restore(means)

    def report(self) -> LearnerReport:
        if self._pool and self._updates:
            self._sums["rating"] = self._pool.rating * self._updates
        counts, where = (
            (self._updates, self._samples, dict(self._sums)),
            (self.hardware.device.type, str(self.hardware)),
        )
        report = LearnerReport(self.stopwatch.lap(), *counts, *where, list(self._warnings))
        self._updates = self._samples = 0
        self._sums.clear()
        self._warnings.clear()
        return report

    def _acting_weights(self) -> dict[str, Tensor]:
        return self._average.weights() | self._warm_up.settled

    def _fastest_step(self) -> GradientStep:
        return fastest_step(self.algorithm, self._descend, self.hardware.device, self._warnings.append)

    def _work_through(self, batches: Batches) -> Generator[None, None, list[PriorityUpdate]]:
        """Learn from all the batches, yielding after each minibatch, and return the new priorities."""
        self._normalise(batches)
        self._warm_up.begin(self.version.update)
        if self._half_life and batches.has_play:  # type: ignore[union-attr]
            self._imitation_weight.fill_(0.5 ** (self.version.update / self._half_life))
        updates: list[list[Result]] = []
        for data in map(self.stopwatch.timing("decoding")(batches.decode), range(len(batches))):
            updates.append([])
            for result in self._update(data):
                updates[-1].append(result)
                yield
            self.version = self.version._replace(update=self.version.update + 1)
            self.algorithm.after_update(self.version.update)
        self._warm_up.hold_back()
        self._average.follow(len(updates))
        return batches.priority_updates(self._log(updates, batches.steps_per_sample))

    def _normalise(self, batches: Batches) -> None:
        settings = self._spec.settings.network
        # Draws from a replay buffer resemble each other, so after the first few a share of them will do.
        self._fetches += 1
        is_due = (
            self._fetches <= OBSERVE_EVERY or self._fetches % OBSERVE_EVERY == 0 or isinstance(self._spec.data, Queued)
        )
        if is_due and (settings.normalise_observations or settings.normalise_rewards):
            sample = batches.overview(max(LEAST_OBSERVED, OBSERVED_BYTES // self._spec.spaces.frame_bytes))
            for network in self._networks:
                network.observe(*sample)
        if (extra_steps := extra_steps_of(self.algorithm)) != self._extra_steps:
            self._extra_steps = extra_steps
            self._step = self._fastest_step()  # a graph or a trace has the old steps

    def _update(self, data: Any) -> Iterator[Result]:
        if not self.algorithm.accumulates_gradients:
            for batch in self.algorithm.minibatches(data):
                row = self._step(batch)
                yield Result(self._logged, row, len(batch[0]))
            return
        self._optimizers.zero_grad()
        for batch in self.algorithm.minibatches(data):
            row = self._backward(batch, len(batch[0]) / len(data.rewards))
            yield Result(self._logged, row, len(batch[0]))
        self._optimizers.step()

    def _descend(self, batch: Any) -> Tensor:
        row = self._backward(batch)
        self._optimizers.step()
        return row

    def _backward(self, batch: Any, share: float | None = None) -> Tensor:
        """Compute the loss's gradient, or add `share` of it to the gradient so far. Return the row for a `Result`."""
        loss = self.algorithm.loss(batch)
        if self._half_life:
            imitation = (batch.logged * self.algorithm.imitation(batch)).mean()
            value = loss.value + self._imitation_weight * imitation
            loss = loss._replace(value=value, logs={**loss.logs, "imitation_loss": imitation})
        if share is None:
            self._optimizers.zero_grad()
        (loss.value if share is None else share * loss.value).backward()
        logs = {**loss.logs, "loss": loss.value}
        self._logged = tuple(logs)
        with torch.no_grad():
            errors = [] if loss.errors is None else [loss.errors.flatten()]
            return torch.cat([*(value.reshape(1) for value in logs.values()), *errors]).float()

    def _log(self, updates: list[list[Result]], steps_per_sample: float) -> np.ndarray:
        """Copy all the results to the host at once, add each update's logs to the report, and return the errors."""
        rows = [result.row for results in updates for result in results]
        values = torch.cat(rows).cpu().numpy() if rows else np.zeros(0)
        if not np.isfinite(values).all():
            raise self._diverged()
        errors, start = [values[:0]], 0
        for results in updates:
            total = sum(result.samples for result in results)
            for names, row, samples in results:
                for name, value in zip(names, values[start : start + len(names)].tolist(), strict=True):
                    self._sums[name] += value * samples / total
                errors.append(values[start + len(names) : start + len(row)])
                start += len(row)
            self._updates += 1
            self._samples += round(total * steps_per_sample)
        return np.concatenate(errors)

    def _serialise(self, tensors: Mapping[str, Tensor]) -> bytes:
        """Serialise tensors, or raise `NonFinite`, so that no NaN or infinity reaches an actor or a checkpoint."""
        floats = (tensor for tensor in tensors.values() if tensor.is_floating_point() and tensor.numel())
        extremes = [end for tensor in floats for end in tensor.aminmax()]  # one pass, and no copy
        if extremes and not torch.stack(extremes).isfinite().all():
            raise self._diverged()
        return serialise(tensors)

    def _diverged(self) -> NonFinite:
        return NonFinite(
            f"the loss or its gradient became non-finite by update {self.version.update}; "
            "lower learner.learning_rate, or scale the rewards down"
        )
