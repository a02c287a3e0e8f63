"""Every benchmark script runs here at a tiny size. The tests check what it reports, and never how fast it was."""

import importlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import msgpack
import pytest
import typer
from PIL import Image

from benchmarks.harness import assignments
from benchmarks.speed.recording import unpacked
from tests.helpers import slow

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(
    ".".join(path.relative_to(ROOT / "benchmarks").with_suffix("").parts)
    for path in (ROOT / "benchmarks").rglob("*.py")
    if '__name__ == "__main__"' in path.read_text("utf-8")
)
NOT_ON_A_BARE_HOST = ["ray", "gymnasium", "ale_py", "pydantic", "typer", "psutil"]
PEER_MODULES = {
    "sb3": ["stable_baselines3"],
    "Stable-Baselines3": ["stable_baselines3", "cv2"],
    "SBX": ["sbx", "mujoco"],
    "rl_games": ["rl_games", "envpool", "mujoco"],
    "rllib": ["tree", "ray.rllib"],
    "RLlib": ["tree", "cv2", "ray.rllib"],
}
POSITIVE = r"(?=[\d,.]*[1-9])[\d,.]+"
BRIEFLY = "--seconds=0.5", "--settle-seconds=0"


def starts_ray(test):
    return pytest.mark.ray(pytest.mark.slow(test))


def needs(system):
    """Skip the test if the system is a peer that is not installed."""
    for module in PEER_MODULES.get(system, []):
        pytest.importorskip(module, exc_type=ImportError)


def run_apart(script, *arguments, without=(), expect=0):
    """Run a script in a new process, where the modules in `without` cannot be imported, and return its output."""
    start = ["-m", f"benchmarks.{script}"]
    if without:
        hide = f"sys.modules.update(dict.fromkeys({without}))"
        start = ["-c", f"import runpy, sys; {hide}; runpy.run_module('benchmarks.{script}', run_name='__main__')"]
    command = [sys.executable, *start, *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            output = process.communicate(timeout=300)[0]
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)  # unlike a kill, this lets it end the runs that it started
    assert process.returncode == expect, output
    return output


@pytest.fixture
def run(monkeypatch, capsys):
    """Run a script in this process, which saves importing torch again, and return its output."""

    def run_script(script, *arguments):
        main = importlib.import_module(f"benchmarks.{script}").main
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            typer.run(main)
        assert exit_.value.code == 0
        return capsys.readouterr().out

    return run_script


@pytest.fixture
def quick_preset(tmp_path):
    """Return the file of a CartPole preset that starts soon, as it has one actor and no dashboard."""
    file = tmp_path / "quick.toml"
    file.write_text('extends = "cartpole"\nsteps = 1_000_000_000\nactors.count = 1\ncluster.dashboard = false\n')
    return file


def json_lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_every_script_has_a_smoke_test():
    tested = re.findall(r'\brun(?:_apart)?\(\s*"([\w.]+)"', Path(__file__).read_text("utf-8"))
    assert sorted(set(tested)) == SCRIPTS


def test_every_script_is_in_the_index():
    index = (ROOT / "benchmarks/README.md").read_text("utf-8")
    assert sorted(re.findall(r"^\| `(\w+\.\w+)[ `]", index, re.MULTILINE)) == SCRIPTS


