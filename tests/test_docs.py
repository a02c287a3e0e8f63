import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

import brickyard
from benchmarks.harness import assignments
from brickyard.cli.app import app
from brickyard.runs.logs import read_lines
from docs.make_settings import PAGE, page
from tests.helpers import QUICK

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TINY = QUICK | {"evaluation.every_steps": 150, "evaluation.periodic_episodes": 1, "evaluation.max_steps": 20}


def blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(path):
    lines = "".join(blocks(path, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line.partition(" > ")[0], comments=True)[1:] for line in lines if line.startswith("brickyard ")]


def needs_a_cluster(command):
    """Those that need one, a GPU or a live run, are run by other tests. Here they are only parsed."""
    return "--address" in command or "atari-gpu" in command or command[0] in ("status", "scale", "stop")


def on_a_tiny_budget(command):
    if command[0] in ("train", "sweep") and "--dry-run" not in command:
        evaluates = any("evaluation.videos" in word for word in command)
        command = [*command, "--local", "--steps", 200, *assignments(TINY | ({} if evaluates else QUICK))]
    if command[:2] == ["train", "bc"]:
        command[command.index("--steps")] = "--updates"
    if command[0] == "sweep":
        command = [re.sub(r"=(\d+),[\d,]+", r"=\1", str(word)) for word in [*command, "--seeds", 1]]
    return [*command, "--episodes", 1] if command[0] in ("eval", "record") else command


def save_the_example():
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    Path("mine.py").write_text(source := blocks(ROOT / "docs/own-algorithm.md", "python")[0])
    Path("mine.toml").write_text(blocks(ROOT / "docs/own-algorithm.md", "toml")[0])
    Path("a2c.py").write_text(blocks(ROOT / "docs/own-algorithm.md", "python")[2])
    Path("carts.py").write_text(blocks(ROOT / "docs/batched.md", "python")[0])
    return source


def test_the_settings_page_is_current():
    assert PAGE.read_text("utf-8") == page(), "run python docs/make_settings.py"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        file = path.parent / target if target else path
        assert file.is_file(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_commands_that_the_docs_show_work(cli, monkeypatch):
    monkeypatch.setattr(brickyard.DQN, "pretraining_updates", 10)
    save_the_example()
    ran = []
    for command in (command for path in PAGES for command in commands(path)):
        if needs_a_cluster(command):
            typer.main.get_command(app).commands[command[0]].make_context(command[0], command[1:])
        elif command not in ran:
            ran.append(command)
            cli(*on_a_tiny_budget(command))
            if (best := Path("runs/pole/best.safetensors")).parent.exists() and not best.exists():
                best.write_bytes(best.with_name("policy.safetensors").read_bytes())  # no evaluation fits the budget
    assert {command[0] for command in ran} >= {"train", "eval", "report", "sweep", "export"}
    assert sorted(path.suffix for path in Path("runs/watched/evaluations").iterdir()) == [".mp4", ".safetensors"]


def test_the_worked_example_learns_and_logs_its_own_loss(cli, train):
    assert len(save_the_example().splitlines()) < 40
    folder = train(
        "--env",
        "toy_envs:Corridor-v0",
        "--steps",
        1500,
        preset="mine.toml",
        settings={"learner.learning_rate": 0.01, "algorithm.target_period_updates": 10},
    )
    last = read_lines(folder / "metrics.jsonl")[-1]
    assert 0 < 0.01 * last["penalty"] < last["loss"]
    assert "mean 1.0" in cli("eval", folder).out
    assert "--trust" in cli("eval", folder / "policy.safetensors", expect=2).err


def test_the_whole_new_algorithm_learns(cli, train):
    save_the_example()
    settings = {"algorithm.name": "a2c:A2C", "learner.learning_rate": 0.01}
    assert "mean 1.0" in cli("eval", train("--env", "toy_envs:Corridor-v0", "--steps", 1500, settings=settings)).out


def test_the_batched_example_learns():
    save_the_example()
    run = brickyard.train(env="carts:Carts", steps=40_000, local=True, out="carts")
    assert run.status["evaluation"] > -2  # the best is -0.8, and standing still -10
