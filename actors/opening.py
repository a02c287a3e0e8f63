"""Opening the kind of environments that the `env` settings name: Atari, copies, a batched simulator or games."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gymnasium.vector import VectorEnv

from brickyard.actors.atari import AtariGames
from brickyard.actors.batched import BatchedEnvironments
from brickyard.actors.checked import CheckedEnvironments, open_copies
from brickyard.actors.environments import GymnasiumEnvironments
from brickyard.actors.games import Games
from brickyard.actors.helper_process import EnvironmentsElsewhere
from brickyard.actors.making import atari_rules, is_library_task, make_gymnasium
from brickyard.actors.pettingzoo_turns import is_game
from brickyard.actors.time_step import Environments
from brickyard.core.settings import AtariSettings, EnvSettings
from brickyard.core.spaces import Spaces


def make_environments(
    env: EnvSettings,
    count: int,
    atari: AtariSettings,
    info_keys: Sequence[str] = (),
    alone: bool = False,
    like: Spaces | None = None,
    batch: int | None = None,
) -> Environments:
    """Make `count` copies of an environment, with the observation origin and action scale of the spaces `like`.

    A batched simulator is asked for `batch` copies instead, if that is given. It may have a size of its own.

    `alone` says that a process can hold only one copy or batch. The environment then runs in a helper process if this
    process has one open, or has closed one and cannot make another.
    """
    if rules := atari_rules(env, atari.preprocess):
        return AtariGames(rules, count, atari, len(info_keys))
    arguments = env, count, info_keys, like, batch
    if alone and env.id in open_copies and not is_library_task(env.id):
        if not open_copies[env.id]:
            with suppress(Exception):  # some simulators start only once per process; other errors recur in the helper
                return open_gymnasium(*arguments)
        return EnvironmentsElsewhere(open_gymnasium, *arguments)
    return open_gymnasium(*arguments)


def open_gymnasium(
    env: EnvSettings,
    count: int,
    info_keys: Sequence[str] = (),
    like: Spaces | None = None,
    batch: int | None = None,
    /,
    **kwargs: Any,
) -> CheckedEnvironments:
    """Do `make_environments`' work in this process, for anything but a preprocessed game. `kwargs` add to `env`'s."""
    first = make_gymnasium(env, True, batch or count, **kwargs)
    if is_game(first):
        return Games(first, env, count, info_keys, like, **kwargs)
    if isinstance(first, VectorEnv):
        return BatchedEnvironments(first, env, info_keys, like)
    return GymnasiumEnvironments(first, env, count, info_keys, like, **kwargs)
