"""Finding the user's own modules, which `module:Id` names."""

import sys
from pathlib import Path

OUR_ROOT = Path(__file__).resolve().parents[2]


def use_modules_in(folder: Path) -> None:
    """Put the folder last on the path, wherever it was, so that a `learner.py` in it cannot hide our package."""
    if folder != OUR_ROOT or str(folder) not in sys.path:
        sys.path[:] = [*(entry for entry in sys.path if entry and Path(entry).resolve() != folder), str(folder)]


def code_folder_for(env_id: str, recorded: str) -> Path:
    """The current folder if the environment's module is there or the run's own is gone; else the run's own."""
    module = env_id.rpartition(":")[0].partition(".")[0]
    here = module and (Path(f"{module}.py").is_file() or Path(module).is_dir())
    return Path.cwd() if here or not Path(recorded).is_dir() else Path(recorded)
