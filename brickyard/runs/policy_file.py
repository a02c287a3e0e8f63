"""Writing and reading policy files. They hold only tensors and JSON, so reading one runs no code."""

import json
import warnings
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from brickyard.core.errors import BadInput
from brickyard.core.files import write_atomically
from brickyard.core.settings import (
    AlgorithmSection,
    AtariSettings,
    EnvSettings,
    EvaluationSettings,
    NetworkSettings,
    Settings,
)
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from brickyard.networks.weights import serialise
from brickyard.runs import migrations

POLICY_FILE = "policy.safetensors"


@dataclass(frozen=True)
class PolicyCard:
    """The description in a policy file: all that is needed, besides the weights, to rebuild and play the policy."""

    env: EnvSettings
    atari_preprocess: bool
    spaces: Spaces
    algorithm: AlgorithmSection  # the algorithm that rebuilds the policy
    network: NetworkSettings
    outputs: str  # what the network gives
    evaluation: EvaluationSettings
    seed: int
    steps: int
    info_keys: tuple[str, ...]
    most_copies: int  # the most copies of the environment that one process may hold
    atari_start: Any

    @classmethod
    def of(cls, spec: RunSpec, steps: int) -> "PolicyCard":
        settings = spec.settings
        return cls(
            settings.env,
            settings.atari.preprocess,
            spec.spaces,
            spec.policy_algorithm,
            settings.network,
            spec.policy_outputs,
            settings.evaluation,
            settings.seed,
            steps,
            settings.metrics.info_keys,
            1 if spec.env_runs_alone else settings.actors.envs,
            settings.atari.start,
        )

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "PolicyCard":
        env = values["env"]
        return cls(
            EnvSettings(
                str(env["id"]),
                dict(env["kwargs"]),
                tuple(env["wrappers"]),
                bool(env["action_masks"]),
                bool(env["batched"]),
            ),
            bool(values["atari_preprocess"]),
            Spaces.from_json(values["spaces"]),
            AlgorithmSection.from_table(values["algorithm"]),
            NetworkSettings(**values["network"]),
            str(values["outputs"]),
            EvaluationSettings(**values["evaluation"]),
            int(values["seed"]),
            int(values["steps"]),
            tuple(map(str, values["info_keys"])),
            max(1, int(values["most_copies"])),
            str(values["atari_start"]),
        )

    @property
    def atari(self) -> AtariSettings:
        return AtariSettings(self.atari_preprocess, start=self.atari_start)

    @property
    def settings(self) -> Settings:
        """The run's settings that affect how the policy plays, with defaults for all the others."""
        parts: dict[str, Any] = {
            name: getattr(self, name) for name in ("seed", "env", "algorithm", "network", "evaluation")
        }
        return Settings(atari=self.atari, **parts)

    def check_fits(self, spaces: Spaces) -> None:
        """Refuse an environment that has changed since training."""
        if spaces != self.spaces:
            remedy = "; env.action_masks = false ignores those" * (spaces.unmasked == self.spaces)
            raise BadInput(f"the policy is for {self.spaces}, but {self.env.id} now has {spaces}{remedy}")


def write_policy(path: Path, card: PolicyCard, tensors: Mapping[str, Tensor]) -> None:
    description = json.dumps({"format": migrations.POLICY_FORMAT, **asdict(card), "crc32": _checksum(tensors)})
    write_atomically(path, serialise(tensors, {"brickyard": description}))


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data, crc)
    return crc


def read_policy(path: Path) -> tuple[PolicyCard, dict[str, Tensor]]:
    """Return the card and the weights from a policy file, or from the one in a run's folder."""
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
        stored = json.loads(metadata["brickyard"])
        values = migrations.policy_card(stored, path)
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise BadInput(f"{path} is damaged: some of its weights are not finite")
        if "crc32" in values and values["crc32"] != _checksum(tensors):
            warnings.warn(f"{path} is damaged, unless you changed it: its weights fail their checksum", stacklevel=2)
        return PolicyCard.from_json(values), migrations.tensors(tensors, stored["format"])
    except BadInput:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise BadInput(f"{path} is damaged: its description cannot be read ({error!r})") from error
