"""Checks that every panel of the Grafana dashboard gets data from a live run.

It starts a real Prometheus with the config in `deploy/`, and sends it each panel's query.
"""

import json
import os
import subprocess
import tempfile
import time
import urllib.parse
import urllib.request
from contextlib import suppress
from pathlib import Path

import typer

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
LISTEN = "127.0.0.1:19090"


def count_series(query: str) -> int:
    """Return how many time series Prometheus has for the query, or 0 if it does not answer."""
    url = f"http://{LISTEN}/api/v1/query?{urllib.parse.urlencode({'query': query.replace('$run', '.*')})}"
    with suppress(OSError), urllib.request.urlopen(url, timeout=10) as reply:  # it may not be listening yet
        return len(json.load(reply)["data"]["result"])
    return 0


def main(ray_folder: Path = Path("/tmp/ray"), seconds: float = 120) -> None:
    """Exit with 1 unless every query gives data in time.

    `--ray-folder` is the head's Ray folder, or one of the `session_*` folders in it.
    """
    panels = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "prometheus.yml")
        config.write_text((DEPLOY / "prometheus.yml").read_text().replace("/tmp/ray", str(ray_folder)))
        Path(scratch, "auth_token").symlink_to(os.environ.get("RAY_AUTH_TOKEN_PATH", Path.home() / ".ray/auth_token"))
        options = [f"--config.file={config}", f"--storage.tsdb.path={scratch}/data", f"--web.listen-address={LISTEN}"]
        with subprocess.Popen(["prometheus", *options, "--log.level=warn"]) as prometheus:
            try:
                deadline = time.monotonic() + seconds
                while not all(counts := list(map(count_series, queries))) and time.monotonic() < deadline:
                    time.sleep(2)
            finally:
                prometheus.terminate()
    for query, count in zip(queries, counts, strict=True):
        print(f"{count} series: {query}")
    raise SystemExit(0 if all(counts) else 1)


if __name__ == "__main__":
    typer.run(main)
