"""The real driver, supervisor and fleet, over workers that are plain objects and a clock that only sleeping moves."""

import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from brickyard.cluster import fleet, supervisor, worker
from brickyard.cluster.controls import Location
from brickyard.cluster.pages import split
from brickyard.core.errors import WorkerLost, WorkerRaised
from brickyard.core.messages import Version
from brickyard.core.reports import ActorReport, LearnerReport, ReplayReport, TableReport, episode_dtype
from brickyard.core.user_code import our_fingerprint
from brickyard.networks.exploration import epsilon_ladder
from brickyard.networks.weights import serialise
from brickyard.runs.folder import RunFolder
from brickyard.training import background_tasks, loop, run
from brickyard.training.helpers import at_once
from brickyard.training.initial_state import InitialState
from tests.helpers import spec_for

STEPS_PER_CALL = 10


class Call:
    def __init__(self, host, work, ready_at):
        self.host, self.work, self.ready_at = host, work, ready_at


class Host:
    """Any role. It is `dead`, `hung` or unplaced when a test says so, and raises what `errors` holds for a method."""

    def __init__(self, world, name, incarnation):
        self.world, self.name, self.incarnation = world, name, incarnation
        self.dead = self.hung = False
        self.gpus = ""
        self.started_with, self.controls, self.restored = None, [], []
        self.busy_until = world.now + world.launch_seconds * name.startswith("actor")

    def __getattr__(self, method):
        if not hasattr(type(self), f"do_{method}"):
            raise AttributeError(method)
        remote = SimpleNamespace(remote=partial(self.call, method))
        return SimpleNamespace(**vars(remote), options=lambda **_: remote)

    def call(self, method, *arguments):
        self.world.calls[self.name, method] += 1
        self.busy_until = max(self.busy_until, self.world.now) + (arguments[0].seconds if method == "run_for" else 0)
        self.busy_until += self.world.build_seconds * (method == "start" and self.name.startswith("actor"))

        def work():
            if error := self.world.errors.get((self.name, method)):
                raise error if isinstance(error, WorkerLost) else WorkerRaised(error, f"Traceback: {error!r}")
            return getattr(self, f"do_{method}")(*arguments)

        return Call(self, work, self.busy_until)

    def do_locate(self):
        return Location("node", "10.0.0.1", self.incarnation, self.world.code, self.gpus)

    def do_start(self, *arguments):
        self.started_with = arguments

    def do_run_for(self, control):
        self.controls.append(control)
        times, version = defaultdict(float, total=0.5), Version(self.incarnation, 0)
        if self.name == "learner":
            return LearnerReport(times, 1, 1, {}, "cpu", "cpu", []), version
        steps = 0 if control.leave else STEPS_PER_CALL
        epsilons = epsilon_ladder(self.started_with[0].settings, control.standing).values
        return ActorReport(times, steps, np.empty(0, episode_dtype(0)), epsilons, version, steps)

    def do_close(self):
        pass

    def do_report(self, actors):
        self.controls.append(actors)
        return ReplayReport(defaultdict(float, total=0.5), TableReport(0, 0), 0, 0)

    def do_weights(self):
        return serialise({})

    def do_state(self):
        return f"state of {self.incarnation}".encode()

    def do_page(self, keys):
        return [range(0), *split(f"page of {self.incarnation}".encode())]

    def do_restore(self, *pieces):
        self.restored.append(b"".join(pieces))


class World:
    """It stands in for Ray, the placement, the clock and the terminal."""

    def __init__(self, monkeypatch, settings):
        self.now, self.hosts, self.errors, self.calls, self.said, self.script = 1000.0, [], {}, Counter(), [], []
        self.room_for_actors, self.code, self.build_seconds = 99, our_fingerprint(), 0
        self.launch_seconds = self.others_cpus = 0
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=self.sleep)
        for module in (fleet, supervisor, run, loop, background_tasks, worker):
            monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(fleet, "Process", lambda *arguments: worker.Process(*arguments, heard_at=self.now))
        monkeypatch.setattr(supervisor, "HelperThread", lambda _: at_once)
        quiet = {"metrics.tensorboard": False, "evaluation.every_steps": 0, "minutes": 10}
        spec = spec_for("CartPole-v1", quiet | settings)
        (folder := RunFolder(Path("run"))).path.mkdir()
        self.run = run.Run(folder, spec, InitialState(Path(), None, None), self)
        self.backend = supervisor.Supervisor(self.run, self, self, "run")

    def train(self, *script):
        """Each step of the script is a condition to wait for, or an action that returns None. Then the run stops."""
        self.script = [*script, lambda: setattr(self.run, "stop_reason", "the script ended")]
        ending = loop.train(self.run, self.backend)
        assert not self.script, f"the run ended by itself: {ending}"
        return ending

    def after(self, seconds):
        ends = []
        return lambda: self.now >= (ends or ends.append(self.now + seconds) or ends)[0]

    def live(self, name):
        return next((host for host in self.hosts if host.name == name and not host.dead), None)

    def events(self, kind):
        return [message for said, message in self.said if said == kind]

    def sleep(self, seconds):
        self.now += seconds
        time.sleep(0)  # for the thread that reads checkpoints
        if self.script and self.script[0]() in (None, True):
            self.script.pop(0)

    def finished(self, calls):
        def has_room(host):
            return not host.name.startswith("actor") or int(host.name[6:]) < self.room_for_actors

        return {c for c in calls if c.host.dead or (c.ready_at <= self.now and not c.host.hung and has_room(c.host))}

    def result(self, call):
        if call.host.dead:
            raise WorkerLost("died")
        return call.work()

    def kill(self, host):
        host.dead = True

    need_not_wait = actors_share_gpu = False

    def create(self, worker, run_name, incarnation, home):
        self.hosts.append(Host(self, str(worker), incarnation))
        self.hosts[-1].gpus = home.gpus if home else str(incarnation)  # each learner gets another
        return self.hosts[-1]

    def equip(self, spec):
        return spec

    def lacking(self, role):
        return ["CPU"]

    def most_actors(self):
        return self.room_for_actors + self.others_cpus

    def wants(self, role):
        return ""

    def inventory(self):
        return "little"

    def say(self, kind, message):
        self.said.append((kind, message))

    def show(self, status):
        self.status = status


@pytest.fixture
def world(monkeypatch):
    return lambda settings=None: World(monkeypatch, settings or {})
