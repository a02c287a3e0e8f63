"""The learner: one update at a time, with no wait for the device until a delivery is used up."""

from collections import defaultdict

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from brickyard.algorithms.q_learning import Loss, QLearning, priorities
from brickyard.core.blueprint import Blueprint
from brickyard.core.errors import NonFinite
from brickyard.core.messages import PriorityUpdate, Version
from brickyard.core.networks import QNetwork, serialise
from brickyard.core.reports import Clock, LearnerReport, Stopwatch
from brickyard.core.settings import LearnerSettings
from learner.delivery import Delivery
from learner.hardware import Hardware


def make_optimizer(settings: LearnerSettings, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    rate, epsilon = settings.learning_rate, settings.optimizer_epsilon
    if settings.optimizer == "adam":
        return torch.optim.Adam(parameters, rate, eps=epsilon, fused=True)
    return torch.optim.RMSprop(parameters, rate, alpha=0.95, eps=epsilon, centered=True, foreach=True)


class Learner:
    def __init__(self, blueprint: Blueprint, hardware: Hardware, incarnation: int, clock: Clock) -> None:
        self._settings = settings = blueprint.settings
        self.hardware = hardware
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            network = QNetwork(settings.network, blueprint.spaces, blueprint.reference)
        network.bf16 = hardware.bf16
        self.algorithm = QLearning(settings.algorithm, network).to(hardware.device)
        self._parameters = list(network.parameters())
        self._optimizer = make_optimizer(settings.learner, self._parameters)
        self._delivery: Delivery | None = None
        self._losses: list[Loss] = []
        self._unreported: list[list[float]] = []  # the loss and the mean Q of each update
        self.version = Version(incarnation, 0)
        self.stopwatch = Stopwatch(clock)

    @property
    def hungry(self) -> bool:
        return self._delivery is None

    def accept(self, delivery: Delivery) -> None:
        self._delivery = delivery

    def update(self) -> list[PriorityUpdate]:
        """Learn from the delivery's next batch. After its last, return the new priorities of them all."""
        delivery = self._delivery
        assert delivery is not None, "a hungry learner cannot update"
        with self.stopwatch.timing("decoding"):
            batch = delivery.decode(len(self._losses))
        with self.stopwatch.timing("busy"):
            loss = self.algorithm.loss(batch)
            self._optimizer.zero_grad()
            loss.value.backward()
            if max_norm := self._settings.learner.max_grad_norm:
                nn.utils.clip_grad_norm_(self._parameters, max_norm, foreach=True)
            self._optimizer.step()
            self.version = self.version._replace(update=self.version.update + 1)
            self.algorithm.after_update(self.version.update)
            self._losses.append(loss._replace(value=loss.value.detach()))
            return self._settle(delivery) if len(self._losses) == len(delivery) else []

    def weights(self) -> bytes:
        return self._serialise(self.algorithm.online.state_dict())

    def state(self) -> bytes:
        """Both networks, the optimiser's moments and the count of updates."""
        tensors = {**self.algorithm.state_dict(), "updates": torch.tensor(self.version.update)}
        for index, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{index}.{name}": moment for name, moment in moments.items()}
        return self._serialise(tensors)

    def restore(self, state: bytes) -> None:
        tensors = safetensors.torch.load(state)
        self.version = self.version._replace(update=int(tensors.pop("updates")))
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key in [key for key in tensors if key.startswith("optimizer.")]:
            _, index, name = key.split(".")
            moment = tensors.pop(key)
            if name != "step":  # fused kernels walk a moment and its parameter in memory order, so layouts must agree
                moment = torch.empty_like(self._parameters[int(index)]).copy_(moment)
            moments[int(index)][name] = moment
        self.algorithm.load_state_dict(tensors)
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})

    def report(self) -> LearnerReport:
        updates = len(self._unreported)
        loss_sum, q_sum = np.reshape(self._unreported, (-1, 2)).sum(0).tolist()
        self._unreported = []
        samples = updates * self._settings.learner.batch_size
        return LearnerReport(self.stopwatch.lap(), updates, samples, loss_sum, q_sum, str(self.hardware))

    def _settle(self, delivery: Delivery) -> list[PriorityUpdate]:
        values, errors, q_means = (torch.stack(column) for column in zip(*self._losses, strict=True))
        table = torch.column_stack([values, q_means, errors]).cpu().numpy()
        self._delivery, self._losses = None, []
        if not np.isfinite(table).all():
            raise self._diverged()
        self._unreported += table[:, :2].tolist()
        return delivery.address(priorities(table[:, 2:], self._settings.replay.priority_exponent))

    def _serialise(self, tensors: dict[str, Tensor]) -> bytes:
        """Nothing non-finite leaves the learner, so neither actors nor checkpoints ever hold it."""
        if not torch.stack([tensor.isfinite().all().cpu() for tensor in tensors.values()]).all():
            raise self._diverged()
        return serialise(tensors)

    def _diverged(self) -> NonFinite:
        return NonFinite(
            f"the loss or its gradient became non-finite by update {self.version.update}; "
            "lower learner.learning_rate, or scale the rewards down"
        )
