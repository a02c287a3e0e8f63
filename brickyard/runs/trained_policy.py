"""Loading a trained policy and acting with it. Modules that its file names are imported only if the file is trusted."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

from brickyard.algorithms.registry import build_algorithm
from brickyard.core.errors import BadInput, unknown
from brickyard.core.settings import NO_SIMULATOR, EnvSettings
from brickyard.core.spaces import Rows, Spaces
from brickyard.core.spec import RunSpec
from brickyard.core.tensors import on_host
from brickyard.core.user_code import code_folder_for, use_modules_in
from brickyard.networks.heads import channels_last
from brickyard.networks.masking import legal_outputs, without_mask
from brickyard.networks.one_agent import as_if_alone
from brickyard.networks.policies import EpsilonGreedy, Exploration, Policy, StochasticPolicy
from brickyard.runs.config import with_algorithm_defaults
from brickyard.runs.folder import RunFolder
from brickyard.runs.policy_file import PolicyCard, read_policy, write_policy

if TYPE_CHECKING:
    import gymnasium


class TrainedPolicy:
    """A trained policy that takes observations and gives actions in the environment's own form.

    `brickyard.load_policy` returns one. `act`, `act_batch`, `q_values`, `reset`, `expects` and `make_env` are public.
    For a game with several policies, or one with a memory, the first three need the name of the `agent` that acts.
    """

    def __init__(self, card: PolicyCard, tensors: Mapping[str, torch.Tensor]) -> None:
        self.card = card
        settings, spaces = with_algorithm_defaults(card.settings), card.spaces
        spec = RunSpec(settings, spaces, np.broadcast_to(np.zeros((), spaces.dtype), spaces.frame_shape))
        # The meta device allocates nothing, so a false card cannot exhaust the memory. A user's code is built on the
        # CPU, because it may hold tensors that are not in its `state_dict`.
        with nullcontext() if settings.learning_modules else torch.device("meta"):
            self.policy = build_algorithm(spec).eval().make_policy()
        self.network = self.policy.network
        wanted = self.network.state_dict()
        given = {name: tensor.to(wanted[name].dtype) for name, tensor in tensors.items()}
        self.network.load_state_dict(given, assign=not settings.learning_modules)
        if not settings.learning_modules:
            channels_last(self.network)
        self._random = np.random.default_rng()
        self.allow_environment: Callable[[], None] = lambda: None  # raises if its modules are not trusted
        self.knows_its_wrappers = not (card.env.wrappers or card.spaces.wrappers)
        self._agents: dict[str, TrainedPolicy] = {}
        self.reset()

    def __repr__(self) -> str:
        return f"<policy trained for {self.card.steps:,} steps, which expects {self._expected}>"

    @property
    def expects(self) -> str:
        """A description of the observations that `act` takes. Reading it turns off the warning about wrappers."""
        self.knows_its_wrappers = True
        return self._expected

    @property
    def _expected(self) -> str:
        env, spaces = self.card.env, self.card.spaces
        wrappers = list(dict.fromkeys([*spaces.wrappers, *(name.rpartition(":")[2] for name, _ in env.wrapper_calls)]))
        wrappers += ["AtariPreprocessing", "FrameStackObservation"] * (spaces.stack > 1)
        words = f"observations of {env.id}" + f" as they come out of {', then '.join(wrappers)}" * bool(wrappers)
        return words + ", each with its action mask" * bool(spaces.masks and spaces.masks.source != "key")

    def make_env(self, **kwargs: Any) -> "gymnasium.Env":
        """Make the environment that the policy was trained on, with its wrappers. `kwargs` add to `env.kwargs`."""
        from brickyard.actors.single import make_single  # acting needs no Gymnasium

        self.allow_environment()
        self.knows_its_wrappers = True
        return make_single(self.card.env, self.card.atari, kwargs)

    def reset(self, ended: Any = None) -> None:
        """Clear a recurrent policy's memory. Call this at the start of each episode.

        With `act_batch`, `ended` has a boolean for each row, and only the rows where it is true are cleared.
        """
        for own in self._agents.values():
            own.reset(ended)
        if ended is None:
            self._states = np.zeros((0, self.policy.state_size), np.float32)
        else:
            flags = np.ravel(ended).astype(bool)
            self._states = np.where(flags[:, None], np.float32(0), self._states_of(len(flags)))

    def seed(self, seed: int) -> None:
        """Make the random actions and the draws that follow repeatable."""
        self._random.bit_generator.state = np.random.default_rng(seed).bit_generator.state

    def of_agent(self, agent: Any) -> "TrainedPolicy":
        """Return one agent's policy in a game, which acts as if that agent were alone, and has a memory of its own."""
        if not (agents := self.card.spaces.agents):
            if agent is not None:
                raise BadInput(f"this policy is for {self.card.env.id}, which has no agents to choose among")
            return self
        if agent is None and (len(agents.policies) > 1 or self.policy.state_size):
            raise BadInput(f"say which agent acts: one of {', '.join(agents.names)}")
        if (name := agents.names[0] if agent is None else str(agent)) not in agents.names:
            raise unknown("agent", name, agents.names)
        if name not in self._agents:
            index, own = agents.policy_of[agents.names.index(name)], copy.copy(self)
            own.card, own.policy = replace(self.card, spaces=agents.spaces[index]), as_if_alone(self.policy, index)
            own._agents, own.knows_its_wrappers = {}, True
            own.reset()
            self._agents[name] = own
        return self._agents[name]

    def q_values(self, observation: Any, *, mask: Any = None, agent: Any = None) -> np.ndarray:
        """Return each action's Q-value, in the order of the action space. A memory is used but not advanced."""
        if (own := self.of_agent(agent)) is not self:
            return own.q_values(observation, mask=mask)
        if self.card.outputs != "q_values":
            raise BadInput(f"this policy's network gives {self.card.outputs}, so it has no Q-values")
        policy = self._policy_for(mask)
        return policy.advance(self._frames(policy.spaces, observation, mask)[None], self._states_of(1))[0][0]

    def act(
        self, observation: Any, epsilon: float = 0.0, *, sample: bool = False, mask: Any = None, agent: Any = None
    ) -> Any:
        """Return the best action for an observation, or with probability `epsilon` a random one.

        With `sample`, a stochastic policy samples its action. `mask` says which actions are legal.
        """
        if (own := self.of_agent(agent)) is not self:
            return own.act(observation, epsilon, sample=sample, mask=mask)
        policy = self._policy_for(mask)
        action = self._act(policy, self._frames(policy.spaces, observation, mask)[None], epsilon, sample)[0]
        return policy.spaces.nest(action[...]) if policy.spaces.bounds or policy.spaces.choices else int(action)

    def act_batch(
        self,
        observations: Iterable[Any],
        epsilon: float = 0.0,
        *,
        sample: bool = False,
        masks: Any = None,
        agent: Any = None,
    ) -> Any:
        """Return an array with the action for each observation, as `act` would choose it, from one forward pass.

        `Dict` or `Tuple` observations may also come as a dict or a tuple of batches, as from a vector environment.
        `Dict` or `Tuple` actions are returned in that form.
        """
        if (own := self.of_agent(agent)) is not self:
            return own.act_batch(observations, epsilon, sample=sample, masks=masks)
        paths = [part.path for part in self.card.spaces.parts]
        observations, masks = (each if isinstance(each, list) else on_host(each) for each in (observations, masks))
        arrays = _stacked(observations, paths) if isinstance(observations, list) else observations
        if (count := _rows_of_arrays(arrays, paths)) and (masks is None or _rows_of_arrays(masks, []) == count):
            policy = self._policy_for(masks)
            frames = self._frames(policy.spaces, arrays, masks, (count,))
            return policy.spaces.nest(self._act(policy, frames, epsilon, sample))
        rows = _rows(observations, paths)
        masks = [None] * len(rows) if masks is None else list(masks)
        if len(masks) != len(rows):
            raise BadInput(f"there are {len(rows)} observations and {len(masks)} masks")
        if not rows:
            return np.array([])
        policy = self._policy_for(next((mask for mask in masks if mask is not None), None))
        frames = np.stack([self._frames(policy.spaces, *each) for each in zip(rows, masks, strict=True)])
        return policy.spaces.nest(self._act(policy, frames, epsilon, sample))

    def save(self, path: Path) -> None:
        write_policy(path, self.card, self.network.state_dict())

    def _policy_for(self, mask: Any) -> Policy:
        """Return the policy to act with. If one trained without masks is given a mask, return a copy that obeys it."""
        if mask is None or self.card.spaces.masks:
            return self.policy
        if self.card.spaces.bounds or type(self.policy) not in (EpsilonGreedy, StochasticPolicy):
            raise BadInput("this policy was trained with no action masks, and cannot take one")
        twin, spaces = copy.copy(self.policy), self.card.spaces.masked("info")

        def forward(observations: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            penalties = legal_outputs(torch.zeros(len(observations), spaces.outputs), observations, spaces)
            outputs, state = self.policy.forward(without_mask(observations, spaces), state)
            return outputs.where(penalties == 0, penalties), state

        vars(twin).update(spaces=spaces, forward=forward)
        return twin

    def _act(self, policy: Policy, frames: np.ndarray, epsilon: float, sample: bool) -> np.ndarray:
        states = self._states_of(len(frames))
        step = policy.step(frames, states, Exploration(epsilon, sample, self._random))
        self._states = states if step.state is None else step.state
        return self.card.spaces.legal(step.actions)

    def _states_of(self, episodes: int) -> np.ndarray:
        if not self._states.size:
            return np.zeros((episodes, self.policy.state_size), np.float32)
        if len(self._states) != episodes:
            raise BadInput(f"this policy remembers {len(self._states)} episodes; reset() it for {episodes}")
        return self._states

    def _frames(self, spaces: Spaces, observation: Any, mask: Any, rows: Rows = ()) -> np.ndarray:
        """Check an observation and its mask, or a batch of so many `rows`, and return them in the networks' form."""
        plain = self.card.spaces.unmasked
        if not self.knows_its_wrappers:
            warnings.warn(f"this policy expects {self.expects}; policy.make_env() builds that", stacklevel=3)
        try:
            frame = plain.as_array(observation, rows)
        except (LookupError, TypeError, ValueError) as error:
            raise BadInput(f"this is not an observation of {self.card.env.id}: {error!r}") from error
        if (shape := frame.shape[len(rows) :]) != plain.observation_shape:
            raise BadInput(
                f"expected an observation shaped {plain.observation_shape}, got {shape}: "
                f"this policy expects {self._expected}"
            )
        if not spaces.masks:
            return frame
        if mask is None and spaces.masks.source == "key":
            mask = observation["action_mask"]
        elif mask is None:
            warnings.warn("this policy was trained with action masks: with none, it may choose illegally", stacklevel=3)
            mask = np.ones((*rows, spaces.options), bool)
        try:
            if not (mask := spaces.as_mask(mask, rows)).any(-1).all():
                raise ValueError("the action mask allows nothing")
        except (TypeError, ValueError) as error:
            raise BadInput(str(error)) from error
        return np.concatenate([frame.reshape(*rows, -1), mask], -1)


def _stacked(observations: list[Any], paths: list[tuple[str | int, ...]]) -> Any:
    """Return a list of observations as arrays, nested as one is. Return None if they are not all alike."""
    nest: dict[Any, Any] = {}
    try:
        for *outer, last in (("all", *path) for path in paths or [()]):
            parts = observations
            for key in [*outer, last][1:]:
                parts = [part[key] for part in parts]
            reduce(lambda inner, key: inner.setdefault(key, {}), outer, nest)[last] = np.array(parts)
    except (LookupError, TypeError, ValueError, RuntimeError):
        return None
    return _with_tuples(nest["all"], observations[0] if observations else None)


def _with_tuples(nest: Any, like: Any) -> Any:
    """Return nested dicts with tuples wherever the observation that they are `like` has them."""
    if not isinstance(nest, dict):
        return nest
    inner = {key: _with_tuples(part, like[key]) for key, part in nest.items()}
    return inner if isinstance(like, Mapping) else tuple(inner.values())


def _rows_of_arrays(batch: Any, paths: list[tuple[str | int, ...]]) -> int:
    """Return the size of a batch that is an array of numbers, or has one at each of the `paths`; and else 0."""
    if not isinstance(batch, tuple | Mapping if any(paths) else np.ndarray):
        return 0
    try:
        parts = [reduce(getitem, path, cast(Any, batch)) for path in paths or [()]]
    except (LookupError, TypeError):
        return 0
    sizes = {
        len(part) if isinstance(part, np.ndarray) and part.ndim and part.dtype.kind in "biuf" else 0 for part in parts
    }
    is_whole = not isinstance(batch, tuple) or len(batch) == len({path[0] for path in paths})
    return sizes.pop() if len(sizes) == 1 and is_whole else 0


def _rows(batch: Any, paths: list[tuple[str | int, ...]]) -> list[Any]:
    """Split a batch into a list of observations. `paths` lead to the parts of one observation.

    The batch may be a dict or a tuple with a batch for each part, as a vector environment gives it.
    """
    keys = list(dict.fromkeys(path[0] for path in paths if path))
    if not keys or not isinstance(batch, tuple if isinstance(keys[0], int) else Mapping):
        return list(batch)
    try:
        if isinstance(batch, tuple) and len(batch) != len(keys):
            raise ValueError(f"there are {len(keys)} parts, not {len(batch)}")
        columns = [_rows(batch[key], [path[1:] for path in paths if path[0] == key]) for key in keys]  # type: ignore[index]
        return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
    except (LookupError, TypeError, ValueError) as error:
        raise BadInput(f"give a list of observations, or a batch of equal length for each part: {error!r}") from error


def _allow(path: Path, modules: list[str], trust: bool, consent: str) -> None:
    """Raise `BadInput` unless the modules that a policy names may be imported.

    A run's folder is trusted like a script, and its code folder is put on the import path. A bare file needs `trust`.
    """
    if modules and RunFolder(path).holds_a_run:
        use_modules_in(code_folder_for(modules, RunFolder(path).record().code_folder))
    elif modules and not trust:
        raise BadInput(f"{path} would import the Python module {modules[0]!r}; {consent} if you trust it")


def open_policy(path: Path, trust: bool, consent: str = "pass trust=True", env_id: str | None = None) -> TrainedPolicy:
    """Load the policy from a run's folder or a policy file, importing the modules of its network and algorithm.

    Whether the environment's modules may be imported is checked later, by the policy's `allow_environment`. `env_id`
    replaces the environment's id, and needs no trust, as the user chose it. Stored arguments that do not suit it are
    dropped. `consent` says in an error how to give trust.
    """
    card, tensors = read_policy(path)
    stored_id = card.env.id
    try:
        learning_modules = card.settings.learning_modules
        if env_id:
            variant = {key: value for key, value in card.evaluation.env.items() if key != "id"}
            env = EnvSettings("") if stored_id == NO_SIMULATOR else replace(card.env, id="")
            card = replace(card, env=env, evaluation=replace(card.evaluation, env=variant))
        env_modules = card.env.modules + card.evaluation.modules
        card = replace(card, env=replace(card.env, id=env_id or stored_id))
    except (TypeError, ValueError, AttributeError) as error:
        raise BadInput(f"{path} is damaged: its description cannot be read ({error!r})") from error
    _allow(path, learning_modules, trust, consent)
    try:
        policy = TrainedPolicy(card, tensors)
    except BadInput:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise BadInput(f"{path} is damaged: its description does not fit its weights ({error!r})") from error
    if env_id:
        from brickyard.actors.making import for_another_maker  # acting needs no Gymnasium

        env, evaluation = policy.card.env, policy.card.evaluation
        env, varied = (for_another_maker(each, env_id != stored_id) for each in (env, env.varied(evaluation.env)))
        kept = {key: value for key, value in evaluation.env.get("kwargs", {}).items() if key in varied.kwargs}
        evaluation = replace(evaluation, env=evaluation.env | {"kwargs": kept})
        policy.card = replace(policy.card, env=env, evaluation=evaluation)
    policy.allow_environment = partial(_allow, path.absolute(), env_modules, trust, consent)
    return policy
