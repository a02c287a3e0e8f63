"""Making one Gymnasium environment or one batched simulator, with its wrappers, from the `env` settings."""

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import NormalizeReward, TimeLimit, vector

from brickyard.actors import envpool_tasks
from brickyard.actors.atari import game_rules, is_atari
from brickyard.actors.pettingzoo_turns import is_game
from brickyard.core.errors import BadInput, described, unknown
from brickyard.core.settings import NO_SIMULATOR, EnvSettings
from brickyard.core.stalls import calls_the_environment
from brickyard.core.tensors import on_host
from brickyard.core.user_code import SCRIPT, import_module_of, import_object, script_objects

OLD_INTERFACE = "Gym's old interface"
NEW_INTERFACE = (
    "reset(*, seed, options) must return the pair (observation, info), and step(action) must return "
    "(observation, reward, terminated, truncated, info); Shimmy's GymV21CompatibilityV0 converts an old environment"
)
EXTRAS = {"gymnasium.envs.mujoco": ("mujoco", "'gymnasium[mujoco]'"), "gymnasium.envs.box2d": ("box2d", "Box2D")}


def find_maker(env_id: str) -> EnvSpec | Callable[..., Any]:
    """Return what makes an environment: the spec of a registered id, or else a class or a function.

    For `module:Name` the module is imported first, as it may register the id.
    """
    if env_id in script_objects:
        return import_object(env_id)
    if env_id.startswith(envpool_tasks.PREFIX):
        return envpool_tasks.envpool_maker(env_id)
    module, _, name = env_id.rpartition(":")
    own = vars(import_module_of(env_id)) if module else {}
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    if module == SCRIPT or name in own:
        if not callable(maker := import_object(env_id)):
            raise BadInput(f"{env_id} must be a class or a function that makes an environment, as many are needed")
        return maker
    raise unknown("environment", name, [*gymnasium.registry, *(key for key in own if callable(own[key]))])


def find_spec(env_id: str) -> EnvSpec | None:
    return maker if isinstance(maker := find_maker(env_id), EnvSpec) else None


def is_library_task(env_id: str) -> bool:
    """Return whether an environment is one of Gymnasium's, ale-py's or EnvPool's own.

    Every process knows such an environment, and its copies share no state.
    """
    if spec := find_spec(env_id):
        return str(spec.entry_point).startswith(("gymnasium.", "ale_py."))
    return env_id.startswith(envpool_tasks.PREFIX)


def atari_rules(env: EnvSettings, preprocess: bool) -> dict[str, Any] | None:
    """Return the game's rules if the environment is an Atari game that Brickyard preprocesses, and else None."""
    spec = find_spec(env.id)
    if not (preprocess and spec and is_atari(spec)):
        return None
    if env.batched:
        raise BadInput("a preprocessed Atari game is stepped in batches already; leave env.batched off")
    return game_rules(spec, env)


class Scorer(gymnasium.Wrapper):
    """A wrapper that records the environment's own rewards, before outer wrappers change them for learning."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.rewards: list[SupportsFloat] = []

    def __getattr__(self, name: str) -> Any:
        """Forward other attributes to the environment, since the wrapper above expects to wrap it directly."""
        return getattr(self.__dict__.get("env"), name)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.rewards.append(result[1])
        return result


class BatchScorer(VectorWrapper):
    """A `Scorer` for a batched simulator."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.rewards: list[Any] = []

    __getattr__ = Scorer.__getattr__

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.rewards.append(np.array(on_host(result[1])))  # a wrapper may change them in place
        return result


def layers(env: Any) -> Iterator[Any]:
    """Yield an environment's wrappers, outermost first, and then the environment itself."""
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield env
        env = env.env
    yield env


def find_methods(env: Any, name: str) -> list[Callable[..., Any]]:
    """Return the outermost method of this name, or one that calls it in each copy of a batch; or none."""
    stack = [*layers(env), getattr(env, "unwrapped", env)]  # PettingZoo's wrappers are no layers
    if methods := [method for layer in stack if callable(method := getattr(layer, name, None))]:
        return methods[:1]
    has_copies = isinstance(core := stack[-1], SyncVectorEnv | AsyncVectorEnv)
    return [partial(core.call, name)] if has_copies and core.call("has_wrapper_attr", name)[0] else []


def users_wrapper_has(wrapper: gymnasium.Wrapper | VectorWrapper, method: str) -> bool:
    """Return whether a wrapper's method is neither Gymnasium's nor ours, and so might do anything."""
    return not getattr(getattr(type(wrapper), method), "__module__", "").startswith(("gymnasium.", __name__))


def may_change_actions(wrapper: gymnasium.Wrapper) -> bool:
    return isinstance(wrapper, gymnasium.ActionWrapper) or users_wrapper_has(wrapper, "step")


def for_another_maker(settings: EnvSettings, is_new: bool = False) -> EnvSettings:
    """Given settings whose `id` has just been replaced, drop the `kwargs` that the new class or function cannot take.

    Arguments that a `functools.partial` fixes are dropped too, so that the caller's values apply. So are the
    defaults of a lambda that `is_new` to the run, as in `lambda level=level: Env(level)`.
    """
    if isinstance(maker := find_maker(settings.id), EnvSpec):
        return settings
    parameters = inspect.signature(maker).parameters
    fixed = fixed_arguments(settings.id) if is_new or isinstance(maker, partial) else {}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    kwargs = {
        key: value
        for key, value in settings.kwargs.items()
        if (takes_any or key in parameters or key == "max_episode_steps") and key not in fixed
    }
    return replace(settings, kwargs=kwargs)


