"""EnvPool's tasks, which `envpool:ID` names."""

import importlib.util
import warnings
from collections.abc import Callable
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from brickyard.core.errors import BadInput, unknown

PREFIX = "envpool:"


def envpool_maker(env_id: str) -> Callable[..., VectorEnv]:
    if not importlib.util.find_spec("envpool"):
        raise BadInput(f"{env_id} needs the `envpool` extra: pip install envpool")
    import envpool

    if (task := env_id.removeprefix(PREFIX)) not in envpool.list_all_envs():
        raise unknown("task of EnvPool", task, envpool.list_all_envs())

    def make(num_envs: int, max_episode_steps: int | None = None, **kwargs: Any) -> VectorEnv:
        # More actors take more cores. Threads of EnvPool's own would take the learner's.
        options = {"num_envs": num_envs, "num_threads": 1} | kwargs
        options |= {"max_episode_steps": max_episode_steps} if max_episode_steps else {}
        if options.get("batch_size") not in (None, 0, num_envs) or options.get("max_num_players", 1) != 1:
            raise BadInput(f"{env_id} must step all its copies together, with one player each; leave batch_size unset")
        return Reseeded(lambda seed: envpool.make_gymnasium(task, **options | {"seed": seed}))

    return make


class Reseeded(VectorEnv):
    """A pool that is made anew for a seeded reset, since EnvPool takes a seed only then."""

    def __init__(self, make: Callable[[int], Any]) -> None:
        self._make = make
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of float64 bounds
            self._pool = make(0)
            self.single_observation_space = self._pool.single_observation_space
            self.single_action_space = self._pool.single_action_space
        self.num_envs, self.render_mode = self._pool.num_envs, self._pool.render_mode
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = self._pool.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._pool.close()
            self._pool = self._make(seed % 2**30)
        return self._pool.reset()

    def step(self, actions: Any) -> Any:
        return self._pool.step(actions)

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **_: Any) -> None:
        self._pool.close()
