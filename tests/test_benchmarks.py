import re
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_learners_benchmark_runs_on_a_bare_host():
    absent = ["ray", "gymnasium", "ale_py", "pydantic", "typer", "psutil"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); from benchmarks.speed.learner_alone import main; main()"
    options = ["--batch-size=4", "--batches-per-request=2", "--seconds=0.05"]
    output = subprocess.check_output([sys.executable, "-c", script, *options], cwd=Path(__file__).parents[1], text=True)
    assert output.count("samples/s") == 2
    assert "warning" not in output


@pytest.mark.ray
@pytest.mark.slow
def test_light_actors_play_under_the_real_supervisor():
    command = [sys.executable, "-m", "benchmarks.speed.fleet", "--actors", "2", "--seconds", "3"]
    output = subprocess.check_output(command, text=True, timeout=200)
    assert re.search(r"^2 actors: [1-9]\d* steps/s, 0 restarts", output, re.MULTILINE), output
