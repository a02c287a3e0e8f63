"""The built-in networks. Each is a torso, which may run in bf16, followed by a head that always runs in fp32."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from brickyard.core.settings import NetworkSettings
from brickyard.core.spaces import Spaces
from brickyard.networks.distributions import Product, categorical, gaussian
from brickyard.networks.masking import by_choice, legal_outputs, without_mask
from brickyard.networks.per_policy import PerPolicy
from brickyard.networks.torsos import he_initialised, make_torso, observe_inputs
from brickyard.networks.value_scale import ValueScale

INITIAL_LOG_STD = -0.7  # a deviation of 0.5: half way from the middle of an action's range to its bound
LONGEST_INITIAL_MEMORY_STEPS = 20


def channels_last(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class Network(nn.Module):
    """The torso that the `network` settings describe, with a linear head. Maps observations [B, ...] to [B, outputs].

        critic = brickyard.Network(spec.settings.network, spec.spaces, spec.reference, outputs=1)
        values = critic(observations)[:, 0]

    `reference` is the run's reference frame, and may be None if weights will be loaded.

    With a `memory_size` the network has an LSTM of that many units, and is run with `step`. The head sees the torso's
    features as well as the LSTM's, so whatever needs no memory is learnt as quickly as without an LSTM.

    With several agents, each policy has layers of its own. A `central` network also sees the game's state.
    """

    def __init__(
        self,
        settings: NetworkSettings,
        spaces: Spaces,
        reference: np.ndarray | None,
        outputs: int,
        memory_size: int = 0,
        central: bool = False,
    ) -> None:
        super().__init__()
        self.bf16 = False
        self.spaces = spaces
        if reference is not None and spaces.masks:
            reference = reference[: -spaces.outputs].reshape(spaces.masks.frame_shape)
        if spaces.agents:
            self.torso: nn.Module = PerPolicy(settings, spaces.agents, central)
            features = self.torso.features
        else:
            self.torso, features = make_torso(settings, spaces.unmasked, reference)
        self.state_size = 2 * memory_size
        if memory_size:
            self.memory = nn.LSTM(features, memory_size, batch_first=True)
            bias = self.memory.get_parameter("bias_hh_l0")
            with torch.no_grad():  # the forget gates start open, each to a span of its own (Tallec and Ollivier 2018)
                spans = torch.linspace(1, LONGEST_INITIAL_MEMORY_STEPS, memory_size).log()
                bias[: 2 * memory_size] = torch.cat([-spans, spans])
        self.head = nn.Linear(features + memory_size, outputs)
        with torch.no_grad():
            self.head.weight.mul_(settings.head_scale)
            self.head.bias.zero_().requires_grad_(not spaces.agents or len(spaces.agents.policies) == 1)
        channels_last(self)

    def observe(self, observations: Tensor, rewards: Tensor, discounts: Tensor) -> None:
        """Update the normalisers' statistics. The learner gives all its networks the same sample, so they agree."""
        if isinstance(self.torso, PerPolicy):
            self.torso.observe(observations)
        else:
            observe_inputs(self, without_mask(observations, self.spaces))
        for layer in self.modules():
            if isinstance(layer, ValueScale):
                layer.update(rewards, discounts)

    def features(self, observations: Tensor) -> Tensor:
        """Return the torso's features [B, F] of the observations."""
        observations = without_mask(observations, self.spaces)
        if not self.bf16:
            return self.torso(observations)
        # The head stays out of bf16, where values between 4 and 8 are 0.03 apart: more than most action gaps.
        with torch.autocast(observations.device.type, torch.bfloat16, cache_enabled=False):
            return self.torso(observations).float()

    def remember(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Run the LSTM over the features [B, T, F] of consecutive steps, starting from `state` [B, state_size].

        Return the features with the LSTM's outputs appended, and the state after the last step.
        """
        hidden, cell = (half[None].contiguous() for half in state.chunk(2, 1))
        recalled, (hidden, cell) = self.memory(features, (hidden, cell))
        return torch.cat([features, recalled], 2), torch.cat([hidden[0], cell[0]], 1)

    def outputs(self, features: Tensor, observations: Tensor) -> Tensor:
        """Return the network's outputs from `features`, for a caller that has already computed those."""
        return self.head(features)

    def forward(self, observations: Tensor) -> Tensor:
        return self.outputs(self.features(observations), observations)

    def step(self, observations: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step with the LSTM from `state` [B, state_size], and return the outputs and the next state."""
        features, state = self.remember(self.features(observations)[:, None], state)
        return self.outputs(features[:, 0], observations), state


class TwoStreams(nn.Module):
    """A dueling head whose state value and advantages each read their own half of the features (Wang et al. 2016)."""

    def __init__(self, whole: nn.Linear, values: int) -> None:
        """Reuse the weights of `whole`, a head for half the features. Its first `values` outputs are the value's."""
        super().__init__()
        self.weight, self.bias, self.values = whole.weight, whole.bias, values

    def forward(self, features: Tensor) -> Tensor:
        value, advantages = features.chunk(2, 1)
        return (
            torch.cat([value @ self.weight[: self.values].T, advantages @ self.weight[self.values :].T], 1) + self.bias
        )


class QNetwork(Network):
    """A `Network` that gives Q-values [B, actions] in the rewards' own units, with a dueling head if that is set.

        online = brickyard.QNetwork(spec.settings.network, spec.spaces, spec.reference)
        greedy_actions = online(observations).argmax(-1)

    An illegal action's value is below all the others. With several choices at once the shape is [B, choices, options].
    """

    def __init__(
        self,
        settings: NetworkSettings,
        spaces: Spaces,
        reference: np.ndarray | None = None,
        memory_size: int = 0,
        values_each: int = 1,
    ) -> None:
        super().__init__(settings, spaces, reference, (spaces.outputs + settings.dueling) * values_each, memory_size)
        self.dueling, self.values_each = settings.dueling, values_each
        has_streams = settings.dueling and settings.dueling_streams and settings.torso == "nature-cnn"
        if has_streams and not (memory_size or spaces.agents):
            layers: Any = self.torso
            layers[1] = he_initialised(nn.Linear(layers[1].in_features, 2 * layers[1].out_features))
            self.head = TwoStreams(self.head, values_each)  # type: ignore[assignment]
        self.value_scale = ValueScale() if settings.normalise_rewards else None

    def action_values(self, features: Tensor) -> Tensor:
        """Return the Q-values on the scale on which the head learns them, before `in_rewards` and before masking."""
        return self._combined(self.head(features))

    def head_values(self, features: Tensor) -> Tensor:
        """Like `action_values`, for a head with several values for each action: [B, actions, values_each]."""
        return self._combined(self.head(features).unflatten(1, (-1, self.values_each)))

    def _combined(self, q: Tensor) -> Tensor:
        if not self.dueling:
            return q
        value, advantages = q[:, :1], q[:, 1:]
        return value + advantages - advantages.mean(1, keepdim=True)

    def in_rewards(self, q: Tensor) -> Tensor:
        """Convert Q-values from the head's scale to the rewards' units."""
        return self.value_scale(q) if self.value_scale else q

    def outputs(self, features: Tensor, observations: Tensor) -> Tensor:
        q = self.action_values(features)
        if self.spaces.masks and not self.spaces.choices:  # a modest value, as a user's loss may square them all
            q = q.where(observations[:, -self.spaces.outputs :] != 0, q.detach().amin(1, keepdim=True) - 1)
        q = self.in_rewards(q)
        return legal_outputs(q, observations, self.spaces) if self.spaces.choices else q


class PolicyNetwork(Network):
    """A `Network` for a stochastic policy. `distribution` turns its outputs into a distribution of actions.

        actor = brickyard.PolicyNetwork(spec.settings.network, spec.spaces, spec.reference)
        log_probs = actor.distribution(actor(observations)).log_prob(actions)

    For discrete actions the outputs are logits, masked by `legal_outputs`. For continuous ones they are the means of a
    Gaussian, whose log standard deviation is a parameter that does not depend on the observation. An action that has
    both gets the logits and then the means.
    """

    def __init__(
        self, settings: NetworkSettings, spaces: Spaces, reference: np.ndarray | None = None, memory_size: int = 0
    ) -> None:
        super().__init__(settings, spaces, reference, spaces.outputs, memory_size)
        self.log_std = nn.Parameter(torch.full((len(spaces.bounds.low),), INITIAL_LOG_STD)) if spaces.bounds else None

    def outputs(self, features: Tensor, observations: Tensor) -> Tensor:
        return legal_outputs(self.head(features), observations, self.spaces)

    def distribution(self, outputs: Tensor) -> Distribution:
        if self.log_std is None:
            return categorical(outputs)
        if not self.spaces.choices:
            return gaussian(outputs, self.log_std)
        logits, means = outputs.split([self.spaces.options, len(self.log_std)], 1)
        return Product(categorical(by_choice(logits, self.spaces.choices.counts)), gaussian(means, self.log_std))
