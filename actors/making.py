"""Making one Gymnasium environment, with its wrappers, from the `env` settings."""

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import NormalizeReward, TimeLimit

from brickyard.actors.atari import game_rules, is_atari
from brickyard.core.errors import BadInput, described, unknown
from brickyard.core.settings import EnvSettings
from brickyard.core.stalls import calls_the_environment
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


def comes_with_gymnasium(env_id: str) -> bool:
    """Return whether an environment is one of Gymnasium's or ale-py's own.

    Every process knows such an environment, and its copies share no state.
    """
    return bool(spec := find_spec(env_id)) and str(spec.entry_point).startswith(("gymnasium.", "ale_py."))  # type: ignore[union-attr]


def atari_rules(env: EnvSettings, preprocess: bool) -> dict[str, Any] | None:
    """Return the game's rules if the environment is an Atari game that Brickyard preprocesses, and else None."""
    spec = find_spec(env.id)
    return game_rules(spec, env) if preprocess and spec and is_atari(spec) else None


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


def layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """Yield an environment's wrappers, outermost first, and then the environment itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def users_wrapper_has(wrapper: gymnasium.Wrapper, method: str) -> bool:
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


def fixed_arguments(env_id: str) -> dict[str, Any]:
    """Return the arguments that a maker has built in: those of a `functools.partial`, or a lambda's defaults."""
    if isinstance(maker := find_maker(env_id), partial):
        return dict(zip(inspect.signature(maker.func).parameters, maker.args, strict=False)) | maker.keywords
    if callable(maker) and getattr(maker, "__name__", "") == "<lambda>":
        parameters = inspect.signature(maker).parameters.values()
        return {each.name: each.default for each in parameters if each.default is not each.empty}
    return {}


@calls_the_environment
def make_gymnasium(settings: EnvSettings, scored: bool = False, /, **kwargs: Any) -> gymnasium.Env:
    """Make one copy of the environment with its wrappers. `kwargs` add to the arguments in the settings.

    The settings' arguments are deep-copied, since the environment may change them. With `scored`, a `Scorer` is put
    beneath the wrappers that might change the rewards.
    """
    maker, making = find_maker(settings.id), settings.id
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            env = _call(maker, copy.deepcopy(settings.kwargs) | kwargs, settings.id)
        if scored and (scaling := [layer for layer in layers(env) if isinstance(layer, NormalizeReward)]):
            scaling[-1].env = Scorer(scaling[-1].env)
        elif scored and settings.wrappers:
            env = Scorer(env)
        for making, arguments in copy.deepcopy(settings.wrapper_calls):
            env = import_object(making)(env, **arguments)
    except BadInput:
        raise
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, LookupError, AssertionError, OSError) as error:
        extra = EXTRAS.get(".".join(str(getattr(maker, "entry_point", "")).split(".")[:3]))
        if extra and isinstance(error, ImportError | gymnasium.error.DependencyNotInstalled):
            raise BadInput(f"{making} needs the `{extra[0]}` extra: pip install {extra[1]}") from error
        raise BadInput(f"cannot make {making}: {described(error)}") from error
    return env


def _call(maker: EnvSpec | Callable[..., Any], kwargs: dict[str, Any], name: str) -> gymnasium.Env:
    if isinstance(maker, EnvSpec):
        return gymnasium.make(maker, **{"disable_env_checker": True} | kwargs)
    limit = (
        None if "max_episode_steps" in inspect.signature(maker).parameters else kwargs.pop("max_episode_steps", None)
    )
    env = maker(**kwargs)
    if isinstance(env, gymnasium.Env):
        return TimeLimit(env, limit) if limit else env
    if any(kind.__module__.startswith("gym.") for kind in type(env).__mro__):
        raise BadInput(f"{name} has {OLD_INTERFACE}: it must be a gymnasium.Env, where {NEW_INTERFACE}")
    raise BadInput(f"{name} must make one gymnasium.Env, and gave a {type(env).__name__}")
