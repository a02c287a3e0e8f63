"""Running one of our own commands in another process."""

import os
import subprocess
import sys
from pathlib import Path
from typing import IO

from brickyard.core.user_code import OUR_ROOT


def start_command(arguments: list[object], cwd: Path, out: IO, err: IO) -> subprocess.Popen:
    """It imports what this process does, and gets no signal that is meant for this process's group."""
    path = os.pathsep.join([*(str(Path(entry).absolute()) for entry in sys.path), str(OUR_ROOT)])
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "brickyard", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": path},
        stdin=subprocess.DEVNULL,
        stdout=out,
        stderr=err,
        process_group=0,
    )


def last_words(output: bytes) -> str:
    """Why a command failed, from what it printed."""
    return output.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("error: ")
