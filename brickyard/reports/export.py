"""Exporting a policy to ONNX. The file is kept only if onnxruntime agrees with the policy on real observations."""

import importlib.util
import json
import logging
import warnings
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from brickyard.actors.games import Games
from brickyard.actors.opening import make_environments
from brickyard.core.errors import BadInput, RunFailed
from brickyard.core.files import replacing
from brickyard.core.spaces import Spaces
from brickyard.networks.masking import ILLEGAL, without_mask
from brickyard.networks.one_agent import own_frames
from brickyard.networks.policies import Exploration
from brickyard.runs.trained_policy import TrainedPolicy

CHECKED_OBSERVATIONS = 1000
MOST_STEPS_IN_GAMES = 20_000  # an agent may seldom have a turn
TOLERANCE = 1e-3


class ExportedPolicy(nn.Module):
    """The module to export. It maps observations [B, ...] to the best legal actions and the network's outputs.

    A recurrent policy also gives its next state, and one with nested actions each of their parts.
    """

    def __init__(self, policy: TrainedPolicy) -> None:
        super().__init__()
        self.network = policy.network
        self.policy = policy.policy
        self.spaces = policy.card.spaces
        if bounds := self.spaces.bounds:
            self.limits = nn.Buffer(
                torch.tensor(np.array([*bounds.centre_and_radius, bounds.low, bounds.high])).float()
            )
        if self.spaces.origin:
            self.origin = nn.Buffer(torch.from_numpy(_origin(self.spaces)))
        if choices := self.spaces.choices:
            self.starts = nn.Buffer(torch.tensor(choices.starts))

    def forward(self, observations: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        """`others` holds the action mask if the policy uses masks, and then the state if it is recurrent."""
        if self.spaces.origin:
            observations = (observations - self.origin).float()
        if self.spaces.masks:
            flat = observations.reshape(observations.shape[0], -1)
            mask = nn.functional.pad(others[0].to(flat.dtype), (0, self.spaces.outputs - self.spaces.options), value=1)
            observations = torch.cat([flat, mask], 1)
        outputs, state = self.policy.forward(observations, others[-1] if self.policy.recurrent else torch.empty(0))
        actions = self._legal(self.policy.best_actions(outputs))
        parts = [
            actions[:, part.place].reshape(-1, *part.shape).to(torch.float32 if "float" in part.dtype else torch.int64)
            for part in self.spaces.action_parts
        ]
        return *(actions, outputs, state)[: 2 + self.policy.recurrent], *parts

    def _legal(self, actions: Tensor) -> Tensor:
        choices, bounds = self.spaces.choices, self.spaces.bounds
        if not bounds:
            return (
                (actions + self.starts).reshape(-1, *choices.shape) if choices else actions + self.spaces.first_action
            )
        centre, radius, low, high = self.limits
        numbers = (centre + radius * actions[:, -len(bounds.low) :]).clamp(low, high).reshape(-1, *bounds.shape)
        return torch.cat([actions[:, : len(choices.counts)] + self.starts, numbers], 1) if choices else numbers


def export(whole: TrainedPolicy, path: Path, agent: str | None = None) -> int:
    """Write a policy as ONNX, and return on how many checked observations onnxruntime chose the same action.

    On the remaining ones the two best actions were tied to within rounding. Any other difference raises `RunFailed`.
    Of a game, the file has the policy of one `agent`.
    """
    policy = whole.of_agent(agent)
    if not all(importlib.util.find_spec(name) for name in ("onnxruntime", "onnxscript")):
        raise BadInput("export needs the `onnx` extra: pip install onnxscript onnxruntime")
    if policy.policy.state_size and not policy.policy.recurrent:
        raise BadInput("this policy keeps its memory outside its network, so it cannot be exported")
    card = policy.card
    policy.allow_environment()
    with replacing(path) as partial:
        observations, states = _in_games(whole, agent) if whole.card.spaces.agents else _real_observations(policy)
        example = _inputs(card.spaces, observations[:2], states[:2])
        parts = [".".join(map(str, ("actions", *part.path))) for part in card.spaces.action_parts]
        batch, others = {0: "batch"}, len(example) - 1
        torch.distributions.Distribution.set_default_validate_args(False)  # a check on values cannot be exported
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            try:
                program = torch.onnx.export(
                    ExportedPolicy(policy).eval(),
                    tuple(map(torch.from_numpy, example.values())),
                    input_names=list(example),
                    output_names=["actions", card.outputs, *["next_state"] * policy.policy.recurrent, *parts],
                    dynamic_shapes=(batch, (batch,) * others) if others else (batch,),
                    verbose=False,
                )
            except torch.onnx.errors.OnnxExporterError as error:
                raise RunFailed(f"the network cannot be exported: {error.__cause__ or error}") from error
        assert program
        program.model.metadata_props["brickyard"] = json.dumps(asdict(card))
        program.save(partial, external_data=False)
        return _compare(policy, partial, observations, states)


def _origin(spaces: Spaces) -> np.ndarray:
    return np.reshape(spaces.origin, spaces.unmasked.frame_shape)


def _inputs(spaces: Spaces, frames: np.ndarray, states: np.ndarray) -> dict[str, np.ndarray]:
    """Return the exported model's inputs, by name, for frames in the form that the networks take."""
    inputs = {"observations": without_mask(torch.from_numpy(frames), spaces).contiguous().numpy()}
    if spaces.origin:
        inputs["observations"] = inputs["observations"] + _origin(spaces)
    if spaces.masks:
        inputs["action_mask"] = frames[:, -spaces.outputs :][:, : spaces.options] != 0
    return inputs | ({"state": states} if states.size else {})


def _real_observations(policy: TrainedPolicy) -> tuple[np.ndarray, np.ndarray]:
    """Return observations from the policy's own play, and its state at each."""
    card, random = policy.card, np.random.default_rng(0)
    with closing(make_environments(card.env, 1, card.atari, like=card.spaces)) as env:
        seen, states = [env.reset(0)], [np.zeros((env.rows, policy.policy.state_size), np.float32)]
        card.check_fits(env.spaces)
        while len(seen) * env.rows < CHECKED_OBSERVATIONS:
            step = policy.policy.step(seen[-1], states[-1], Exploration(0.05, True, random))
            time_step = env.step(step.actions)
            seen.append(time_step.observations)
            states.append(states[0] if step.state is None else step.state * ~time_step.ended[:, None])
    return np.concatenate(seen)[-CHECKED_OBSERVATIONS:], np.concatenate(states)[-CHECKED_OBSERVATIONS:]


def _in_games(policy: TrainedPolicy, agent: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Do `_real_observations` for the policy of one agent in a game. A memory starts anew at each observation."""
    card, how = policy.card, Exploration(0.3, True, np.random.default_rng(0))
    with closing(make_environments(card.env, 1, card.atari, like=card.spaces)) as games:
        card.check_fits(games.spaces)
        assert isinstance(games, Games)
        agents, observations, seen = games.agents, games.reset(0), []
        index = agents.policy_of[agents.names.index(agent) if agent else 0]
        states = np.zeros((games.rows, policy.policy.state_size), np.float32)
        for _ in range(MOST_STEPS_IN_GAMES):
            seen += list(observations[games.to_act & np.equal(agents.policy_of, index)])
            if len(seen) >= CHECKED_OBSERVATIONS:
                break
            observations = games.step(policy.policy.step(observations, states, how).actions).observations
    frames = np.resize(seen or agents.blank_frame(index), (CHECKED_OBSERVATIONS, *games.spaces.frame_shape))
    return own_frames(frames, agents, index), states[:1].repeat(CHECKED_OBSERVATIONS, 0)


def _compare(policy: TrainedPolicy, path: Path, observations: np.ndarray, states: np.ndarray) -> int:
    """Run the ONNX file and the policy on each observation, and return how often their actions were the same."""
    import onnxruntime  # an extra

    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    same, scale = 0, getattr(policy.network, "value_scale", None)
    for observation, state in zip(observations[:, None], states[:, None], strict=True):
        (action,), outputs, *next_state = session.run(None, _inputs(policy.card.spaces, observation, state))
        ours, our_state = policy.policy.advance(observation, state)
        if policy.policy.recurrent and not np.allclose(next_state[0], our_state, rtol=TOLERANCE, atol=TOLERANCE):
            raise RunFailed("onnxruntime gives another next state than the policy does; nothing was written")
        slack = TOLERANCE * max(1, np.abs(ours[ours > ILLEGAL]).max(), float(getattr(scale, "unit", 1)))
        if not np.allclose(outputs, ours, rtol=TOLERANCE, atol=slack):
            raise RunFailed(f"onnxruntime gives {outputs[0]} where the policy gives {ours[0]}; nothing was written")
        best = policy.policy.step(observation, state, Exploration(0.0, False, np.random.default_rng(0))).actions[0]
        if np.allclose(action, wanted := policy.card.spaces.legal(best), rtol=TOLERANCE, atol=TOLERANCE):
            same += 1
        elif (
            policy.card.spaces.bounds
            or np.isclose(ours, ours.max(-1, keepdims=True), TOLERANCE, slack).sum(-1).max() < 2
        ):
            raise RunFailed(
                f"onnxruntime takes the action {action} where the policy takes {wanted}; nothing was written"
            )
    return same
