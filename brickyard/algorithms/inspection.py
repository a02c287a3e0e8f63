"""Building a run's algorithm once before any worker starts, to find its mistakes and what it needs of the workers."""

from dataclasses import fields, replace

import numpy as np
import torch

from brickyard.algorithms.base import Algorithm, Batch, SequenceBatch
from brickyard.algorithms.registry import BUILT_IN, build_algorithm
from brickyard.core.blocks import Column, action_column, step_dtype
from brickyard.core.data import Data, Logged
from brickyard.core.errors import BadInput, RunFailed, described
from brickyard.core.settings import AlgorithmSection
from brickyard.core.spec import RunSpec
from brickyard.networks.policies import Exploration, Policy

TRIAL_BATCH = 3


def complete(spec: RunSpec) -> RunSpec:
    """Return the spec with the fields that depend on the algorithm filled in. Raise `BadInput` if it is faulty."""
    try:
        return _complete(spec)
    except (BadInput, RunFailed):
        raise
    except Exception as error:
        raise BadInput(f"cannot build {spec.settings.algorithm.name}: {described(error)}") from error


def _complete(spec: RunSpec) -> RunSpec:
    algorithm = build_algorithm(spec).eval()
    data, policy = algorithm.data_spec(), algorithm.make_policy()
    if not isinstance(data, Data) or not isinstance(policy, Policy):
        raise TypeError(
            "data_spec() must return Transitions, Sequences, Rollouts or Episodes, and make_policy() a Policy"
        )
    data.check(spec.settings)
    state = algorithm.state_dict(keep_vars=True)
    if odd := [name for name, value in state.items() if not isinstance(value, torch.Tensor)]:
        raise TypeError(f"a checkpoint holds only tensors, and {odd[0]} in its state_dict is none")
    if not set(map(id, policy.network.parameters())) <= set(map(id, state.values())):
        raise TypeError("its policy's network must be one of its own modules, or nothing would train it")
    spaces = spec.spaces
    frames = np.broadcast_to(spec.reference, (TRIAL_BATCH, spaces.stack, *spaces.frame_shape))
    observations = frames.reshape(TRIAL_BATCH, *spaces.observation_shape).copy()
    evaluation = spec.settings.evaluation
    if evaluation.epsilon is None:
        evaluation = replace(evaluation, epsilon=policy.atari_epsilon if spaces.stack > 1 else 0.0)
    return replace(
        spec,
        settings=replace(spec.settings, evaluation=evaluation),
        policy_is_stochastic=policy.stochastic,
        data=data,
        gamma=algorithm.settings.gamma,
        columns=() if isinstance(data, Logged) else _columns(policy, observations),  # no policy played the logs
        state_size=policy.state_size,
        policy_outputs=policy.outputs_name,
        policy_algorithm=_simplest_builder(algorithm, spec, observations),
    )


def _columns(policy: Policy, observations: np.ndarray) -> tuple[Column, ...]:
    """Take one trial step with the policy, check the result, and return the columns that it records."""
    state = np.zeros((TRIAL_BATCH, policy.state_size), np.float32)
    step = policy.step(observations, state, Exploration(np.zeros(TRIAL_BATCH), True, np.random.default_rng(0)))
    if step.actions.shape != (wanted := (TRIAL_BATCH, *action_column(policy.spaces).shape)):
        raise ValueError(
            f"for {TRIAL_BATCH} observations its policy gave actions shaped {step.actions.shape}, not {wanted}"
        )
    if policy.state_size and np.shape(step.state) != state.shape:  # type: ignore[arg-type]
        raise ValueError(f"its policy must return a state shaped [batch, {policy.state_size}]")
    taken = {*Batch._fields, *SequenceBatch._fields, *(step_dtype(policy.spaces, compressed=True).names or ())}
    for name, column in step.columns.items():
        if name in taken or not name.isidentifier() or np.shape(column)[:1] != (TRIAL_BATCH,):
            raise ValueError(f"its policy's column {name!r} needs a name of its own, and a row for each observation")
    return tuple(Column(name, column.dtype.str, column.shape[1:]) for name, column in step.columns.items())


def _simplest_builder(algorithm: Algorithm, spec: RunSpec, observations: np.ndarray) -> AlgorithmSection:
    """Return the `algorithm` settings from which a policy file should rebuild the policy.

    If a user's subclass has exactly the policy of a built-in algorithm, they name the built-in one, so that the file
    needs none of the user's code.
    """
    section = spec.settings.algorithm
    name = next((name for name, kind in BUILT_IN.items() if isinstance(algorithm, kind)), None)
    if name is None or name == section.name:
        return section
    keys = {field.name for field in fields(BUILT_IN[name].settings_class)} - {"options"}
    plain = AlgorithmSection({key: value for key, value in section.items() if key in keys}, name=name)
    try:
        theirs = build_algorithm(replace(spec, settings=replace(spec.settings, algorithm=plain))).eval().make_policy()
    except BadInput:
        return section
    return plain if _are_alike(algorithm.make_policy(), theirs, observations) else section


@torch.no_grad()
def _are_alike(one: Policy, other: Policy, observations: np.ndarray) -> bool:
    """Return whether two policies have the same classes and layers, and the same outputs on the same random weights.

    This overwrites the weights of both.
    """

    def outline(policy: Policy) -> object:
        network = policy.network
        shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        methods = [name for layer in network.modules() for name, value in vars(layer).items() if callable(value)]
        return type(policy), list(map(type, network.modules())), repr(network), shapes, methods

    if outline(one) != outline(other):
        return False
    generator = torch.Generator().manual_seed(0)
    for parameter in one.network.parameters():
        parameter.normal_(0, 0.1, generator=generator)
    other.network.load_state_dict(one.network.state_dict())
    observations = (observations + np.random.default_rng(0).uniform(0, 100, observations.shape)).astype(
        observations.dtype
    )
    return np.array_equal(one.outputs(observations), other.outputs(observations))
