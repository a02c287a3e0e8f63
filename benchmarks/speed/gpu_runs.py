"""Checks whole runs on this machine's GPU: that they learn, outlive a killed learner, scale, and move to the CPU.

Several run at a time where there are cores for them. With `--device cpu` it tests only this script.
"""

import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import typer

from benchmarks.harness import Driver, Status, assignments, brickyard, role
from brickyard.training.resources import usable_cpus

CPUS_A_RUN, PATIENCE_SECONDS = 3, 400
CUE = "--env=benchmarks.tasks:Recall-v0"
GPU_ACTORS = "--set=actors.device=cuda"
# The training score that each run must reach, and its command. Each is well above random play's.
LEARNING: dict[str, tuple[float, *tuple[str, ...]]] = {
    "dqn on pixels": (8, "atari-gpu", "--actors=3", "--set=exploration.epsilon_decay_steps=30000"),
    "sac": (-400, "sac"),
    "r2d2": (0.7, "r2d2", CUE, GPU_ACTORS),
    "ppo": (400, "ppo"),
    "recurrent ppo": (0.7, "ppo", CUE, "--set=algorithm.memory_size=32"),
    "dqn with --local": (200, "cartpole", "--local", GPU_ACTORS),
}
QUIET = assignments({"evaluation.every_steps": 0, "evaluation.at_end": False, "cluster.dashboard": False})


def on_the_gpu(driver: Driver) -> set[int]:
    """Return the ids of the run's processes that have a CUDA context. That maps a device file, as Linux shows."""
    found = set()
    for process in (psutil.Process(driver.process.pid), *driver.descendants()):
        with suppress(psutil.NoSuchProcess):
            found |= {process.pid for each in process.memory_maps() if each.path.startswith("/dev/nvidia-uvm")}
    return found


def check_devices(driver: Driver, status: Status, device: str, roles: tuple[str, ...]) -> None:
    """Check that the workers of these roles are on the device, that no other process is, and that nothing is eager."""
    assert status["hardware"].startswith(device), status["hardware"]
    wanted = {worker["pid"] for name in roles for worker in role(status, name) if device == "cuda"}
    assert (found := on_the_gpu(driver)) == wanted, f"the GPU has {found}, and should have {wanted}"
    assert "eagerly" not in driver.output, driver.output


def learns(goal: float, arguments: list[str], folder: Path, device: str) -> str:
    def is_there(status: Status) -> bool:
        return status.get("score_games", 0) >= 3 and status["score"] >= goal and status["updates"] > 0

    with Driver.train(folder, *arguments, *QUIET, "--device", device) as driver:
        status = driver.until(is_there, PATIENCE_SECONDS)
        shares = GPU_ACTORS in arguments or "atari-gpu" in arguments
        check_devices(driver, status, device, ("learner", "actor") if shares else ("learner",))
        driver.stop()
    return f"{status['score']:.3g} after {status['steps']:,} steps and {status['seconds']:.0f} s"


def survives(folder: Path, device: str) -> str:
    """Kill the learner and add an actor. Then resume on the CPU, and on the device again, and go on learning."""
    both, settings = ("learner", "actor"), assignments({"checkpoint.every_seconds": 2, "actors.count": 1})
    with Driver.train(
        folder, "discrete", "--env=CartPole-v1", GPU_ACTORS, *QUIET, *settings, "--device", device
    ) as run:
        status = run.until(lambda status: status.get("updates") and run.events("checkpoint"))
        os.kill(role(status, "learner")[0]["pid"], signal.SIGKILL)
        run.until(lambda _: run.events("replaced"))
        brickyard("scale", 2, folder)
        check_devices(run, run.until_learning(2), device, both)
        took, updates = run.events("replaced")[0]["took_seconds"], [run.stop()["updates"]]
    for where, goal in ("cpu", 0), (device, 200):
        with Driver.resume(folder, "--device", where, "--steps", 10**6) as run:
            check_devices(run, run.until_learning(2), where, both)
            run.until(lambda status, goal=goal: (status["score"] or 0) >= goal, PATIENCE_SECONDS)  # type: ignore[misc]
            updates.append(run.stop()["updates"])
    assert updates == sorted(set(updates)), updates
    return f"a new learner in {took} s, a second actor, and {', '.join(map(str, updates))} updates across the resumes"


def main(device: str = "cuda", only: str = "") -> None:
    """Run the checks that have ONLY in their names."""
    checks: dict[str, Callable[[Path, str], str]] = {"a kill, scale and resumes": survives}
    checks |= {name: partial(learns, goal, arguments) for name, (goal, *arguments) in LEARNING.items()}
    if not (names := [name for name in checks if only in name]):
        sys.exit(f"no check has {only!r} in its name")

    def passes(name: str) -> bool:
        try:
            with tempfile.TemporaryDirectory() as out:
                print(f"{name}: {checks[name](Path(out, 'run'), device)}", flush=True)
        except Exception:
            print(f"{name} FAILED\n{traceback.format_exc()}", flush=True)
            return False
        return True

    start = time.monotonic()
    with ThreadPoolExecutor(max(1, usable_cpus() // CPUS_A_RUN)) as pool:
        failed = [name for name, passed in zip(names, pool.map(passes, names), strict=True) if not passed]
    print(f"{len(names) - len(failed)} of {len(names)} whole runs passed in {time.monotonic() - start:.0f} s")
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    typer.run(main)