def variant_of(settings: EnvSettings, changes: Mapping[str, Any]) -> EnvSettings:
    """Return the environment that an `evaluation.env` describes. Another id drops the arguments that it lacks."""
    if changes.get("id", settings.id) != settings.id:
        kwargs = {} if settings.id == NO_SIMULATOR else settings.kwargs
        settings = for_another_maker(replace(settings, id=changes["id"], kwargs=kwargs), is_new=True)
    return settings.varied(changes)


def fixed_arguments(env_id: str) -> dict[str, Any]:
    """Return the arguments that a maker has built in: those of a `functools.partial`, or a lambda's defaults."""
    if isinstance(maker := find_maker(env_id), partial):
        return dict(zip(inspect.signature(maker.func).parameters, maker.args, strict=False)) | maker.keywords
    if callable(maker) and getattr(maker, "__name__", "") == "<lambda>":
        parameters = inspect.signature(maker).parameters.values()
        return {each.name: each.default for each in parameters if each.default is not each.empty}
    return {}


@calls_the_environment
def make_gymnasium(settings: EnvSettings, scored: bool = False, batch: int = 0, /, **kwargs: Any) -> Any:
    """Make one `Env`, `VectorEnv` or PettingZoo game, with its wrappers. `kwargs` add to the arguments in the settings.

    The settings' arguments are deep-copied, since the environment may change them. With `scored`, a `Scorer` is put
    beneath the wrappers that might change the rewards. A batched simulator is asked for `batch` copies, if it can be.
    """
    maker, making = find_maker(settings.id), settings.id
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            env = _call(settings, kwargs, batch)
        scorer: Any = BatchScorer if (batched := isinstance(env, VectorEnv)) else Scorer
        scaling = [layer for layer in layers(env) if isinstance(layer, NormalizeReward | vector.NormalizeReward)]
        if scored and scaling:
            scaling[-1].env = scorer(scaling[-1].env)
        elif scored and settings.wrappers and not is_game(env):
            env = scorer(env)
        for making, arguments in copy.deepcopy(settings.wrapper_calls):
            making = making.replace("gymnasium.wrappers:", "gymnasium.wrappers.vector:") if batched else making
            env = import_object(making)(env, **arguments)
    except BadInput:
        raise
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, LookupError, AssertionError, OSError) as error:
        extra = EXTRAS.get(".".join(str(getattr(maker, "entry_point", "")).split(".")[:3]))
        if extra and isinstance(error, ImportError | gymnasium.error.DependencyNotInstalled):
            raise BadInput(f"{making} needs the `{extra[0]}` extra: pip install {extra[1]}") from error
        raise BadInput(f"cannot make {making}: {described(error)}") from error
    return env


def _maker_and_arguments(settings: EnvSettings) -> tuple[EnvSpec | Callable[..., Any], dict[str, Any]]:
    """Return what makes the environment, and its arguments. An id's batched form is a function like any other."""
    maker = find_maker(settings.id)
    if not isinstance(maker, EnvSpec) or (maker.entry_point and not settings.batched):
        return maker, settings.kwargs
    if not (batched := maker.vector_entry_point):
        raise BadInput(f"{settings.id} has no batched form (a vector_entry_point); leave env.batched off")
    limit = {"max_episode_steps": maker.max_episode_steps} if maker.max_episode_steps else {}
    return load_env_creator(batched) if isinstance(batched, str) else batched, limit | maker.kwargs | settings.kwargs


def time_limit_to_add(settings: EnvSettings) -> int | None:
    """Return `max_episode_steps` if the class or function does not take that itself."""
    maker, kwargs = _maker_and_arguments(settings)
    takes_it = isinstance(maker, EnvSpec) or "max_episode_steps" in inspect.signature(maker).parameters
    return None if takes_it else kwargs.get("max_episode_steps")


def takes_a_size(settings: EnvSettings) -> bool:
    """Return whether `num_envs` is ours to give, should the environment be a batched simulator."""
    maker, kwargs = _maker_and_arguments(settings)
    if (
        isinstance(maker, EnvSpec)
        or "num_envs" in kwargs
        or (isinstance(maker, partial) and "num_envs" in maker.keywords)
    ):
        return False
    is_single = isinstance(maker, type) and not issubclass(maker, VectorEnv)
    return bool(find_spec(settings.id)) or (not is_single and "num_envs" in inspect.signature(maker).parameters)


def _call(settings: EnvSettings, more: dict[str, Any], batch: int) -> Any:
    name, (maker, kwargs) = settings.id, _maker_and_arguments(settings)
    kwargs = copy.deepcopy(kwargs) | more
    if isinstance(maker, EnvSpec):
        return gymnasium.make(maker, **{"disable_env_checker": True} | kwargs)
    takes_limit = "max_episode_steps" in inspect.signature(maker).parameters
    limit = None if takes_limit else kwargs.pop("max_episode_steps", None)
    if batch and takes_a_size(settings) and "num_envs" not in kwargs:
        if isinstance(env := maker(num_envs=batch, **kwargs), VectorEnv):
            return env
        if isinstance(env, gymnasium.Env):  # that argument meant something else
            env.close()
    env = maker(**kwargs)
    if isinstance(env, VectorEnv) or is_game(env):
        return env
    if isinstance(env, gymnasium.Env):
        if settings.batched:
            raise BadInput(f"env.batched is on, but {name} makes a single environment and no VectorEnv")
        return TimeLimit(env, limit) if limit else env
    if any(kind.__module__.startswith("gym.") for kind in type(env).__mro__):
        raise BadInput(f"{name} has {OLD_INTERFACE}: it must be a gymnasium.Env, where {NEW_INTERFACE}")
    raise BadInput(
        f"{name} must make a gymnasium.Env, a gymnasium.vector.VectorEnv or a PettingZoo environment, "
        f"and gave a {type(env).__name__}"
    )
