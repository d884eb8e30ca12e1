"""The target network and its soft updates.

An online embedding row is constant between the batches that use it, so the soft updates that its
target row missed have a closed form. That keeps the cost of a step free of the number of states.
"""

import torch
from torch import Tensor

from madqn.agents.deep.state import NetworkState, Setup, outputs
from madqn.core.trees import leaves, replace_seeds


def soft_update(state: NetworkState, setup: Setup, active: Tensor) -> None:
    due = active & (state.experience.actor.step % setup.td.target_every == 0)
    share = (setup.td.tau * due).view(-1, 1, 1)
    for target, online in zip(leaves(state.target.dense), leaves(state.online.dense), strict=True):
        target += (online - target).mul_(share)


def copy_online(state: NetworkState, seeds: Tensor) -> None:
    replace_seeds(state.target.dense, state.online.dense, seeds)
    if state.stamps is not None:
        state.stamps[seeds] = -(2**60)  # After so many soft updates, only the online rows are left.


def target_outputs(
    state: NetworkState, setup: Setup, observation: Tensor, context: Tensor, noise: Tensor
) -> Tensor:
    weights = state.target
    if state.stamps is not None:
        rows = state.coupling.rows(observation, context)
        weights = weights._replace(embedding=current_rows(state, setup, rows))
    return outputs(state, setup.network, weights, observation, noise)


def catch_up(state: NetworkState, setup: Setup, rows: Tensor, due: Tensor) -> None:
    """Store the target's rows before their online rows change."""
    assert state.target.embedding is not None and state.stamps is not None
    current = current_rows(state, setup, rows)
    written = (setup.seeds, rows.where(due[:, None], state.stamps.shape[1] - 1))
    state.target.embedding[written] = current.masked_fill(~due.view(-1, 1, 1), 0)
    state.stamps[written] = _soft_updates(state, setup) * due[:, None]


def current_rows(state: NetworkState, setup: Setup, rows: Tensor) -> Tensor:
    assert state.online.embedding is not None and state.target.embedding is not None
    assert state.stamps is not None
    missed = (_soft_updates(state, setup) - state.stamps[setup.seeds, rows]).clamp(min=0)
    left = (1 - setup.td.tau.double()).pow(missed).to(torch.float32)
    online = state.online.embedding[setup.seeds, rows]
    return online + left[..., None] * (state.target.embedding[setup.seeds, rows] - online)


def _soft_updates(state: NetworkState, setup: Setup) -> Tensor:
    """[seeds, 1]: how many came before this step's."""
    return (state.experience.actor.step[:, None] - 1).clamp(min=0) // setup.td.target_every
