"""A trained policy and its file: tensors and JSON, so opening one runs nothing."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from brickyard.core.errors import BadInput, check_format
from brickyard.core.files import write_atomically
from brickyard.core.networks import QNetwork, serialise
from brickyard.core.settings import EvaluationSettings, NetworkSettings
from brickyard.core.spaces import Spaces

POLICY_FILE = "policy.safetensors"
FORMAT = 1


def epsilon_greedy(q_values: np.ndarray, epsilons: np.ndarray | float, random: np.random.Generator) -> np.ndarray:
    """Values [B, actions] to actions [B], counted from 0."""
    count, actions = q_values.shape
    return np.where(random.random(count) < epsilons, random.integers(actions, size=count), q_values.argmax(1))


@dataclass(frozen=True)
class PolicyCard:
    """All that is needed, beside the weights, to play."""

    env_id: str
    spaces: Spaces
    network: NetworkSettings
    evaluation: EvaluationSettings
    steps: int

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "PolicyCard":
        return cls(
            str(values["env_id"]),
            Spaces.from_json(values["spaces"]),
            NetworkSettings(**values["network"]),
            EvaluationSettings(**values["evaluation"]),
            int(values["steps"]),
        )


class Policy:
    """Plays one observation at a time. `act` and `q_values` are public."""

    def __init__(self, card: PolicyCard, tensors: dict[str, torch.Tensor]) -> None:
        self.card = card
        with torch.device("meta"):  # no memory is spent on the card's word alone, and no random number is drawn
            self.network = QNetwork(card.network, card.spaces)
        self.network.load_state_dict(tensors, assign=True)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._random = np.random.default_rng()

    def q_values(self, observation: Any) -> np.ndarray:
        """One value for each action, in the order of the action space."""
        spaces = self.card.spaces
        observation = np.array(observation, dtype=spaces.dtype, order="C")
        if observation.shape != spaces.observation_shape:
            hint = " (wrap the game in AtariPreprocessing and FrameStackObservation)" if spaces.stack > 1 else ""
            raise BadInput(f"expected an observation shaped {spaces.observation_shape}, got {observation.shape}{hint}")
        return self.network.q_values(observation[None])[0]

    def act(self, observation: Any, epsilon: float = 0.0) -> int:
        """The best action, or with probability `epsilon` a random one."""
        choice = epsilon_greedy(self.q_values(observation)[None], epsilon, self._random)[0]
        return int(choice) + self.card.spaces.first_action

    def save(self, path: Path) -> None:
        card = json.dumps({"format": FORMAT, **asdict(self.card)})
        write_atomically(path, serialise(self.network.state_dict(), {"brickyard": card}))

    @classmethod
    def load(cls, path: Path) -> "Policy":
        """Open a policy file, or the one in a run's folder."""
        if path.is_dir():
            path = path / POLICY_FILE
        if not path.is_file():
            raise BadInput(f"there is no policy at {path}")
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        except (SafetensorError, OSError) as error:
            raise BadInput(f"{path} is not a whole safetensors file: {error}") from error
        if "brickyard" not in metadata:
            raise BadInput(f"{path} holds tensors, but not a Brickyard policy")
        try:
            values = json.loads(metadata["brickyard"])
            check_format(path, values["format"], FORMAT)
            return cls(PolicyCard.from_json(values), tensors)
        except (json.JSONDecodeError, KeyError, TypeError, RuntimeError) as error:
            raise BadInput(f"{path} is damaged: its description does not fit its weights ({error!r})") from error
