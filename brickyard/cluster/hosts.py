"""The classes that Ray runs, under the names that its dashboard shows.

They import their roles only in `start`: a worker then says where it landed at once, and a shard never loads torch.
"""

import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import ray

from brickyard.core.blueprint import Blueprint
from brickyard.core.messages import InsertReply, NotYet, Sample, SampleRequest, Version, Weights
from brickyard.core.reports import ActorReport, LearnerReport, ReplayReport, Times

if TYPE_CHECKING:
    from brickyard.cluster.controls import ActorControl, LearnerControl
    from replay_server.server import Page

LOG_SECONDS = 10.0


@dataclass(frozen=True)
class Location:
    node_id: str
    node: str
    pid: int


class Host:
    def __init__(self, title: str, code_folder: str | None) -> None:
        """`code_folder` is the user's, if the worker is on the driver's machine; elsewhere modules are shipped."""
        self._title = title
        self._logged_at = time.monotonic()
        if code_folder:
            sys.path[:] = [*filter(None, sys.path), code_folder]
            with suppress(OSError):
                os.chdir(code_folder)

    def __repr__(self) -> str:
        return self._title

    def locate(self) -> Location:
        return Location(ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address(), os.getpid())

    def _log(self, times: Times, line: str) -> None:
        """The dashboard shows no live number of a worker but those in its log."""
        if time.monotonic() - self._logged_at >= LOG_SECONDS:
            self._logged_at = time.monotonic()
            print(f"{time.strftime('%H:%M:%S')} {line}, busy {times['busy'] / times['total']:.0%}", flush=True)


class Actor(Host):
    def start(self, blueprint: Blueprint, incarnation: int) -> None:
        from brickyard.cluster.actor_loop import ActorLoop

        self.loop = ActorLoop(blueprint, incarnation)
        os.nice(4)  # where CPUs are short, the learner comes first

    def run_for(self, control: "ActorControl") -> ActorReport:
        report = self.loop.run_for(control)
        epsilons = f"epsilon {min(report.epsilons):.3g} to {max(report.epsilons):.3g}"
        weights = f"weights of update {report.version.update:,}" if report.version else "no weights yet"
        self._log(report.times, f"{self.loop.actor.steps:,} steps, {epsilons}, {weights}")
        return report


class ReplayServer(Host):
    def start(self, blueprint: Blueprint, incarnation: int) -> None:
        from replay_server import server

        self.server = server.ReplayServer(blueprint, incarnation, blueprint.random(incarnation), time.perf_counter)

    def insert(self, message: bytes, version: Version | None) -> InsertReply:
        return self.server.insert(message, version)

    def sample(self, request: SampleRequest) -> Sample | NotYet:
        return self.server.sample(request)

    def page(self, keys: range | None) -> "Page":
        return self.server.page(keys)

    def restore(self, message: bytes) -> None:
        self.server.restore(message)

    def report(self) -> ReplayReport:
        report = self.server.report()
        self._log(report.times, f"{report.size:,} steps in {report.bytes / 1e6:,.1f} MB")
        return report


class Learner(Host):
    def start(self, blueprint: Blueprint, incarnation: int, state: bytes | None, spare_cpus: int) -> None:
        from brickyard.cluster.learner_loop import LearnerLoop

        self.loop = LearnerLoop(blueprint, incarnation, state, spare_cpus)

    def run_for(self, control: "LearnerControl") -> tuple[LearnerReport, Weights]:
        report, weights = self.loop.run_for(control)
        loss = f", loss {report.loss_sum / report.updates:.3g}" if report.updates else ""
        self._log(report.times, f"update {self.loop.learner.version.update:,} on {report.hardware}{loss}")
        return report, weights

    def weights(self) -> bytes:
        return self.loop.learner.weights()

    def state(self) -> bytes:
        return self.loop.learner.state()
