"""The Q-network of every seed: its architecture, and the weights that it is run with."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from madqn.core.spaces import Codec
from madqn.core.trees import Node
from madqn.nn.layers import Layer, Layers, activated, dense, mlp
from madqn.nn.modules import SeedModules
from madqn.nn.thermometer import Thermometer


class Weights(NamedTuple):
    layers: Layers
    embedding: Tensor | None
    """[seeds, rows, width]: the first layer where observations are finite. A row for each state,
    then one for each context, then one that takes the writes of padding."""
    module: Tensor | None = None
    """[seeds, 1, weights]: those that are trained of an encoder, or of the user's own network."""

    @property
    def dense(self) -> tuple[object, ...]:
        """The weights that every update touches."""
        return self.layers, self.module


class Units(NamedTuple):
    """Q is `shift + scale * output`, so the weights need not know how large rewards are."""

    scale: Tensor
    shift: Tensor

    def q(self, output: Tensor) -> Tensor:
        by_seed = (-1,) + (1,) * (output.dim() - 1)
        return self.shift.view(by_seed) + self.scale.view(by_seed) * output

    def output(self, q: Tensor) -> Tensor:
        by_seed = (-1,) + (1,) * (q.dim() - 1)
        return (q - self.shift.view(by_seed)) / self.scale.view(by_seed)


@dataclass(frozen=True)
class Network(Node):
    """An embedding or an encoder, hidden layers, and a head."""

    layer_norm: bool
    head: Layer | None
    """A fixed layer from the outputs to the actions, as for dueling."""
    encoder: SeedModules | None
    thermometer: Thermometer | None
    """In place of an embedding, where numbered states have parts."""

    @property
    def module(self) -> SeedModules | None:
        return self.encoder

    def features(self, weights: Weights, observation: Tensor) -> Tensor:
        if self.thermometer:
            return self.thermometer.features(observation)
        return observation if self.encoder is None else self.encoder(weights.module, observation)

    def __call__(self, weights: Weights, inputs: Tensor, noise: Tensor | None = None) -> Tensor:
        """[seeds, batch, actions], from standardised features or the rows of the embedding."""
        if weights.embedding is not None:
            inputs = activated(inputs, self.layer_norm)
        outputs = mlp(weights.layers, inputs, self.layer_norm)
        if self.head is None:
            return outputs
        return dense(Layer(*(part.expand(len(outputs), -1, -1) for part in self.head)), outputs)


@dataclass(frozen=True)
class OwnNetwork(Network):
    """The user's module does it all."""

    own: SeedModules
    observations: Codec

    @property
    def module(self) -> SeedModules:
        return self.own

    def __call__(self, weights: Weights, inputs: Tensor, noise: Tensor | None = None) -> Tensor:
        if self.observations.count:
            inputs = flattened(self.observations, inputs.view(inputs.shape[:2]))
        return self.own(weights.module, inputs, noise)


def dueling_head(actions: int) -> Tensor:
    """[1 + actions, actions]: Q is the value plus the advantage, less the mean advantage."""
    return torch.cat([torch.ones(1, actions), torch.eye(actions) - 1 / actions])


def flattened(observations: Codec, states: Tensor) -> Tensor:
    """Numbered states as `gymnasium.spaces.flatten` lays their observations out."""
    columns: list[Tensor] = []
    for (low, size), one_hot in reversed(
        list(zip(observations.ranges, observations.one_hot, strict=True))
    ):
        states, digit = states // size, states[..., None] % size
        columns.insert(
            0, (digit == torch.arange(size).to(digit) if one_hot else digit + low).float()
        )
    return torch.cat(columns, -1)