def test_the_makefile_and_the_docs_name_only_scripts_that_exist():
    text = "".join(path.read_text("utf-8") for path in [ROOT / "Makefile", *ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    named = set(re.findall(r"-m benchmarks\.([a-z_.]*[a-z])\b", text))
    assert {"speed.parts", "speed.peers", "speed.gpu_check"} <= named <= set(SCRIPTS)


@pytest.mark.parametrize("system", ["discrete", slow("sb3")])
def test_recipe_logs_a_score_at_each_mark(run, system):
    needs(system)
    options = f"--systems={system}", "--tasks=CartPole", "--seeds=1", "--marks=200,400", "--episodes=20"
    output = run("learning.recipe", "log", *options)
    lines = json_lines("log")
    assert [line[:4] for line in lines] == [["CartPole", system, 1, 200], ["CartPole", system, 1, 400]]
    assert all(8 <= line[-1] <= 500 for line in lines)
    assert f"CartPole at 400, {system}: median {lines[1][-1]:.1f}" in output


def test_from_logs_scores_the_rule_and_its_clone(run):
    pytest.importorskip("Box2D")
    output = run("learning.from_logs", "--tasks=lander", "--seeds=1", "--share=0.01")
    assert re.fullmatch(r"lander, seed 1: rule \d+; bc -?\d+ in \d+ s\n", output), output


def test_games_speed_times_the_bare_game(run):
    output = run("speed.games_speed", "--games=connect-four", "--systems=bare", "--seconds=0.1")
    assert re.fullmatch(rf"connect-four, bare: {POSITIVE} steps/s\n", output), output


def test_games_scores_against_each_opponent(run):
    output = run("learning.games", "--tasks=tictactoe,kuhn", "--seeds=1", "--steps=300", "--games=10", "--local")
    assert re.search(r"random: won \d+ drawn \d+ lost \d+; perfect_tictactoe: won 0 ", output)
    assert float(re.findall(r"exploitability (.*)", output)[0]) == pytest.approx(11 / 24, abs=0.02)  # untrained


@pytest.mark.parametrize("system", ["ours", slow("sb3")])
def test_control_logs_the_score_at_the_limit(run, system):
    needs(system)
    peer = ["--peer"] * (system == "sb3")
    output = run(
        "learning.control", "log", "--tasks=sac-pendulum", "--seeds=1", "--most-steps=200", "--episodes=2", *peer
    )
    [(task, of_peer, seed, score, steps, _)] = json_lines("log")
    assert (task, of_peer, seed) == ("sac-pendulum", bool(peer), 1)
    assert -3300 < score < 0
    assert 200 <= steps < 1000
    assert f"median {score:.5g}" in output


@starts_ray
def test_learning_trains_and_evaluates_a_seed(tmp_path):
    output = run_apart(
        "learning.learning", "cartpole", tmp_path, "--", "--steps=2500", "--set=cluster.dashboard=false", "--actors=1"
    )
    assert re.match(rf"cartpole, seed 0: {POSITIVE} steps.* evaluation {POSITIVE} ", output), output


def test_overestimation_finds_values_above_the_true_zero(run):
    output = run("learning.overestimation", "figure.png", "--seeds=2", "--target-copies=5")
    means = [float(mean) for mean in re.findall(r"(\S+) \+- ", output)]
    assert len(means) == 4
    assert means[0] > max(0, means[-1])  # DQN against Averaged-DQN
    assert Image.open("figure.png").format == "PNG"


@pytest.mark.slow
def test_parts_gives_a_rate_for_each_part(run):
    lines = run("speed.parts", "--seconds=0.02", "--capacities=5000").splitlines()
    assert len(lines) == 11
    assert all(re.search(rf" {POSITIVE} (steps/s|samples/s|B/step|GFLOPS)", line) for line in lines), lines


def test_learner_alone_runs_on_a_bare_host():
    options = "--batch-size=4", "--batches-per-request=2", "--seconds=0.05"
    output = run_apart("speed.learner_alone", *options, without=NOT_ON_A_BARE_HOST)
    assert output.count("samples/s") == 2
    assert "warning" not in output


def test_gpu_check_passes_on_the_cpu_of_a_bare_host():
    output = run_apart("speed.gpu_check", "--device=cpu", "--only=quantile dqn on vectors", without=NOT_ON_A_BARE_HOST)
    assert "2 of 2 checks passed" in output


def test_replay_memory_and_recording_read_a_runs_replay(run, train):
    folder = train("--steps", 300, preset="breakout", settings={"replay.warmup_steps": 1000, "replay.capacity": 2000})
    output = run("speed.replay_memory", folder, "--rounds=1")
    steps, counted = map(int, re.match(r"(\d+) steps: (\d+) B a step counted", output).groups())
    assert 0 < counted < 84 * 84

    run_apart("speed.recording", folder, "--out", file := folder / "recording.bin")
    reference, message = msgpack.unpackb(zlib.decompress(file.read_bytes()))
    assert len(reference) == 84 * 84
    assert len(unpacked(message).steps) >= steps > 0


@starts_ray
@pytest.mark.parametrize("system", ["Brickyard", "Stable-Baselines3", "RLlib"])
def test_peers_times_each_system(system):
    needs(system)
    output = run_apart("speed.peers", f"--systems={system}", "--batch-size=32", "--rounds=1", *BRIEFLY)
    assert re.fullmatch(rf"batch 32, {system}: {POSITIVE} steps/s at {POSITIVE} samples per step\n", output), output


@starts_ray
@pytest.mark.parametrize(("system", "work"), [("Brickyard", "batched"), ("SBX", "sac"), ("rl_games", "ppo")])
def test_control_speed_times_each_system(system, work):
    needs(system)
    output = run_apart("speed.control_speed", f"--systems={system}", f"--works={work}", "--rounds=1", *BRIEFLY)
    assert re.match(rf"{work}, {system}.*: {POSITIVE} steps/s", output), output


@starts_ray
def test_to_score_stops_at_the_goal():
    pytest.importorskip("mujoco")
    output = run_apart("speed.to_score", "--systems=Brickyard", "--seeds=1", "--goal=-1000")
    assert re.fullmatch(rf"Brickyard, seed 1: -?\d+ after {POSITIVE} s and {POSITIVE} steps\n", output), output


def test_batched_times_the_actor_and_the_learner(run):
    output = run("speed.batched", "--copies=64", "--seconds=0")
    assert re.match(rf"64 copies: bare loop {POSITIVE} steps/s, .* actor {POSITIVE}; learner {POSITIVE}", output), (
        output
    )


@pytest.mark.slow
def test_paths_times_each_way():
    output = run_apart("speed.paths", "--presets=ppo", "--ways=trace,copy,torso", "--seconds=0")
    assert re.findall(rf"ppo, (\w+): {POSITIVE} samples/s", output) == ["trace", "copy", "torso"]


@starts_ray
def test_start_up_adds_an_actor_and_reads_its_memory(quick_preset):
    output = run_apart("speed.start_up", quick_preset, "--rounds=1", "--settle-seconds=0")
    assert re.match(rf".*, this clone: first step .* a new actor .* it has {POSITIVE} MB to itself", output), output


@starts_ray
def test_more_actors_times_a_count():
    output = run_apart("speed.more_actors", "--presets=ppo", "--counts=10", "--no-dashboard", *BRIEFLY)
    assert re.match(rf"ppo, 10 actors: {POSITIVE} steps/s, 100% of linear", output), output


@starts_ray
def test_fleet_plays_light_actors_under_the_real_supervisor():
    output = run_apart("speed.fleet", "--actors=2", "--seconds=3", "--settle-seconds=0")
    assert re.search(rf"^2 actors: {POSITIVE} steps/s, 0 restarts", output, re.MULTILINE), output


@starts_ray
@pytest.mark.parametrize("entry", ["ppo:12", "sb3:16", "rllib:4"])
def test_race_logs_a_curve(tmp_path, entry):
    needs(entry.partition(":")[0])
    output = run_apart("speed.race", tmp_path / "log", entry, "--seeds=1", "--most-seconds=0")
    [line] = json_lines("log")
    [(_, steps, score)] = line["curve"]
    assert (line["entry"], line["seed"]) == (entry, 1)
    assert 8 <= score <= 500
    assert f"{entry}, seed 1: {score:.0f} after {steps:,} steps" in output


def test_race_figure_tabulates_and_draws_a_log(run):
    runs = [{"entry": "ppo:2", "start_up": seed, "curve": [[1, 10, 20], [7 * seed, 3000, 480]]} for seed in (1, 2)]
    Path("log").write_text("\n".join(map(json.dumps, runs)))
    output = run("speed.race_figure", "log", "figure.png")
    assert output == "Brickyard PPO, 2 actors | 1, 2 | 7, 14 | 3,000, 3,000 | 480, 480\n"
    assert Image.open("figure.png").format == "PNG"


@starts_ray
def test_chaos_kills_a_worker_and_sees_it_replaced(tmp_path):
    output = run_apart("faults.chaos", tmp_path / "run", "--kills=1", "--most-wait-seconds=0")
    assert re.match(r"killed \{'(actor|replay|learner)': 1\}", output), output
    assert " 1 restarts" in output
    assert re.search(rf"evaluation straight after the last: {POSITIVE}", output), output


@starts_ray
def test_driver_kills_resumes_and_leaves_nothing_behind(tmp_path):
    output = run_apart("faults.driver_kills", tmp_path / "run", "--kills=1", "--most-wait-seconds=0", "--no-agents")
    assert re.search(r"^1 resumes succeeded.* 0 processes were left behind", output, re.MULTILINE), output
    assert "counters never go back" in output
    assert "no checkpoint" not in Path("run.log").read_text()


@starts_ray
def test_autoscaling_brings_a_node_for_the_run():
    if not importlib.import_module("benchmarks.faults.autoscaling").port_is_free():
        pytest.skip("Ray's default port is in use")
    output = run_apart("faults.autoscaling", "--counts=1", "--no-gpu")
    assert re.search(r"^1 actor\(s\) on [1-4] node\(s\)", output, re.MULTILINE), output


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs prometheus")
def test_monitoring_fails_where_no_run_gives_data(tmp_path):
    """`tests/cluster/test_cluster.py` runs it beside a live run, where it must pass."""
    lines = run_apart("faults.monitoring", "--ray-folder", tmp_path, "--seconds=0.1", expect=1).splitlines()
    assert lines
    assert all(line.startswith("0 series: ") for line in lines)


@starts_ray
def test_gpu_runs_pass_on_the_cpu():
    assert "1 of 1 whole runs passed" in run_apart("speed.gpu_runs", "--device=cpu", "--only=a kill")


@starts_ray
def test_gpu_atari_keeps_policies_and_scores_them(tmp_path):
    small = assignments({"learner.device": "cpu", "actors.count": 1, "actors.envs": 2, "network.sparse": False})
    brief = "--minutes=0.03", "--bare-seconds=0.2"
    assert "bare emulators make" in run_apart("learning.gpu_atari", "train", tmp_path / "out", *brief, *small)
    output = run_apart("learning.gpu_atari", "score", tmp_path / "curve.png", tmp_path / "out", "--episodes=1")
    assert re.search(rf"Breakout at {POSITIVE} s and {POSITIVE} steps: \d", output)
    assert (tmp_path / "curve.png").stat().st_size
