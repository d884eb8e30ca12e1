"""The sparse product behind every sweep, in the layout that is fastest on each device."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from madqn.core.formulas import bellman_target
from madqn.core.jit import kernel

Expectation = Callable[[Tensor], Tensor]

_WORTH_COMPILING = 20_000_000
"""Entries. Below this, all the sweeps of a run take less time than compiling one."""


def expectation(
    shape: torch.Size, offsets: Tensor, successors: Tensor, probabilities: Tensor
) -> Expectation:
    """The function behind `MDP.expect`, for a model of `shape` [batch, states, actions]."""
    if offsets.is_cpu:
        return partial(_by_rows, shape, offsets.numpy(), successors.numpy(), probabilities.numpy())
    return on_device(shape, offsets, successors, probabilities)


def on_device(
    shape: torch.Size, offsets: Tensor, successors: Tensor, probabilities: Tensor
) -> Expectation:
    """Pad the rows to one length and gather, unless padding would double the memory."""
    lengths = offsets.diff()
    width = int(lengths.max())
    row = torch.repeat_interleave(lengths)
    member_start = row // (shape[1] * shape[2]) * shape[1]
    column = (successors + member_start).int()
    if width * len(lengths) > 2 * len(column):
        product = partial(_bags, offsets[:-1].int(), column, probabilities)
    else:
        slot = torch.arange(len(row), device=row.device) - offsets[row]
        columns, weights = (
            entries.new_zeros(width, len(lengths)).index_put_((slot, row), entries)
            for entries in (column, probabilities)
        )
        product = partial(_gather, columns, weights)

    def expect(values: Tensor) -> Tensor:
        by_state = values.transpose(1, 2).flatten(0, 1).to(probabilities.dtype)
        return product(by_state).view(*shape, -1).permute(0, 3, 1, 2)

    return expect


def _gather(columns: Tensor, weights: Tensor, values: Tensor) -> Tensor:
    return (values[columns] * weights[..., None]).sum(0)


def sweeper(successors: Tensor) -> Callable[..., Tensor]:
    """`sweep`; for a large model on a GPU, fused into one pass over its memory."""
    return _fused() if successors.is_cuda and len(successors) > _WORTH_COMPILING else sweep


def sweep(expect: Expectation, values: Tensor, rewards: Tensor, gamma: Tensor | float) -> Tensor:
    return bellman_target(rewards, 0.0, gamma, expect(values)).amax(-1)


@cache
def _fused() -> Callable[..., Tensor]:
    """Or plain, where torch cannot compile for a GPU, as without Triton."""
    chosen = [torch.compile(sweep)]

    def fused(*arguments: Any) -> Tensor:
        try:
            return chosen[0](*arguments)
        except torch._dynamo.exc.TorchDynamoException:
            chosen[0] = sweep
            return sweep(*arguments)

    return fused


def _bags(offsets: Tensor, columns: Tensor, weights: Tensor, values: Tensor) -> Tensor:
    return torch.nn.functional.embedding_bag(
        columns, values, offsets, mode="sum", per_sample_weights=weights
    )


def _by_rows(
    shape: torch.Size,
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    values: Tensor,
) -> Tensor:
    result = np.empty((*values.shape[:2], shape[1] * shape[2]))
    _multiply(offsets, successors, probabilities, values.double().contiguous().numpy(), result)
    return torch.from_numpy(result).view(*values.shape, shape[2])


@kernel
def _multiply(
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    values: np.ndarray,
    result: np.ndarray,
) -> None:
    batch, contexts, pairs = result.shape
    for member in range(batch):
        for context in range(contexts):
            for pair in range(pairs):
                row = member * pairs + pair
                total = 0.0
                for at in range(offsets[row], offsets[row + 1]):
                    total += probabilities[at] * values[member, context, successors[at]]
                result[member, context, pair] = total
