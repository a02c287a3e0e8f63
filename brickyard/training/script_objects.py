"""Naming the classes and functions that a user's script defines, and sharing them with a run's other processes."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import load_env_creator

from brickyard.actors.making import find_spec, is_library_task
from brickyard.core.errors import BadInput
from brickyard.core.settings import Settings
from brickyard.core.user_code import SCRIPT, import_object, script_objects

MAX_PICKLE_BYTES = 100_000_000


@contextmanager
def named(env: str | Callable[..., gymnasium.Env] | None) -> Iterator[str | None]:
    """Yield the `env.id` for an environment that is given as a class or a function. An id or None passes through.

    One that cannot be imported is registered as a script object. Its id ends in a hash, which tells apart closures that
    have the same name.
    """
    if env is None or isinstance(env, str):
        yield env
        return
    if not callable(env):
        raise BadInput(
            f"env takes an id, or a class or a function that makes an environment, not a {type(env).__name__}"
        )
    module, name = getattr(env, "__module__", SCRIPT), getattr(env, "__qualname__", type(env).__name__)
    if module != SCRIPT and getattr(sys.modules.get(module), name, None) is env and name not in gymnasium.registry:
        yield f"{module}:{name}"
        return
    mark = hashlib.sha256(_pickle(env) or str(id(env)).encode()).hexdigest()[:8]
    with _keeping({(env_id := f"{SCRIPT}:{name}#{mark}"): env}):
        yield env_id


@contextmanager
def sharing_script_objects(settings: Settings) -> Iterator[list[str]]:
    """Within this block, register the script's objects that the settings name, so that other processes can get them.

    Yields the names of those that cannot be pickled, which no other process will know.
    """
    env = settings.env
    names = [env.id, settings.algorithm.name, settings.network.torso, *(name for name, _ in env.wrapper_calls)]
    spec = find_spec(env.id)
    objects = {name: import_object(name) for name in names[bool(spec) :] if name.startswith(f"{SCRIPT}:")}
    if spec and env.id.rpartition(":")[0] in ("", SCRIPT) and not is_library_task(env.id):
        entries = {name: getattr(spec, name) for name in ("entry_point", "vector_entry_point")}
        loaded: Any = {name: load_env_creator(entry) for name, entry in entries.items() if isinstance(entry, str)}
        objects[env.id] = replace(spec, **loaded)
    with _keeping(objects):
        yield [name for name in objects if name not in script_objects.pickles]


@contextmanager
def _keeping(objects: dict[str, Any]) -> Iterator[None]:
    """Register these objects and their pickles for the duration of the block.

    An object whose name ends in a hash, such as a closure, stays registered afterwards as it was pickled, for a later
    evaluation or resume. The others can be found again by their own names.
    """
    new = {name: each for name, each in objects.items() if name not in script_objects.live}
    script_objects.live |= new
    script_objects.pickles |= {name: pickled for name, each in new.items() if (pickled := _pickle(each))}
    try:
        yield
    finally:
        for name in new:
            if "#" not in name:
                script_objects.pickles.pop(name, None)
            if "#" not in name or name in script_objects.pickles:
                del script_objects.live[name]


def _pickle(value: Any) -> bytes | None:
    """Return the pickled value, or None if it cannot be pickled or is larger than `MAX_PICKLE_BYTES`."""
    with suppress(Exception):  # a lock, a socket, or whatever a user's __reduce__ raises
        return pickled if len(pickled := cloudpickle.dumps(value)) <= MAX_PICKLE_BYTES else None
    return None
