"""Gives the benchmarks a small recording of a trained agent's Breakout, so that they need no emulator.

As a script, it takes a new recording from the replay that a Breakout run has saved.
"""

import argparse
import time
import zlib
from dataclasses import replace
from pathlib import Path

import msgpack
import numpy as np

from brickyard.core.blocks import Block, concatenate, pack, segment_dtype, step_dtype, unpack
from brickyard.core.data import Transitions
from brickyard.core.messages import Sample, SampleRequest, Version, Weights
from brickyard.core.settings import Settings
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from brickyard.replay_server.server import ReplayServer

FILE = Path(__file__).with_name("breakout-recording.bin")
SEGMENTS = 128
BREAKOUT = Spaces((84, 84), 4, "uint8", 4)
NO_WEIGHTS = Weights(Version(0, 0), b"")


def unpacked(message: bytes) -> Block:
    return unpack(message, step_dtype(BREAKOUT, compressed=True), segment_dtype(0))


def recorded(settings: Settings) -> tuple[RunSpec, bytes]:
    """Return a spec that fits the recording, and the recording itself as one message from an actor."""
    reference, message = msgpack.unpackb(zlib.decompress(FILE.read_bytes()))
    as_on_atari = replace(settings.network, normalise_observations=False, normalise_rewards=False)
    settings = replace(settings, network=as_on_atari)
    return RunSpec(
        settings, BREAKOUT, np.frombuffer(reference, np.uint8).reshape(84, 84).copy(), 2**40, Transitions(3)
    ), message


def filled_server(spec: RunSpec, message: bytes, steps: int) -> ReplayServer:
    """Return a replay shard that has been sent the message often enough to hold at least `steps` steps."""
    server = ReplayServer(spec, 1, time.perf_counter)
    for _ in range(-(-steps // len(unpacked(message).steps))):
        server.insert(message, None)
    return server


def draw(server: ReplayServer, priorities: list | None = None) -> Sample:
    """Update the given priorities, and draw one request's samples from the shard."""
    sample = server.sample(SampleRequest(priorities or [], NO_WEIGHTS, NO_WEIGHTS.version, NO_WEIGHTS.version))
    assert isinstance(sample, Sample), "the limiter's ratio is too low for this benchmark"
    return sample


def record(run: Path, file: Path) -> None:
    """Write a random choice of the segments in a run's last checkpoint to the file."""
    from brickyard.runs.checkpoints import latest_checkpoint  # needs pydantic, which a bare host lacks

    checkpoint = latest_checkpoint(run / "checkpoints", print)
    if checkpoint is None or checkpoint.spaces != BREAKOUT:
        raise SystemExit(f"{run} is not a Breakout run with a checkpoint")
    spec = RunSpec(Settings(), BREAKOUT, checkpoint.reference(), data=Transitions(3))
    block = concatenate([unpacked(page) for page in checkpoint.replay_pages(spec, 0) if page])
    chosen = block.take(np.random.default_rng(0).permutation(len(block.segments))[:SEGMENTS])
    file.write_bytes(zlib.compress(msgpack.packb([checkpoint.reference().tobytes(), pack(chosen)]), 9))
    print(f"wrote {len(chosen.segments)} segments to {file}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, default=FILE, help="by default, the file that the benchmarks read")
    options = parser.parse_args()
    record(options.run, options.out)


if __name__ == "__main__":
    main()
