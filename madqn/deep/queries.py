"""How a state, a context and an action enter the network."""

import torch
from torch import Tensor

from madqn.deep.network import Network, forward, product
from madqn.deep.state import Coupled


def row_numbers(coupled: Coupled | None, state: Tensor, context: Tensor) -> Tensor:
    """[seeds, batch] of embedding rows; with contexts, theirs follow, for [seeds, 2 * batch]."""
    if coupled is None:
        return state
    own = len(coupled.state_types) + coupled.state_types[state] * len(coupled.references) + context
    return torch.cat([state, own], 1)


def summed(coupled: Coupled | None, rows: Tensor) -> Tensor:
    """The first layer: a state's row plus its context's."""
    return rows if coupled is None else torch.add(*rows.chunk(2, 1))


def unsummed(coupled: Coupled | None, slope: Tensor) -> Tensor:
    return slope if coupled is None else slope.repeat(1, 2, 1)


def by_action(coupled: Coupled | None, output: Tensor) -> Tensor:
    """A continuous action meets the network's output as features, in a dot product."""
    if coupled is None or coupled.basis is None:
        return output
    return product(output, coupled.basis.expand(len(output), -1, -1))


def by_output(coupled: Coupled | None, slope: Tensor) -> Tensor:
    """The gradient through `by_action`."""
    if coupled is None or coupled.basis is None:
        return slope
    return product(slope, coupled.basis.T.expand(len(slope), -1, -1))


def ask(
    network: Network, coupled: Coupled | None, seeds: Tensor, observation: Tensor, context: Tensor
) -> Tensor:
    """[seeds, batch, actions], in the network's units."""
    inputs = observation
    if network.embedding is not None:
        inputs = summed(
            coupled, network.embedding[seeds, row_numbers(coupled, observation, context)]
        )
    return by_action(coupled, forward(network, inputs)[-1])
