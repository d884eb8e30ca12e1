"""Everything that the network learner's step reads and writes."""

from typing import NamedTuple

import torch
from torch import Tensor

from madqn.agents.deep import history
from madqn.agents.deep.network import Network, Units, Weights
from madqn.agents.replay import Priorities
from madqn.core.coupling import Coupling
from madqn.core.experience import Experience, Rules
from madqn.core.simulator import Simulator
from madqn.models.model import Imagined
from madqn.nn.moments import Moments


class Adam(NamedTuple):
    mean: Weights
    square: Weights
    powers: Tensor


class NetworkState(NamedTuple):
    experience: Experience
    priorities: Priorities | None
    coupling: Coupling
    online: Weights
    target: Weights
    stamps: Tensor | None
    """[seeds, rows]: how many soft updates each row of the target's embedding has had."""
    units: Units
    adam: Adam
    moments: Moments | None
    """Of the observations, where they are standardised."""
    fitted_q: Tensor | None
    """[seeds, contexts, states, actions]: the last MBUpdate's targets, or NaN."""
    fitted_at: Tensor
    """[seeds]: the steps that it had seen."""
    td_share: Tensor | None
    """[seeds]: the share of the learning rate that a model of vectors leaves to TD updates."""
    history_scale: Tensor | None
    """[seeds, 1, width]: what a history is multiplied by; 0 until a seed is found to need one."""
    imagined: Imagined | None


class Hyperparameters(NamedTuple):
    """Tensors rather than constants, so that one compiled step serves all their values."""

    lr: Tensor
    tau: Tensor
    train_every: Tensor
    target_every: Tensor
    learning_starts: Tensor
    huber: Tensor | None
    max_grad_norm: Tensor | None


class Setup(NamedTuple):
    """What stays the same through a run."""

    network: Network
    rules: Rules
    td: Hyperparameters
    discounts: Tensor
    """Gamma to the powers 0 to `n_step`."""
    simulator: Simulator | None
    seeds: Tensor
    """[seeds, 1]: 0, 1, 2 and so on, to index with."""
    lanes: Tensor
    """The lanes of all the draws of a step, in the order of `Draws`."""
    lane_counts: tuple[int, ...]
    actions: int
    guided: bool
    double: bool
    masked: bool
    history: int
    """The earlier steps that are read."""
    imagines: bool


class Draws(NamedTuple):
    """[seeds, lanes] each."""

    explore: Tensor
    tie: Tensor
    outcome: Tensor
    outcome_alias: Tensor
    start: Tensor
    start_alias: Tensor
    replay: Tensor
    context: Tensor
    noise: Tensor
    """For the user's own network: in acting, in a loss, and twice in its target."""
    imagined: Tensor


def outputs(
    state: NetworkState,
    network: Network,
    weights: Weights,
    observation: Tensor,
    noise: Tensor | None,
) -> Tensor:
    """[seeds, batch, actions] in the network's units. An embedding has only the batch's rows."""
    if weights.embedding is not None:
        return network(weights, state.coupling.combined(weights.embedding))
    return network(weights, standardised(state, network.features(weights, observation)), noise)


def standardised(state: NetworkState, features: Tensor) -> Tensor:
    moments, scale = state.moments, state.history_scale
    if scale is None:
        return features if moments is None else moments.standardised(features)
    width = state.experience.actor.observation.shape[2]
    here, earlier = features.tensor_split([width], 2)
    here = here.float() if moments is None else moments.standardised(here)
    return history.joined(here, earlier, scale)


def with_history(
    state: NetworkState, setup: Setup, observation: Tensor, step: Tensor, stored: Tensor
) -> Tensor:
    """`observation` [seeds, batch] as it was seen at `step`."""
    if not setup.history:
        return observation
    earlier = history.history_before(
        state.experience.replay,
        setup.seeds,
        step,
        observation,
        stored,
        setup.history,
        setup.actions,
    )
    return torch.cat([observation, earlier], 2)


def seen_now(state: NetworkState, setup: Setup) -> Tensor:
    actor = state.experience.actor
    return with_history(state, setup, actor.observation, actor.step[:, None], actor.step)


def online_weights(
    state: NetworkState, setup: Setup, observation: Tensor, context: Tensor
) -> Weights:
    """With only the rows of the embedding that these need."""
    if (embedding := state.online.embedding) is None:
        return state.online
    return state.online._replace(
        embedding=embedding[setup.seeds, state.coupling.rows(observation, context)]
    )


def online_outputs(
    state: NetworkState,
    setup: Setup,
    observation: Tensor,
    context: Tensor,
    noise: Tensor | None = None,
) -> Tensor:
    weights = online_weights(state, setup, observation, context)
    return outputs(state, setup.network, weights, observation, noise)
