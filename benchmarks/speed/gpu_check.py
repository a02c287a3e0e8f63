"""Checks that every algorithm learns correctly on this GPU, and times the learner there.

It needs only torch, numpy, msgpack and safetensors. With `--device cpu` it tests only this script.
"""

import argparse
import itertools
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial

import safetensors.torch
import torch

from benchmarks.speed.learner_alone import our_rate, plain_dqn, plain_rate
from benchmarks.toy_run import ALGORITHMS, learn, toy_data, toy_learner, toy_score, toy_spec
from brickyard.learner.hardware import choose_hardware
from brickyard.learner.learner import Learner

COMPARED_REQUESTS = 8  # past a graph's warm-up and a copy to the target network
MOST_DIFFERENCE = 0.05  # between two learners, as a share of how far they moved
GOAL, MOST_REQUESTS = 0.9, 1000


def weights_of(learner: Learner) -> torch.Tensor:
    return torch.cat([parameter.detach().cpu().flatten() for parameter in learner.algorithm.parameters()])


class SameNoise(torch.overrides.TorchFunctionMode):
    """Makes torch's random numbers all zero, because a GPU and a CPU draw different ones from the same seed."""

    def __torch_function__(self, function, types, arguments=(), options=None):  # type: ignore[no-untyped-def]
        result = function(*arguments, **(options or {}))
        return result.zero_() if function in (torch.randn_like, torch.randint) else result


def agree(algorithm: str, pixels: bool, device: str, optimizer: str) -> str:
    """Check that the CPU, the device's eager steps and its CUDA graph change the weights alike.

    All three learn from the same data in fp32. The optimiser has a large epsilon, so that it does not magnify rounding
    errors.
    """
    spec = partial(toy_spec, algorithm, pixels, optimizer=optimizer, optimizer_epsilon=0.01, precision="fp32")
    eager = spec(cuda_graph=False, trace=False)
    requests = 3 if "ppo" in algorithm else COMPARED_REQUESTS  # its clip makes much of small differences
    data = [next(toy_data(eager, toy_learner(eager, "cpu")))] * requests
    start, moves = weights_of(toy_learner(eager, "cpu")), []
    for each, where in (eager, "cpu"), (eager, device), (spec(), device):
        learner = toy_learner(each, where)
        with SameNoise():
            for replies in data:
                learn(learner, replies)
        assert not (warnings := learner.report().warnings), warnings
        moves.append(weights_of(learner) - start)
    differences = [float((b - a).norm() / a.norm()) for a, b in itertools.pairwise(moves)]
    said = "eager differs from the CPU by {:.2%}, and the graph from eager by {:.2%}".format(*differences)
    assert all(difference < MOST_DIFFERENCE for difference in differences), said
    return said


def learns_and_moves(algorithm: str, pixels: bool, device: str) -> str:
    """Check that the algorithm learns the toy task, in the precision that a real run would use.

    Its checkpoint is then restored on the CPU and on the device again, and must go on learning in each place.
    """
    spec = toy_spec(algorithm, pixels, device=device)
    learner = toy_learner(spec, device, choose_hardware(spec.settings).bf16)
    for requests, replies in enumerate(toy_data(spec, learner), 1):
        learn(learner, replies)
        if requests % 10 == 0 and (score := toy_score(spec, learner)) >= GOAL:
            break
        assert requests < MOST_REQUESTS, f"it scores {score:.2f} of 1 after {learner.version.update} updates"
    said = f"it scores {score:.2f} of 1 after {learner.version.update} updates"
    assert not (warnings := learner.report().warnings), warnings
    for where in "cpu", device:
        state, learner = learner.state(), toy_learner(spec, where)
        learner.restore(state)
        torch.testing.assert_close(*map(safetensors.torch.load, (learner.state(), state)), rtol=0, atol=0)
        before = weights_of(learner)
        learn(learner, replies)
        assert not torch.equal(before, weights_of(learner)), f"it learns nothing once moved to the {where}"
    return f"{said}, and its checkpoint moves both ways"


def speed(batch_size: int, device: str, seconds: float) -> str:
    """Return a line that compares the learner's samples a second with those of a plain eager loop."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = True
    plain = plain_rate(batch_size, torch.device(device), seconds)
    ours = our_rate(plain_dqn("nature-cnn", batch_size, device=device), seconds)
    return f"{ours:,.0f} samples/s, {ours / plain:.2f} times a plain eager loop's {plain:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", default="", help="run the checks with this in their name")
    parser.add_argument("--seconds", type=float, default=5, help="of each timing")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU here")
    checks: dict[str, Callable[[], str]] = {}
    for algorithm, pixels in itertools.product(ALGORITHMS, (False, True)):
        name, case = f"{algorithm} on {'pixels' if pixels else 'vectors'}", (algorithm, pixels, options.device)
        for optimizer in ("adam", "rmsprop") if algorithm == "dqn" else ("adam",):
            checks[f"{name} with {optimizer}"] = partial(agree, *case, optimizer)
        checks[f"{name} learning"] = partial(learns_and_moves, *case)
    checks |= {f"speed at batch {size}": partial(speed, size, options.device, options.seconds) for size in (32, 512)}
    if not (checks := {name: check for name, check in checks.items() if options.only in name}):
        sys.exit(f"no check has {options.only!r} in its name")
    torch.set_num_threads(1)
    failed, start = [], time.monotonic()
    for name, check in checks.items():
        try:
            print(f"{name}: {check()}", flush=True)
        except Exception:
            failed.append(name)
            print(f"{name} FAILED\n{traceback.format_exc()}", flush=True)
    print(f"{len(checks) - len(failed)} of {len(checks)} checks passed in {time.monotonic() - start:.0f} s")
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
