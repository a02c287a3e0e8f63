"""Recording the forward pass of a built-in policy on an MLP, so that actors can run it in numpy."""

import copy
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from brickyard.algorithms.registry import build_algorithm
from brickyard.core.spec import RunSpec
from brickyard.networks.normalisers import Adaptive
from brickyard.networks.numpy_network import OPERATIONS, Call, NumpyNetwork, Slot


def acting_in_numpy(spec: RunSpec) -> bytes | None:
    """Return a pickle of the policy and the error estimator that runs without torch, or None if they need torch.

    Its weights are zeros until the actor loads the learner's.
    """
    if spec.settings.learning_modules:  # a recording would silently freeze whatever a user's code decides in Python
        return None
    algorithm = build_algorithm(spec).eval()
    policy = algorithm.make_policy()
    if any(isinstance(layer, torch.nn.Conv2d) for layer in policy.network.modules()):
        return None
    for layer in policy.network.modules():
        if isinstance(layer, Adaptive):  # the weights that come later may need it
            layer.extra_steps = layer.most_extra_steps
    tensors = policy.network.state_dict(keep_vars=True)
    observations = torch.from_numpy(np.zeros((2, *spec.spaces.observation_shape), spec.spaces.dtype))
    state = torch.zeros(2, policy.state_size)
    with torch.no_grad(), Recorder([observations, state, *tensors.values()]) as recorder:
        outputs, after = policy.forward(observations, state)
    if any(call.name not in OPERATIONS for call in recorder.calls):
        return None
    arrays = {name: np.zeros_like(tensor.numpy(force=True)) for name, tensor in tensors.items()}
    network = NumpyNetwork(arrays, recorder.calls, (recorder.slot(outputs), recorder.slot(after)))
    stand_ins = {id(policy.network): network} | {id(tensors[name]): array for name, array in arrays.items()}
    return pickle.dumps(copy.deepcopy((policy, algorithm.make_error_estimator()), stand_ins))


class Recorder(TorchFunctionMode):
    """Records each torch call within its block as a `Call`, in which every tensor is replaced by its `Slot`."""

    def __init__(self, given: list[Tensor]) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._tensors = given  # kept alive, so that no two have one id

    def slot(self, tensor: Tensor) -> Slot:
        return Slot(max(index for index, each in enumerate(self._tensors) if each is tensor))

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        results = list(result) if isinstance(result, tuple | list) else [result]
        if results and isinstance(results[0], Tensor):
            name, args = _in_numpy(function.__name__.strip("_"), args, kwargs or {}, results)
            self.calls.append(Call(name, tuple(self.slot(each) if isinstance(each, Tensor) else each for each in args)))
            self._tensors += results
        return result


def _in_numpy(name: str, args: Any, kwargs: dict[str, Any], results: list[Tensor]) -> tuple[str, Any]:
    """Translate a torch call, as the built-in networks make it, to a name in `OPERATIONS` and its arguments."""
    match name:
        case "reshape" | "unflatten":
            return "reshape", (args[0], tuple(results[0].shape[1:]))
        case "detach" | "contiguous":
            return "getitem", (args[0], ...)
        case "chunk" | "split":
            return "split", (args[0], np.cumsum([each.shape[1] for each in results[:-1]], dtype=int), 1)
        case "cat" | "stack":
            return name, (args[1], *args[0])
        case "pad":
            return "fill_to", (args[0], results[0].shape[1], kwargs["value"])
        case "mean" | "amin":
            return name, (*args, kwargs.get("keepdim", False))
        case "layer_norm":
            return name, (args[0], kwargs["weight"], kwargs["bias"], kwargs["eps"])
        case "leaky_relu":
            return name, (args[0], kwargs["negative_slope"])
        case "lstm":
            return name, (args[0], *args[1], *args[2])
    return name, args
