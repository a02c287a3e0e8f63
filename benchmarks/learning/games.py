"""Trains the preset that `train` picks on games for several agents, and scores it against opponents it never met."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Annotated, Any, NamedTuple

import torch
import typer

import brickyard
from benchmarks.games import exploitability, kuhn_observation
from brickyard.runs.config import parse_assignment

EVALUATION_SEED = 10**6


class Task(NamedTuple):
    env: str
    limit: dict[str, Any]
    opponents: tuple[str | None, ...]  # with None, the policy plays in every seat


TASKS = {
    "tictactoe": Task(
        "pettingzoo.classic.tictactoe_v3:env", {"minutes": 5}, ("random", "benchmarks.games:perfect_tictactoe")
    ),
    "connect-four": Task(
        "pettingzoo.classic.connect_four_v3:env",
        {"minutes": 30},
        ("random", "benchmarks.games:win_or_block", "benchmarks.games:four_plies"),
    ),
    "kuhn": Task("benchmarks.games:Kuhn", {"steps": 3_000_000}, ()),
    "spread": Task("mpe2.simple_spread_v4:parallel_env", {"steps": 1_000_000}, (None,)),
}


def results(task: Task, run: brickyard.TrainedRun, games: int) -> Iterator[str]:
    for opponent in task.opponents:
        result = brickyard.evaluate(run, episodes=games, seed=EVALUATION_SEED, against=opponent)
        if opponent:
            yield f"{opponent.rpartition(':')[2]}: " + " ".join(
                f"{key} {result[key]}" for key in ("won", "drawn", "lost")
            )
        else:
            yield f"mean {result['mean']:.2f}"
    if not task.opponents:
        policy = run.policy.of_agent(None).policy

        def bets(card: int, history: str) -> float:
            return float(torch.from_numpy(policy.outputs(kuhn_observation(card, history)[None])).softmax(1)[0, 1])

        yield f"exploitability {exploitability(bets):.4f}"


def main(
    tasks: str = ",".join(TASKS),
    seeds: str = "1,2",
    games: int = 1000,
    steps: Annotated[int | None, typer.Option(help="Replaces each task's limit.")] = None,
    local: bool = False,
    assignments: Annotated[list[str] | None, typer.Option("--set", help="Changes a setting.")] = None,
) -> None:
    """Train on each task and seed, and print the results. Lists are separated by commas."""
    settings = {"evaluation.every_steps": 0, "evaluation.at_end": False} | dict(
        map(parse_assignment, assignments or [])
    )
    for seed in map(int, seeds.split(",")):
        for name in tasks.split(","):
            task = TASKS[name]
            limit = {"steps": steps} if steps else task.limit
            with tempfile.TemporaryDirectory() as out:
                with redirect_stdout(io.StringIO()):
                    run = brickyard.train(env=task.env, seed=seed, local=local, out=out, settings=settings, **limit)
                length = f"{run.status['steps']:,} steps in {run.status['seconds']:.0f} s"
                print(f"{name}, seed {seed}, {length}: {'; '.join(results(task, run, games))}", flush=True)


if __name__ == "__main__":
    typer.run(main)
