"""Everything that is known of earlier releases: pure steps from each stored format to the next.

A reader calls one of the public functions here, and then knows only the current format. To change a format, raise its
number, add a step, and keep a sample of the old one in `tests/stored/`. Old defaults are literals here, so that today's
may change without changing a stored run.
"""

from collections.abc import Callable, Mapping
from typing import Any

import msgpack
import numpy as np

from brickyard.core.blocks import Block, pack, step_dtype
from brickyard.core.errors import BadInput
from brickyard.core.ragged import as_objects, joined
from brickyard.core.settings import OPTIONAL_KEYS
from brickyard.core.spec import RunSpec

FOLDER_FORMAT, CONFIG_FORMAT, POLICY_FORMAT, CHECKPOINT_FORMAT = 1, 3, 5, 5
Tables = dict[str, Any]
Arrays = dict[str, np.ndarray]

# What a key that is missing meant, up to release 0.3.2.
# fmt: off
_DEFAULTS_0_3: Tables = {
    "env": {"id": "BreakoutNoFrameskip-v4", "action_masks": False},
    "atari": {
        "preprocess": True, "clip_rewards": True, "terminal_on_life_loss": True, "max_frames": 108_000, "start": "fire",
    },
    "algorithm": {"name": "dqn"},
    "network": {
        "torso": "small-cnn", "dueling": True, "dueling_streams": False, "mlp_widths": [128, 128],
        "mlp_activation": "relu", "head_scale": 0.1, "layer_norm": False, "normalise_observations": False,
        "normalise_rewards": False, "image_encoders": False, "sparse": "auto",
    },
    "exploration": {
        "epsilon_base": 0.2, "epsilon_alpha": 2.3, "epsilon_decay_steps": 60_000, "epsilon_decay_updates": 0,
        "random_warmup": False,
    },
    "actors": {"count": 2, "envs": 16, "chunk_steps": 32},
    "replay": {
        "capacity": 300_000, "shrink_to_fit": False, "warmup_steps": 10_000, "samples_per_step": 4.0,
        "pause_actors": True, "priority_exponent": 0.3, "importance_exponent": 0.4, "importance_norm": "mean",
        "shards": 1,
    },
    "learner": {
        "batch_size": 64, "batches_per_request": 8, "optimizer": "adam", "learning_rate": 2.5e-4,
        "schedule": "constant", "optimizer_epsilon": 7.8e-5, "max_grad_norm": 0.0, "average_updates": 0,
    },
    "evaluation": {
        "episodes": 30, "epsilon": 0.05, "sample": False, "every_steps": 0, "periodic_episodes": 10, "at_end": False,
    },
    "metrics": {"score_games": 30, "score_window": 1.0},
    "cluster": {"hide_gpus": False},
}
_DQN_0_3 = {
    "n_step": 3, "double_q": False, "loss": "huber", "target_period_updates": 500, "averaged_targets": 1,
    "quantiles": 0, "gap_increase": 0.0, "shift_pixels": 0,
}
_BATCH_PG_0_3 = {"episodes_per_update": 1, "entropy_bonus": 0.0, "standardise_decay": 0.0}
_ALGORITHMS_0_3: dict[str, Tables] = {
    "dqn": _DQN_0_3,
    "batch-pg": _BATCH_PG_0_3,
    "reinforce": _BATCH_PG_0_3 | {"baseline_learning_rate": 1e-3},
    "ppo": {
        "rollouts_per_update": 16, "rollout_steps": 128, "max_lag": 1, "epochs": 10, "gae_lambda": 0.95,
        "clip_range": 0.2, "entropy_bonus": 0.0, "value_weight": 0.5, "shared_torso": False, "memory_size": 0,
        "sequence_steps": 32,
    },
    "sac": {"n_step": 1, "tau": 0.005, "initial_temperature": 1.0, "target_entropy": -1.0},
    "r2d2": {
        "gamma": 0.997, "n_step": 5, "memory_size": 128, "sequence_steps": 40, "burn_in_steps": 8,
        "target_period_updates": 100, "priority_of_max": 0.9,
    },
}
# fmt: on
_SPACES_5: Tables = {"agents": None, "action_parts": []}  # what format 5 adds


def config(tables: Tables, what: object) -> Tables:
    """Bring a config file up to date. One with no `format` is a user's own, and means what today's docs say."""
    return _upgraded({"format": CONFIG_FORMAT} | tables, what, [_config_1_to_2, _config_2_to_3])


def run_record(record: Tables, what: object) -> Tables:
    """Bring a `run.json` up to date."""
    return _upgraded(record, what, [])


def status(written: Tables) -> Tables:
    """Bring a `status.json` up to date. Before 0.3 it did not say `solved`, which was to finish short of all limits."""
    if "solved" in written:
        return written
    done = {"steps": written["steps"], "episodes": written["episodes"], "minutes": written["seconds"] / 60}
    at_limit = any(count >= limit for unit, count in done.items() if (limit := written["limits"][unit]))
    return written | {"solved": written["state"] == "finished" and not at_limit}


