"""The public functions `train`, `resume`, `evaluate` and `record`."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brickyard.api.start_signals import StartSignals, handling_stop_signals
from brickyard.core.errors import BadInput
from brickyard.core.user_code import use_modules_in
from brickyard.runs.config import DEFAULT_PRESET, flatten, from_options
from brickyard.runs.folder import RunFolder, begun_run, new_folder
from brickyard.runs.logs import METRICS, read_lines

if TYPE_CHECKING:
    from brickyard.runs.trained_policy import TrainedPolicy

Env = str | Callable[..., Any] | None  # an id, or a class or a function that makes an environment
Callback = Callable[[dict[str, Any]], object] | None


@dataclass(frozen=True)
class TrainedRun:
    """A run's results, read from its folder at `path`. `train` and `resume` return one.

    It is path-like, so it can be passed wherever a run's folder is expected:

        run = brickyard.train("cartpole")
        print(run.status["state"], brickyard.evaluate(run)["mean"])
    """

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def status(self) -> dict[str, Any]:
        """The run's status, as `brickyard status --json` prints it."""
        return RunFolder(self.path).status()

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`."""
        return read_lines(self.path / METRICS)

    @property
    def policy(self) -> "TrainedPolicy":
        """The run's latest policy, loaded from its folder anew at each access."""
        from brickyard.runs.trained_policy import open_policy

        return open_policy(self.path, trust=True)


@contextmanager
def _workers_warming_up(local: bool, address: str | None) -> Iterator[None]:
    """If the run will start a Ray of its own, have its workers' slow imports done while this process does its own."""
    if (
        local
        or address
        or os.environ.get("RAY_ADDRESS")
        or ("ray" in sys.modules and sys.modules["ray"].is_initialized())
    ):
        yield
        return
    from brickyard.cluster.fork_server import serving_forks

    with StartSignals() as start, handling_stop_signals(start.handle), serving_forks():
        yield


def train(
    preset: str | PathLike[str] | None = None,
    *,
    out: str | PathLike[str] | None = None,
    env: Env = None,
    data: str | PathLike[str] | None = None,
    start_from: str | PathLike[str] | None = None,
    actors: int | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    updates: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    address: str | None = None,
    local: bool = False,
    settings: Mapping[str, Any] | None = None,
    callback: Callback = None,
    resume: bool = False,
) -> TrainedRun:
    """Train an agent until a limit is met or the run is stopped, and return the run.

        run = brickyard.train(env="Acrobot-v1", steps=100_000, settings={"learner.learning_rate": 5e-4})
        action = run.policy.act(observation)

    `preset` is a preset's name or a TOML file. `env` is a Gymnasium id, or a class or function that makes an
    environment. The other arguments match the options of `brickyard train`, with `settings` for `--set`. `callback` is
    called with each line of metrics, and stops the run by returning False.

    Raises `BadInput` before anything is started, and `RunFailed` if the run breaks later.
    """
    use_modules_in(Path.cwd())
    begun = begun_run(Path(out) if out else None, resume)  # before the slow imports, to report a mistake at once
    with _workers_warming_up(local, address):
        from brickyard.api import launcher
        from brickyard.training.planning import plan_new_run
        from brickyard.training.script_objects import named

        source = str(Path(preset)) if isinstance(preset, PathLike) else preset
        backend = launcher.BackendChoice.chosen(local, address)
        with named(env) as env_id:
            changes = dict(flatten(settings or {})) | from_options(env=env_id, actors=actors, seed=seed, device=device)
            changes |= from_options(steps=steps, episodes=episodes, updates=updates, minutes=minutes)
            changes |= from_options(data=data and os.fspath(data), start_from=start_from and os.fspath(start_from))
            if begun:
                launcher.train_again(begun, source, changes, address, local, callback)
                return TrainedRun(begun.path)
            plan = plan_new_run(source, changes)
            folder = RunFolder(Path(out) if out else new_folder(source or plan.preset or DEFAULT_PRESET))
            launcher.train(plan, folder, backend, callback)
    return TrainedRun(folder.path)


def resume(
    run: str | PathLike[str],
    *,
    env: Env = None,
    actors: int | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    updates: int | None = None,
    minutes: float | None = None,
    device: str | None = None,
    address: str | None = None,
    local: bool | None = None,
    settings: Mapping[str, Any] | None = None,
    callback: Callback = None,
) -> TrainedRun:
    """Continue the run in a folder from its newest checkpoint, and return it.

    The arguments are as for `train`, and limits count from the run's very first step. Pass `env` if an earlier script
    defined the run's environment, because such an environment is not stored.
    """
    folder = RunFolder.existing(Path(run))
    with _workers_warming_up(folder.record().local if local is None else local, address):
        from brickyard.api import launcher
        from brickyard.training.script_objects import named

        with named(env) as env_id:
            changes = dict(flatten(settings or {})) | from_options(
                env=env_id,
                actors=actors,
                steps=steps,
                episodes=episodes,
                updates=updates,
                minutes=minutes,
                device=device,
            )
            launcher.resume(folder, changes, address, local, callback)
    return TrainedRun(folder.path)


def evaluate(
    policy: str | PathLike[str],
    *,
    env: Env = None,
    episodes: int | None = None,
    epsilon: float | None = None,
    max_steps: int | None = None,
    seed: int | None = None,
    video: str | PathLike[str] | None = None,
    against: str | PathLike[str] | Callable[..., Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Play whole episodes with the policy in a run's folder or a policy file, and return what `eval --json` prints.

        result = brickyard.evaluate("runs/a", episodes=100)
        print(result["mean"], result["std"])

    `env` replaces the run's `env.id`. The run's wrappers still apply. So do its `env.kwargs`, except those that `env`
    does not accept or has fixed itself. The result's `protocol` shows the arguments that were used. `settings` may
    change any key of `env` or `evaluation` for this evaluation.

    In a game, `against` is the opponent: `"random"`, a run, a policy file, or a function of an observation.
    """
    from brickyard.api import scoring
    from brickyard.runs.trained_policy import open_policy
    from brickyard.training.script_objects import named

    if not (against is None or isinstance(against, str | PathLike) or callable(against)):
        raise BadInput(f"against takes `random`, a run, a policy file or a function, not a {type(against).__name__}")
    with named(env) as env_id, named(os.fspath(against) if isinstance(against, PathLike) else against) as opponent:
        protocol = from_options(episodes=episodes, epsilon=epsilon, max_steps=max_steps, against=opponent)
        changes = dict(flatten(settings or {})) | {f"evaluation.{key}": value for key, value in protocol.items()}
        changes |= from_options(seed=seed)
        if env_id or opponent or settings:
            use_modules_in(Path.cwd())
        opened = open_policy(Path(policy), trust, env_id=env_id)
        return scoring.evaluate(opened, changes, Path(video) if video else None, render=False, trust=trust)


def record(
    source: str | PathLike[str] | Callable[..., Any],
    *,
    out: str | PathLike[str],
    episodes: int,
    env: Env = None,
    epsilon: float | None = None,
    sample: bool = False,
    max_steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Play whole episodes, write them to `out` as a Minari dataset, and return their `steps`, `mean` and `scores`.

        brickyard.record(my_rule, env="LunarLander-v3", episodes=60, out="logs/lander")

    `source` is a run, a policy file, or a function from an observation to an action, which needs `env`. With `sample`,
    a stochastic policy draws its actions. `settings` may change any key of `env`.
    """
    from brickyard.api import recording
    from brickyard.training.script_objects import named

    use_modules_in(Path.cwd())
    how = from_options(episodes=episodes, epsilon=epsilon, sample=sample, max_steps=max_steps)
    with named(env) as env_id, named(os.fspath(source) if isinstance(source, PathLike) else source) as name:
        changes = dict(flatten(settings or {})) | {f"evaluation.{key}": value for key, value in how.items()}
        return recording.record(str(name), changes | from_options(env=env_id, seed=seed), Path(out), trust)
