"""The commands and their options. Each imports what it needs, so that the light ones answer at once."""

import json
import secrets
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from brickyard import __version__
from brickyard.cli import control, wording
from brickyard.core.errors import BadInput, RunFailed
from brickyard.core.user_code import use_modules_in
from brickyard.training import config
from brickyard.training.folder import RunFolder

app = typer.Typer(
    help="Distributed deep reinforcement learning. With no command, it trains the default preset.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


# Values are taken as text: the settings check them, so a flag, `--set` and a file read and refuse alike.
Actors = Annotated[str | None, option("N", "Actor processes.")]
Steps = Annotated[str | None, option("N", "End at this many agent steps, resumes included.")]
Episodes = Annotated[str | None, option("N", "End at this many games, resumes included.")]
Minutes = Annotated[str | None, option("M", "End at this much training time, resumes included.")]
Device = Annotated[str | None, option("auto|cpu|cuda", "The learner's device.")]
Seed = Annotated[str | None, option("S", "The random seed.")]
Address = Annotated[str | None, option("ADDR", "A Ray cluster: `auto`, or its head's HOST:PORT.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
LiveRun = Annotated[
    str | None, typer.Argument(help="A run's folder, or its name with --address. Default: the one live run.")
]


def given(values: dict[str, str | None]) -> dict[str, Any]:
    return dict(config.parse_assignment(f"{key}={value}") for key, value in values.items() if value is not None)


@app.command()
def train(
    preset: Annotated[str, typer.Argument(help="A preset's name or a TOML file.")] = config.DEFAULT_PRESET,
    env: Annotated[str | None, option("ID", "A Gymnasium id, or module:Id.")] = None,
    actors: Actors = None,
    steps: Steps = None,
    episodes: Episodes = None,
    minutes: Minutes = None,
    seed: Seed = None,
    device: Device = None,
    address: Address = None,
    local: Annotated[bool, typer.Option("--local", help="One process, no Ray; a seed repeats exactly.")] = False,
    out: Annotated[Path | None, option("DIR", "The run's folder. Default: a new one in runs/.")] = None,
    assignments: Annotated[list[str] | None, option("KEY=VALUE", "Change any setting. Repeatable.", "--set")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the resolved settings and stop.")] = False,
) -> None:
    """Start a run. An explicit limit replaces all of the preset's."""
    changes = dict(map(config.parse_assignment, assignments or []))
    changes |= given({"steps": steps, "episodes": episodes, "minutes": minutes, "seed": seed})
    changes |= given({"env.id": env, "actors.count": actors, "learner.device": device})
    config.load_settings(preset, changes)
    folder = RunFolder(
        out or Path("runs", f"{Path(preset).stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
    )
    if not dry_run:
        folder.check_unused()
    from brickyard.cli import launcher

    if dry_run:
        with redirect_stdout(sys.stderr):  # the user's environment may print
            resolved = launcher.dry_run(launcher.make_plan(preset, changes), address, local)
        print(resolved, end="")
    else:
        launcher.train(launcher.make_plan(preset, changes), folder, address, local)


@app.command()
def resume(
    run: Annotated[Path, typer.Argument(help="A run's folder.")],
    actors: Actors = None,
    steps: Steps = None,
    episodes: Episodes = None,
    minutes: Minutes = None,
    device: Device = None,
    address: Address = None,
    local: Annotated[bool | None, typer.Option("--local/--ray", help="Default: as it last ran.")] = None,
) -> None:
    """Continue a run from its newest checkpoint."""
    folder = RunFolder.existing(run)
    changes = given({"steps": steps, "episodes": episodes, "minutes": minutes})
    changes |= given({"actors.count": actors, "learner.device": device})
    from brickyard.cli import launcher

    launcher.resume(folder, changes, address, local)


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
    policy: Annotated[Path, typer.Argument(help="A run's folder or a policy file.")],
    episodes: Annotated[str | None, option("N", "Games to play. Default: the run's evaluation.episodes.")] = None,
    epsilon: Annotated[str | None, option("E", "Chance of a random action. Default: the run's.")] = None,
    max_steps: Annotated[str | None, option("N", "Cut a game off after this many steps. Default: the run's.")] = None,
    seed: Seed = None,
    trust: Annotated[bool, typer.Option("--trust", help="Import the module that a policy file names.")] = False,
    as_json: Json = False,
) -> None:
    """Score a policy on whole games, with no Ray."""
    from brickyard.cli import scoring

    changes = given({"evaluation.episodes": episodes, "evaluation.epsilon": epsilon})
    changes |= given({"evaluation.max_steps": max_steps, "seed": seed})
    with redirect_stdout(sys.stderr):  # the user's environment may print
        result = scoring.evaluate(policy, changes, trust)
    print(json.dumps(result) if as_json else wording.evaluation_page(result))


@app.command()
def presets() -> None:
    """List the presets."""
    for name, summary in config.presets().items():
        print(f"{name:<14}{summary}")


def main() -> None:
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        print(f"brickyard {__version__}")
        return
    if not arguments or (arguments[0].startswith("-") and arguments[0] != "--help"):
        arguments.insert(0, "train")
    use_modules_in(Path.cwd())
    try:
        app(arguments)
    except (BadInput, RunFailed, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
