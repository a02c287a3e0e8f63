"""Finding the user's own code, which settings name as `module:object`."""

import importlib
import inspect
import pickle
import sys
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from brickyard.core.errors import BadInput, described, unknown

OUR_ROOT = Path(__file__).resolve().parents[2]
SCRIPT = "__main__"


class ScriptObjects:
    """A registry of the objects that a script or notebook defines or registers, by their names in the settings.

    Other processes cannot import such objects, so each is pickled when a run begins. The pickles are sent to the run's
    other processes, and are never written to the run's files.
    """

    def __init__(self) -> None:
        self.live: dict[str, Any] = {}  # the original objects, while their run trains in this process
        self.pickles: dict[str, bytes] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.live or name in self.pickles

    def __getitem__(self, name: str) -> Any:
        return self.live[name] if name in self.live else pickle.loads(self.pickles[name])

    def pickled(self) -> dict[str, bytes]:
        """Return the pickles of the objects whose runs are training now."""
        return {name: self.pickles[name] for name in self.live if name in self.pickles}

    def adopt(self, pickles: dict[str, bytes]) -> None:
        """Register the objects that another process pickled."""
        self.pickles |= pickles
        self.live |= {name: pickle.loads(each) for name, each in pickles.items()}


script_objects = ScriptObjects()


def our_fingerprint() -> int:
    """Return a checksum of this package's source files, as they are on disk now."""
    package, crc = Path(__file__).parents[1], 0
    for path in sorted([*package.glob("*/*.py"), *package.glob("*/*/*.py")]):
        crc = zlib.crc32(path.read_bytes(), crc)
    return crc


def use_modules_in(folder: Path) -> None:
    """Make the folder's modules importable. It goes last on `sys.path`, so that none hides an installed package.

    The root of a Brickyard clone is taken off the path, because its `actors` and `learner` folders must be imported
    only as parts of `brickyard`.
    """
    gone = {folder, OUR_ROOT} if (OUR_ROOT / "launch.py").is_file() else {folder}
    sys.path[:] = [*(entry for entry in sys.path if entry and Path(entry).resolve() not in gone), str(folder)]


def modules_in(names: Iterable[str]) -> list[str]:
    """Return the distinct modules that these `module:object` names refer to. Names without a module are skipped."""
    return sorted({name.rpartition(":")[0] for name in names} - {""})


def code_folder_for(modules: Iterable[str], recorded: str) -> Path:
    """Return the folder from which to import a saved run's user modules.

    That is the current folder if it holds one of the modules, or if the folder that the run `recorded` no longer
    exists. Otherwise it is the recorded folder.
    """
    tops = [module.partition(".")[0] for module in modules]
    here = any(Path(f"{top}.py").is_file() or Path(top).is_dir() for top in tops)
    return Path.cwd() if here or not Path(recorded).is_dir() else Path(recorded)


def given_what_it_takes(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that calls a user's rule with an observation, and with those keywords that it has."""
    names = list(inspect.signature(rule).parameters)[1:]
    return lambda observation, **known: rule(observation, **{name: known[name] for name in names if name in known})


def import_module_of(name: str) -> ModuleType:
    module = name.rpartition(":")[0]
    try:
        return importlib.import_module(module)
    except Exception as error:
        raise BadInput(f"cannot import {module!r} for {name!r}: {described(error)}") from error


def import_object(name: str) -> Any:
    """Return the object that `module:object` names, from the registered script objects or else by importing it."""
    if name in script_objects:
        return script_objects[name]
    module, attribute = import_module_of(name), name.rpartition(":")[2].partition("#")[0]
    if name.startswith(f"{SCRIPT}:") and not hasattr(module, attribute):
        raise BadInput(
            f"{name} was defined in a script, and is unknown here: use brickyard.evaluate or brickyard.resume in a "
            "script that defines it, with env= for an environment"
        )
    if not hasattr(module, attribute):
        raise unknown(f"name in {module.__name__}:", attribute, dir(module))
    return getattr(module, attribute)
