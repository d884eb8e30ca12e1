"""A step of Adam that touches only the rows of the embedding that a batch used."""

import torch
from torch import Tensor

from madqn.agents.deep.network import Weights
from madqn.agents.deep.state import NetworkState, Setup
from madqn.agents.deep.target import catch_up
from madqn.core.trees import leaves, map_leaves
from madqn.nn.adam import adam_step
from madqn.nn.layers import product


def descend(state: NetworkState, setup: Setup, slopes: Weights, rows: Tensor, due: Tensor) -> None:
    """`slopes.embedding` has one row for each use of one of `rows`."""
    summed = slopes
    if slopes.embedding is not None:  # A row that repeats gets its whole gradient each time.
        same = rows[:, :, None] == rows[:, None]
        summed = slopes._replace(embedding=product(same.float(), slopes.embedding))
        catch_up(state, setup, rows, due)
    if setup.td.max_grad_norm is not None:
        summed = _clipped(summed, slopes, setup.td.max_grad_norm)
    lr = setup.td.lr if state.td_share is None else setup.td.lr * state.td_share
    update = adam_step(state.adam.powers, lr, due)
    kept = (state.online, state.adam.mean, state.adam.square)
    for tensors in zip(*(leaves(part.dense) for part in (*kept, summed)), strict=True):
        update(*tensors)
    if tables := [part.embedding for part in kept if part.embedding is not None]:
        used = [table[setup.seeds, rows] for table in tables]
        update(*used, summed.embedding)
        for table, values in zip(tables, used, strict=True):
            table[setup.seeds, rows] = values


def _clipped(summed: Weights, by_use: Weights, limit: Tensor) -> Weights:
    """Multiplying by `by_use`, where repeats are not yet summed, counts each embedding row once."""
    pairs = zip(leaves(summed), leaves(by_use), strict=True)
    square = torch.stack([(a * b).sum((1, 2), dtype=torch.float64) for a, b in pairs]).sum(0)
    factor = (limit * square.float().clamp(min=1e-30).rsqrt()).clamp(max=1).view(-1, 1, 1)
    return map_leaves(factor.mul, summed)