def policy_card(card: Tables, what: object) -> Tables:
    """Bring the description in a policy file up to date. `tensors` does the same for its weights."""
    return _upgraded(card, what, [_card_1_to_2, _card_2_to_3, _card_3_to_4, _card_4_to_5])


def manifest(values: Tables, what: object) -> Tables:
    """Bring a checkpoint's manifest up to date. `learner_state` and `replay_page` do the same for its files."""
    return _upgraded(values, what, [dict, _manifest_2_to_3, _manifest_3_to_4, _manifest_4_to_5])


def tensors(stored: Mapping[str, Any], found: int) -> dict[str, Any]:
    """Bring a policy's or a checkpoint's torch tensors of format `found` up to date. Outputs stay the same."""
    import torch  # it takes seconds, and `status` needs none

    if found >= 4:
        return dict(stored)
    upgraded, added = dict(stored), Arrays()
    for name in stored:
        if name.endswith("reward_scale.rewards.statistics"):
            owner = name.removesuffix("reward_scale.rewards.statistics")
            old = {key: upgraded.pop(key) for key in stored if key.startswith(f"{owner}reward_scale.")}
            arrays = {key.rpartition(".")[2]: tensor.double().numpy() for key, tensor in old.items()}
            added |= {f"{owner}value_scale.{key}": array for key, array in _value_scale_3_to_4(arrays).items()}
        elif name.endswith("normaliser.statistics") and (owner := name.removesuffix("statistics")) + "gain" in stored:
            added |= {owner + key: array for key, array in _lenses_3_to_4(stored[name].shape[1]).items()}
    is_policy_gradient = any(name in stored for name in ("baseline.weight", "baseline.head.weight"))
    if is_policy_gradient and "moments" in stored and stored["moments"].element_size() == 8:
        added["reward_sums"] = np.zeros(2)
    return upgraded | {name: torch.from_numpy(array) for name, array in added.items()}


def learner_state(state: bytes, found: int) -> bytes:
    """Bring the learner's file in a checkpoint of format `found` up to date."""
    import safetensors.torch

    return state if found >= 4 else safetensors.torch.save(tensors(safetensors.torch.load(state), found))


def replay_page(page: bytes, found: int, spec: RunSpec) -> bytes:
    """Bring a page of a checkpoint of format `found` up to date.

    Up to format 4 it was a list of segments. Each had its steps, their priorities and its patches; and perhaps its
    state, three fields that a replay does not use, and its burn-in.
    """
    if found >= 5:
        return page
    if not (stored := msgpack.unpackb(page)):
        return b""
    segments, steps = np.zeros(len(stored), spec.segment_dtype), []
    for segment, (records, _, patches, *others) in zip(segments, stored, strict=True):
        addressed = np.frombuffer(records, step_dtype(spec.spaces, True, spec.columns))
        steps.append(addressed if spec.compressed else _decoded_4(addressed, patches, spec))
        segment["length"], segment["burn_in"] = len(addressed), others[4] if len(others) > 4 else 0
        segment["state"] = np.frombuffer(others[0], "<f4") if others and others[0] else 0
    kept = as_objects((fields[2] if spec.compressed else b"" for fields in stored), len(stored))
    return pack(Block(joined(steps), segments, kept, np.frombuffer(b"".join(fields[1] for fields in stored), "<f4")))


def _decoded_4(steps: np.ndarray, patches: bytes, spec: RunSpec) -> np.ndarray:
    """Return a segment's steps with their observations in them. Up to format 4, small vectors were compressed too."""
    codec, spaces = spec.codec(), spec.spaces
    key, framed = np.split(np.frombuffer(patches, codec.patch_dtype), [steps["key_end"][0]])
    words = codec.reference_words.copy()
    words[key["position"]] = key["word"]
    words = np.tile(words, (steps["next_frame"].max() + 1, 1))
    words.flat[framed["position"]] = framed["word"]
    frames = words.view(np.uint8)[:, : spaces.frame_bytes].view(spaces.dtype).reshape(len(words), *spaces.frame_shape)
    plain = np.empty(len(steps), spec.step_dtype)
    for name in plain.dtype.names or ():
        plain[name] = frames[steps[name]] if name in ("frame", "next_frame") else steps[name]
    return plain


def _upgraded(values: Tables, what: object, steps: list[Callable[[Tables], Tables]]) -> Tables:
    """Apply the steps that `values` lack, of which the first leads from format 1 to 2. The result has no `format`."""
    values = dict(values)
    if (found := values.pop("format")) not in range(1, len(steps) + 2):
        raise BadInput(
            f"{what} has format {found!r} and this Brickyard reads up to {len(steps) + 1}; upgrade Brickyard"
        )
    for step in steps[int(found) - 1 :]:
        values = step(values)
    return values


