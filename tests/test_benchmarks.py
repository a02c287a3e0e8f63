import subprocess
import sys
from pathlib import Path


def test_the_learners_benchmark_runs_on_a_bare_host():
    absent = ["ray", "gymnasium", "ale_py", "pydantic", "typer", "psutil"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); from benchmarks.learner_alone import main; main()"
    )
    options = ["--batch-size=4", "--batches-per-request=2", "--seconds=0.05"]
    output = subprocess.check_output([sys.executable, "-c", script, *options], cwd=Path(__file__).parents[1], text=True)
    assert output.count("samples/s") == 2
    assert "warning" not in output
