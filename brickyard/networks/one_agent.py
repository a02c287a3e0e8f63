"""One agent's view of a game's policy, which takes that agent's own frames and gives its own actions."""

import copy

import numpy as np
import torch
from torch import Tensor

from brickyard.core.agents import Agents
from brickyard.networks.policies import Policy


def as_if_alone(policy: Policy, index: int) -> Policy:
    """Return a policy with the spaces of the game's policy number `index`. It pads its frames and trims its outputs."""
    agents = policy.spaces.agents
    assert agents
    own, size, twin = agents.spaces[index], agents.sizes[index], copy.copy(policy)
    blank, start, mask = torch.from_numpy(agents.blank_frame(index))[None], agents.state_size, agents.mask_of(index)

    def forward(observations: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        flat = observations.reshape(observations.shape[0], -1).to(blank.dtype)
        padding = blank.expand(flat.shape[0], -1)
        end = [flat[:, size:], padding[:, mask.stop :]] if own.masks else [padding[:, mask.start :]]
        frames = torch.cat([padding[:, :start], flat[:, :size], padding[:, start + size : mask.start], *end], 1)
        outputs, state = policy.forward(frames, state)
        return outputs if own.choices else outputs[..., : own.actions], state

    vars(twin).update(spaces=own, forward=forward)
    return twin


def own_frames(frames: np.ndarray, agents: Agents, index: int) -> np.ndarray:
    """Return the padded frames [B, size] of policy number `index` as `as_if_alone` takes them."""
    own = agents.spaces[index]
    parts = [frames[:, agents.observation_of(index)], *[frames[:, agents.mask_of(index)]] * bool(own.masks)]
    return np.concatenate(parts, 1).astype(own.dtype).reshape(len(frames), *own.frame_shape)
