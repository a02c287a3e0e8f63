import subprocess
import sys


def test_tensorboards_own_command_starts_and_reads_a_run(train):
    """The command imports more than we do, and older releases of it fail with a current setuptools."""
    command = [sys.executable, "-m", "tensorboard.main", "--inspect", "--logdir", train("--steps", 300)]
    assert "totals/updates" in subprocess.check_output(command, text=True)
