"""The target network and its soft updates.

An online embedding row is constant between the batches that use it, so the soft updates that its
target row missed have a closed form. That keeps the cost of a step free of the number of states.
"""

import torch
from torch import Tensor

from madqn.core.trees import leaves, replace_seeds
from madqn.deep import queries
from madqn.deep.adam import Rows
from madqn.deep.network import forward
from madqn.deep.state import NetworkState, Setup


def soft_update(state: NetworkState, setup: Setup, active: Tensor) -> None:
    due = active & (state.experience.walk.step % setup.tuning.target_every == 0)
    share = (setup.tuning.tau * due).view(-1, 1, 1)
    for target, online in zip(leaves(state.target.dense), leaves(state.online.dense), strict=True):
        target += (online - target).mul_(share)


def copy_online(state: NetworkState, seeds: Tensor) -> None:
    replace_seeds(state.target.dense, state.online.dense, seeds)
    if state.stamps is not None:
        state.stamps[seeds] = -(2**60)  # After so many soft updates, only the online rows are left.


def ask_target(state: NetworkState, setup: Setup, observation: Tensor, context: Tensor) -> Tensor:
    if state.stamps is None:
        inputs = queries.inputs(state, setup, state.target, observation, context)
    else:
        rows = (setup.seeds, queries.row_numbers(setup.coupled, observation, context))
        inputs = queries.summed(setup.coupled, _current_rows(state, setup, rows))
    return queries.by_action(setup.coupled, forward(state.target, inputs)[-1])


def catch_up(state: NetworkState, setup: Setup, rows: Rows, due: Tensor) -> None:
    """Store the target's rows before their online rows change."""
    assert state.target.embedding is not None and state.stamps is not None
    current = _current_rows(state, setup, rows)
    written = (setup.seeds, rows[1].where(due[:, None], state.stamps.shape[1] - 1))
    state.target.embedding[written] = current.masked_fill(~due.view(-1, 1, 1), 0)
    state.stamps[written] = _soft_updates(state, setup) * due[:, None]


def _current_rows(state: NetworkState, setup: Setup, rows: Rows) -> Tensor:
    assert state.online.embedding is not None and state.target.embedding is not None
    assert state.stamps is not None
    missed = (_soft_updates(state, setup) - state.stamps[rows]).clamp(min=0)
    left = (1 - setup.tuning.tau.double()).pow(missed).to(torch.float32)
    online = state.online.embedding[rows]
    return online + left[..., None] * (state.target.embedding[rows] - online)


def _soft_updates(state: NetworkState, setup: Setup) -> Tensor:
    """[seeds, 1]: how many came before this step's."""
    return (state.experience.walk.step[:, None] - 1).clamp(min=0) // setup.tuning.target_every
