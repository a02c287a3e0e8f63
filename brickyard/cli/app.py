"""The commands and their options. Each command imports what it needs itself, so that the light ones answer at once."""

import gc
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from brickyard import __version__
from brickyard.api import functions
from brickyard.cli import control
from brickyard.core.errors import BadInput, RunFailed
from brickyard.core.user_code import use_modules_in
from brickyard.reports import wording
from brickyard.runs import config
from brickyard.runs.logs import METRICS
from brickyard.runs.metrics import figure
from brickyard.training.commands import leaving_outcome

REPORT_FILE, RANKING_FILE = "report.html", "ranking.csv"

app = typer.Typer(
    help="Distributed deep reinforcement learning. With no command, it trains the default preset.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


# Values are taken as text and checked as settings, so an option, `--set` and a config file all accept the same values.
Actors = Annotated[str | None, option("N", "Actor processes.")]
Steps = Annotated[str | None, option("N", "End at this many agent steps, resumes included.")]
Episodes = Annotated[str | None, option("N", "End at this many episodes, resumes included.")]
Updates = Annotated[str | None, option("N", "End at this many updates, resumes included.")]
Data = Annotated[str | None, option("DIR|ID", "Logs to learn from: a Minari dataset's folder or local id.")]
Minutes = Annotated[str | None, option("M", "End at this much training time, resumes included.")]
Device = Annotated[str | None, option("auto|cpu|cuda", "The learner's device.")]
Seed = Annotated[str | None, option("S", "The random seed.")]
Address = Annotated[str | None, option("ADDR", "A Ray cluster: `auto`, or its head's HOST:PORT.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
LiveRun = Annotated[
    str | None, typer.Argument(help="A run's folder, or its name with --address. Default: the one live run.")
]
Preset = Annotated[
    str | None, typer.Argument(help="A preset's name or a TOML file. Default: the one that suits --env, or breakout.")
]
Env = Annotated[str | None, option("ID", "A Gymnasium id; or module:Name, for your own id, class or function.")]
Local = Annotated[bool, typer.Option("--local", help="One process, no Ray; a seed repeats exactly.")]
Assignments = Annotated[list[str] | None, option("KEY=VALUE", "Change any setting. Repeatable.", "--set")]
PolicyPath = Annotated[Path, typer.Argument(help="A run's folder or a policy file.")]
Trust = Annotated[bool, typer.Option("--trust", help="Import the modules that a policy file names.")]


def given(**options: str | None) -> dict[str, Any]:
    """Parse the text of the options that were given, and return the values by their settings' dotted keys."""
    return dict(config.parse_assignment(f"{key}={text}") for key, text in config.from_options(**options).items())


@app.command()
def train(
    preset: Preset = None,
    env: Env = None,
    data: Data = None,
    actors: Actors = None,
    steps: Steps = None,
    episodes: Episodes = None,
    updates: Updates = None,
    minutes: Minutes = None,
    seed: Seed = None,
    device: Device = None,
    address: Address = None,
    local: Local = False,
    out: Annotated[Path | None, option("DIR", "The run's folder. Default: a new one in runs/.")] = None,
    again: Annotated[bool, typer.Option("--resume", help="If --out holds this run already, continue it.")] = False,
    start_from: Annotated[str | None, option("RUN", "Start from the weights of this run or policy file.")] = None,
    assignments: Assignments = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the resolved settings and stop.")] = False,
) -> None:
    """Start a run. An explicit limit replaces all of the preset's."""
    changes = dict(map(config.parse_assignment, assignments or []))
    changes |= given(env=env, actors=actors, seed=seed, device=device) | config.from_options(data=data)
    changes |= given(steps=steps, episodes=episodes, updates=updates, minutes=minutes)
    changes |= config.from_options(start_from=start_from)  # a path, even if it looks like a number
    config.read_config(preset or config.DEFAULT_PRESET, changes)  # reports a mistake before the slow imports
    if not dry_run:
        functions.train(preset, out=out, address=address, local=local, settings=changes, resume=again)
        return
    from brickyard.api import launcher
    from brickyard.training.planning import plan_new_run

    backend = launcher.BackendChoice.chosen(local, address)
    with redirect_stdout(sys.stderr):  # the user's environment may print
        resolved = launcher.dry_run(plan_new_run(preset, changes), backend)
    print(resolved, end="")


@app.command()
def sweep(
    out: Annotated[Path, option("DIR", "Where the runs and their report go. The same command again goes on there.")],
    preset: Preset = None,
    vary: Annotated[list[str] | None, option("KEY=A,B,C", "A setting and the values to try. Repeatable.")] = None,
    seeds: Annotated[int, option("N", "Seeds for each combination, counting up from --seed. Default: 3.")] = 3,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Runs at a time. Default: as many as fit.")
    ] = None,
    env: Env = None,
    data: Data = None,
    actors: Actors = None,
    steps: Steps = None,
    episodes: Episodes = None,
    updates: Updates = None,
    minutes: Minutes = None,
    seed: Seed = None,
    device: Device = None,
    address: Address = None,
    local: Local = False,
    assignments: Assignments = None,
) -> None:
    """Train several seeds and values of a setting, and rank them."""
    changes = dict(map(config.parse_assignment, assignments or []))
    changes |= given(env=env, actors=actors, seed=seed, device=device) | config.from_options(data=data)
    changes |= given(steps=steps, episodes=episodes, updates=updates, minutes=minutes)
    from brickyard.api.launcher import BackendChoice
    from brickyard.cli.sweep import Sweep
    from brickyard.cli.trials import plan_trials, slots

    backend = BackendChoice.chosen(local, address)
    trials = plan_trials(preset, changes, vary or [], seeds, out, backend)
    failures = Sweep(trials, backend, jobs or slots(trials, backend), typer.echo).run()
    if begun := [out / trial.name for trial in trials if (trial.folder.path / METRICS).exists()]:
        from brickyard.reports.ranking import write_ranking

        print(f"\n{write_ranking(begun, out / RANKING_FILE)}\ntable: {out / RANKING_FILE}")
        report(begun, out / REPORT_FILE)
    if failures:
        raise RunFailed(f"{len(failures)} run(s) failed, the first being {failures[0]}")


@app.command()
def resume(
    run: Annotated[Path, typer.Argument(help="A run's folder.")],
    actors: Actors = None,
    steps: Steps = None,
    episodes: Episodes = None,
    updates: Updates = None,
    minutes: Minutes = None,
    device: Device = None,
    address: Address = None,
    local: Annotated[bool | None, typer.Option("--local/--ray", help="Default: as it last ran.")] = None,
    assignments: Assignments = None,
) -> None:
    """Continue a run from its newest checkpoint."""
    changes = dict(map(config.parse_assignment, assignments or []))
    changes |= given(steps=steps, episodes=episodes, updates=updates, minutes=minutes, actors=actors, device=device)
    functions.resume(run, address=address, local=local, settings=changes)


@app.command()
def status(run: LiveRun = None, address: Address = None, as_json: Json = False) -> None:
    """Say what a run is doing, or how it ended."""
    with control.reach(run, address) as reached:
        found = reached.status()
    print(json.dumps(found) if as_json else wording.status_page(found))


@app.command()
def scale(
    count: Annotated[int, typer.Argument(metavar="N", help="Actor processes.")],
    run: LiveRun = None,
    address: Address = None,
) -> None:
    """Change the number of actors of a live run."""
    with control.reach(run, address) as reached:
        print(control.scale(reached, count))


@app.command()
def stop(run: LiveRun = None, address: Address = None) -> None:
    """Checkpoint a live run and end it."""
    with control.reach(run, address) as reached:
        control.stop(reached, typer.echo)


@app.command("eval")
def evaluate(
    context: typer.Context,
    policy: PolicyPath,
    env: Env = None,
    assignments: Annotated[
        list[str] | None, option("KEY=VALUE", "Change a key of `env` or `evaluation`.", "--set")
    ] = None,
    episodes: Annotated[str | None, option("N", "Episodes to play. Default: the run's evaluation.episodes.")] = None,
    epsilon: Annotated[str | None, option("E", "Chance of a random action. Default: the run's.")] = None,
    max_steps: Annotated[
        str | None, option("N", "Cut an episode off after this many steps. Default: the run's.")
    ] = None,
    seed: Seed = None,
    against: Annotated[
        str | None, option("WHOM", "In a game, the opponent: random, a run, a policy file or module:function.")
    ] = None,
    video: Annotated[Path | None, option("FILE", "Film the first episode, as .mp4 or .gif.")] = None,
    render: Annotated[bool, typer.Option("--render", help="Show the episodes in a window.")] = False,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Score a policy on whole episodes, with no Ray."""
    from brickyard.api import scoring
    from brickyard.runs.trained_policy import open_policy

    protocol = given(episodes=episodes, epsilon=epsilon, max_steps=max_steps) | config.from_options(against=against)
    changes = dict(map(config.parse_assignment, assignments or []))
    changes |= {f"evaluation.{key}": value for key, value in protocol.items()} | given(seed=seed)
    with redirect_stdout(sys.stderr):  # the user's environment may print
        result = scoring.evaluate(open_policy(policy, trust, "add --trust", env), changes, video, render, trust)
    context.obj["result"] = result
    print(json.dumps(result) if as_json else wording.evaluation_page(result))


@app.command()
def record(
    source: Annotated[str, typer.Argument(help="A run's folder, a policy file, or a rule as module:function.")],
    out: Annotated[Path, option("DIR", "The dataset's folder, which must be new or empty.")],
    episodes: Annotated[int, option("N", "Episodes to play.")],
    env: Env = None,
    epsilon: Annotated[float | None, option("E", "Chance of a random action, for a run or a policy file.")] = None,
    sample: Annotated[bool, typer.Option("--sample", help="A stochastic policy draws its actions.")] = False,
    max_steps: Annotated[int | None, option("N", "Cut an episode off after this many steps.")] = None,
    seed: Annotated[int | None, option("S", "The random seed.")] = None,
    assignments: Annotated[list[str] | None, option("KEY=VALUE", "Change a key of `env`.", "--set")] = None,
    trust: Trust = False,
) -> None:
    """Play a policy or a rule, and write its episodes as a Minari dataset."""
    how: dict[str, Any] = {"epsilon": epsilon, "sample": sample, "max_steps": max_steps, "seed": seed, "trust": trust}
    changes = dict(map(config.parse_assignment, assignments or []))
    with redirect_stdout(sys.stderr):  # the user's environment may print
        result = functions.record(source, out=out, episodes=episodes, env=env, settings=changes, **how)
    print(f"{out}: {result['steps']:,} steps in {episodes:,} episodes, with a mean score of {figure(result['mean'])}")


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(help="Runs' folders, or a sweep's.")],
    out: Annotated[
        Path | None, option("FILE.html", "Default: report.html, in the folder if there is only one.")
    ] = None,
) -> None:
    """Write one page of curves for a run, or compare several."""
    from brickyard.reports.page import write_report

    out = out or (runs[0] if len(runs) == 1 else Path()) / REPORT_FILE
    _check_suffix(out, ".html")
    for warning in write_report(runs, out):
        print(f"warning: the runs' protocols differ in {warning}")
    print(f"report: {out}")


@app.command()
def export(
    policy: PolicyPath,
    out: Annotated[Path, option("FILE.onnx", "The file to write.")],
    agent: Annotated[str | None, option("NAME", "In a game with several policies, the agent whose it is.")] = None,
    trust: Trust = False,
) -> None:
    """Write a policy as ONNX, and check it against onnxruntime."""
    _check_suffix(out, ".onnx")
    from brickyard.reports.export import CHECKED_OBSERVATIONS, export
    from brickyard.runs.trained_policy import open_policy

    same = export(open_policy(policy, trust, "add --trust"), out, agent)
    ties = "; on the others the two best are tied to within rounding" * (same < CHECKED_OBSERVATIONS)
    print(f"{out}: onnxruntime gives the same action on {same:,} of {CHECKED_OBSERVATIONS:,} real observations{ties}")


@app.command()
def presets() -> None:
    """List the presets."""
    for name, summary in config.presets().items():
        print(f"{name:<14}{summary}")


def _check_suffix(out: Path, suffix: str) -> None:
    """Refuse an output file with the wrong suffix, so that a mistyped command cannot overwrite a policy or a log."""
    if out.suffix.lower() != suffix:
        raise BadInput(f"--out takes a file that ends in {suffix}, not {out}")


def main() -> None:
    """Run the command line, with `train` as the default command, and turn expected errors into exit statuses."""
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        print(f"brickyard {__version__}")
        return
    if not arguments or (arguments[0].startswith("-") and arguments[0] != "--help"):
        arguments.insert(0, "train")
    gc.set_threshold(50_000)  # at the usual 700, collections take a fifth of the time of importing torch
    use_modules_in(Path.cwd())
    with leaving_outcome() as outcome:
        try:
            app(arguments, obj=outcome)
        except (BadInput, RunFailed, OSError) as error:
            outcome["error"] = str(error)
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2 if isinstance(error, BadInput) else 1)
        except Exception as error:
            outcome["error"] = f"{type(error).__name__}: {error}"
            raise
