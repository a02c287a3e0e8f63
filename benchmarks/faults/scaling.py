"""Scale a learning Breakout run from 2 actors to 5 and back, on the cluster in RAY_ADDRESS."""

import time
from pathlib import Path

import typer

from benchmarks.harness import Driver, brickyard, role
from brickyard.runs.folder import Status


class Pulse:
    """The longest time for which the count of updates stood still."""

    def __init__(self) -> None:
        self.longest = 0.0
        self._updates = -1
        self._moved_at = time.monotonic()

    def feel(self, status: Status) -> None:
        now = time.monotonic()
        self.longest = max(self.longest, now - self._moved_at)
        if status["updates"] != self._updates:
            self._updates, self._moved_at = status["updates"], now


def main(out: Path, hold_seconds: float = 20) -> None:
    with Driver.train(out, "breakout", "--address", "auto") as driver:
        driver.until_learning(actors=2)
        pulse = Pulse()
        for count in (5, 2):
            start, delivered = time.monotonic(), None
            brickyard("scale", count, out)
            while delivered is None or time.monotonic() - start < delivered + hold_seconds:
                pulse.feel(status := driver.until(bool))
                sent = [actor["sent_steps"] for actor in role(status, "actor")]
                if delivered is None and len(sent) == count and all(sent):
                    delivered = time.monotonic() - start
                time.sleep(0.1)
            nodes = sorted(actor["node"] for actor in role(status, "actor"))
            print(f"{count} actors delivering after {delivered:.1f} s, on {nodes}", flush=True)
        print(f"longest time without an update: {pulse.longest:.1f} s; restarts: {driver.stop()['restarts']}")


if __name__ == "__main__":
    typer.run(main)
