"""How a state, a context and an action enter the network."""

import torch
from torch import Tensor

from madqn.deep.network import Network, forward, product
from madqn.deep.state import Coupled, NetworkState, Setup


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


def encoded(setup: Setup, network: Network, observation: Tensor) -> Tensor:
    return observation if setup.encoder is None else setup.encoder(network.encoder, observation)


def standardised(state: NetworkState, features: Tensor) -> Tensor:
    return features if state.moments is None else state.moments.standardised(features)


def inputs(
    state: NetworkState, setup: Setup, network: Network, observation: Tensor, context: Tensor
) -> Tensor:
    """What the first hidden layer is given."""
    if network.embedding is None:
        return standardised(state, encoded(setup, network, observation))
    rows = row_numbers(setup.coupled, observation, context)
    return summed(setup.coupled, network.embedding[setup.seeds, rows])


def ask(state: NetworkState, setup: Setup, observation: Tensor, context: Tensor) -> Tensor:
    """The online network's [seeds, batch, actions], in its own units."""
    given = inputs(state, setup, state.online, observation, context)
    return by_action(setup.coupled, forward(state.online, given)[-1])