def _config_1_to_2(tables: Tables) -> Tables:
    if "extends" in tables or not all(isinstance(tables.get(name, {}), dict) for name in _DEFAULTS_0_3):
        return tables  # its parent fills it in; or its reader will say what is wrong with it
    tables = tables | {name: defaults | tables.get(name, {}) for name, defaults in _DEFAULTS_0_3.items()}
    algorithm, shared = tables["algorithm"], _DQN_0_3 | _ALGORITHMS_0_3["reinforce"]
    # Every algorithm took the keys of DQN and of REINFORCE, and ignored those that it had no use for.
    if (own := _ALGORITHMS_0_3.get(str(algorithm["name"]))) is None:
        algorithm = algorithm | {OPTIONAL_KEYS: list(shared)}
    else:
        algorithm = (
            {"gamma": 0.99} | own | {key: algorithm[key] for key in algorithm if key in own or key not in shared}
        )
    # Atari's cap was the default everywhere. It still is on Atari.
    evaluation = {key: value for key, value in tables["evaluation"].items() if (key, value) != ("max_steps", 27_000)}
    return tables | {"algorithm": algorithm, "evaluation": evaluation}


def _config_2_to_3(tables: Tables) -> Tables:
    was: Tables = {
        "network": {"pool_images": False},
        "replay": {"hindsight_goals": 0},
        "learner": {"weight_decay": 0.0},
    }
    if "extends" in tables or not all(isinstance(tables.get(name, {}), dict) for name in was):
        return tables
    return tables | {name: values | tables.get(name, {}) for name, values in was.items()}


def _card_1_to_2(card: Tables) -> Tables:
    return card | {"env": {"id": card["env_id"]}, "atari_preprocess": True, "on_policy": False}


def _card_2_to_3(card: Tables) -> Tables:
    """There were two kinds of policy, and these algorithms build them."""
    drawn = "means" if card["spaces"].get("bounds") else "logits"
    name, outputs = ("batch-pg", drawn) if card["on_policy"] else ("dqn", "q_values")
    return card | {"algorithm": {"name": name}, "outputs": outputs, "seed": 0}


def _card_3_to_4(card: Tables) -> Tables:
    sections = ("env", "algorithm", "network", "evaluation")
    filled = _config_1_to_2({name: card[name] for name in sections})
    filled["env"] = {"kwargs": {}, "wrappers": []} | filled["env"]
    missing = {"info_keys": [], "most_copies": 8, "atari_start": "fire"}
    return missing | card | {name: filled[name] for name in sections} | {"spaces": _spaces_3_to_4(card["spaces"])}


def _card_4_to_5(card: Tables) -> Tables:
    added = {"env": {"batched": False}, "spaces": _SPACES_5, "network": {"pool_images": False}}
    return card | {name: card[name] | values for name, values in added.items()}


def _spaces_3_to_4(spaces: Tables) -> Tables:
    absent: Tables = {
        "bounds": None,
        "choices": None,
        "masks": None,
        "parts": [],
        "images": [],
        "wrappers": [],
        "origin": [],
    }
    return absent | spaces


def _manifest_2_to_3(values: Tables) -> Tables:
    totals = dict(values["totals"])
    totals["recent_episodes"] = [[score, epsilon, 0, None] for score, epsilon in totals.pop("recent_games")]
    return values | {"totals": totals, "columns": []}


def _manifest_3_to_4(values: Tables) -> Tables:
    stored = values["fixed_settings"]
    filled = _config_1_to_2({"algorithm": {"name": stored.get("algorithm.name", "dqn")}})
    fixed = {f"{name}.{key}": value for name, table in filled.items() for key, value in table.items()}
    fixed |= {"metrics.info_keys": [], "env.action_scale": None}
    totals = values["totals"] | {"lowest_score": None}
    return values | {"fixed_settings": fixed | stored, "totals": totals, "spaces": _spaces_3_to_4(values["spaces"])}


def _manifest_4_to_5(values: Tables) -> Tables:
    added = {"spaces": _SPACES_5, "fixed_settings": {"network.pool_images": False}}
    return values | {name: values[name] | more for name, more in added.items()}


def _lenses_3_to_4(size: int) -> Arrays:
    """Return lenses that do nothing, and empty samples of distinct values."""
    shapes = {"lens_centres": (2, size), "lens_gains": (2, size), "lens_offset": (size,), "distinct": (2, size, 64)}
    return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}


def _value_scale_3_to_4(old: Arrays) -> Arrays:
    """Keep the unit and the sums that it follows from, with no base and no knee."""
    mean, variance, lowest, highest = old["statistics"][:, 0]
    products = old["count"] * np.array([[1, mean, 0], [mean, mean**2 + variance, 0], [0, 0, 0]])
    scalars = {"largest": max(-lowest, highest), "unit": old["unit"], "base": 0, "knee": -60_000}
    return {"products": products, "octaves": np.zeros((2, 170))} | {
        name: np.array(value, np.float32) for name, value in scalars.items()
    }
