"""Records a rule or a half-trained policy, and scores what `bc`, `offline` and going on by play make of the logs."""

import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from typing import Annotated, Any

import gymnasium
import typer

import brickyard

EVALUATION_SEED = 10**6
QUIET = {"evaluation.every_steps": 0, "evaluation.at_end": False}


def lander_rule(observation: Any) -> int:
    """Gymnasium's own controller for LunarLander."""
    from gymnasium.envs.box2d.lunar_lander import LunarLander, heuristic

    return heuristic(LunarLander(), observation)


def trained(preset: str, seed: int, episodes: int, **options: Any) -> str:
    began = time.process_time()
    run = brickyard.train(preset, out=preset, seed=seed, local=True, settings=QUIET, **options)
    seconds, mean = (
        time.process_time() - began,
        brickyard.evaluate(run, episodes=episodes, seed=EVALUATION_SEED)["mean"],
    )
    return f"{preset} {mean:.0f} in {seconds:.0f} s"


def lander(seed: int, share: float) -> Iterator[str]:
    """Clone 60 episodes of the rule, and fine-tune the clone with an evaluation after each tenth of the steps."""
    env, episodes, steps = "LunarLander-v3", int(100 * share) + 1, int(100_000 * share)
    brickyard.record(lander_rule, env=env, episodes=int(60 * share) + 1, seed=seed, out="logs")
    rule = brickyard.record(lander_rule, env=env, episodes=episodes, seed=EVALUATION_SEED, out="more")
    yield f"rule {rule['mean']:.0f}"
    yield trained("bc", seed, episodes, data="logs", updates=None if share == 1 else 10)
    kept = {"evaluation.every_steps": steps // 10, "evaluation.keep_policies": True, "evaluation.periodic_episodes": 1}
    for preset in ("ppo", "discrete") if share == 1 else ():
        options = {"env": env, "start_from": "bc", "steps": steps, "settings": QUIET | kept}
        run = brickyard.train(preset, out=preset, seed=seed, local=True, **options)  # type: ignore[arg-type]
        files = sorted((run.path / "evaluations").glob("*.safetensors"))
        means = (brickyard.evaluate(file, episodes=50, seed=EVALUATION_SEED)["mean"] for file in files)
        yield f"{preset} " + " ".join(f"{mean:.0f}" for mean in means)


def half_trained(env: str, seed: int) -> Iterator[str]:
    """Record about 200,000 steps that PPO draws after 100,000 of training, and learn from them."""
    run = brickyard.train("ppo", env=env, steps=100_000, seed=seed, local=True, out="ppo", settings=QUIET)
    length = brickyard.record(run, episodes=20, sample=True, out="trial")["steps"] / 20
    logs = brickyard.record(run, episodes=round(200_000 / length), sample=True, seed=seed, out="logs")
    yield f"logs {logs['mean']:.0f} in {logs['steps']:,} steps"
    yield from (trained(preset, seed, 20, data="logs") for preset in ("bc", "offline"))


def main(
    tasks: str = "lander,Hopper-v5,Walker2d-v5",
    seeds: str = "1,2,3",
    share: Annotated[float, typer.Option(help="Below 1, a brief trial of the lander's cloning alone.")] = 1,
) -> None:
    """Print a line of scores for each task and seed. Lists are separated by commas."""
    for seed in map(int, seeds.split(",")):
        for task in tasks.split(","):
            with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(io.StringIO()):
                results = list(lander(seed, share) if task == "lander" else half_trained(gymnasium.spec(task).id, seed))
            print(f"{task}, seed {seed}: {'; '.join(results)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
