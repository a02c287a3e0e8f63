import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors.torch

import brickyard
from benchmarks.harness import LAUNCH
from tests.helpers import QUICK


def test_a_script_trains_on_any_thread_and_gets_the_run():
    options = {"out": "runs/a", "env": "toy_envs:Quiz-v0", "steps": 2000, "local": True, "settings": QUICK}
    run = ThreadPoolExecutor().submit(brickyard.train, "cartpole", **options).result()
    assert (run.path, run.status["state"], run.metrics[-1]["steps"]) == (Path("runs/a").resolve(), "finished", 2000)
    assert run.policy.act([0, 1, 0]) == brickyard.load_policy(run).act([0, 1, 0]) == 6
    with pytest.raises(brickyard.BadInput, match="already holds a run"):
        brickyard.train("cartpole", **options)


@pytest.mark.parametrize(
    ("section", "change"),
    [
        ("network", {"torso": "gift:torso"}),
        ("algorithm", {"name": "gift:Algorithm"}),
        ("env", {"id": "gift:CartPole-v1"}),
        ("env", {"wrappers": ["gift:torso"]}),
        ("env", {"wrappers": [{"name": "RecordVideo", "video_folder": "imported"}]}),
        ("env", {"kwargs": {"env_id": "gift:CartPole-v1"}}),
    ],
)
def test_a_strangers_file_gets_nothing_imported(train, cli, section, change):
    Path("gift.py").write_text("open('imported', 'w').close()\n")
    own = train("--steps", 4) / "policy.safetensors"
    with safetensors.safe_open(own, "pt") as file:
        card = json.loads(file.metadata()["brickyard"])
    card[section] |= change
    Path("unzipped").mkdir()
    safetensors.torch.save_file(safetensors.torch.load_file(own), "gift.safetensors", {"brickyard": json.dumps(card)})
    shutil.copy("gift.safetensors", "unzipped/policy.safetensors")
    for path in ("gift.safetensors", "unzipped"):
        for command in (["eval", path], ["export", path, "--out", "gift.onnx"]):
            assert "--trust" in cli(*command, expect=2).err
        if section != "env":
            with pytest.raises(brickyard.BadInput, match="trust=True"):
                brickyard.load_policy(path)
        else:
            assert brickyard.load_policy(path).act([0, 0, 0, 0]) in (0, 1)
    assert "gift" not in sys.modules
    assert not Path("imported").exists()


@pytest.mark.parametrize("start", [LAUNCH, [sys.executable, "script.py"]], ids=["command", "script"])
def test_the_users_own_actors_and_learner_are_neither_hidden_nor_in_the_way(start):
    Path("actors").mkdir()  # with no __init__.py, which any package of that name would hide
    Path("actors/quiz.py").write_text("import learner, replay_server, toy_envs\nassert learner.A == replay_server.A\n")
    for name in ("learner.py", "replay_server.py"):
        Path(name).write_text("A = 1\n")
    shutil.copy(Path(__file__).parents[1] / "toy_envs.py", ".")
    Path("script.py").write_text("import actors.quiz, brickyard.cli.app\nbrickyard.cli.app.main()\n")
    output = subprocess.check_output([*start, "train", "--env", "actors.quiz:Quiz-v0", "--dry-run"], text=True)
    assert 'id = "actors.quiz:Quiz-v0"' in output
