"""Solving a batch of estimated MDPs from a warm start."""

import numpy as np
import torch
from torch import Tensor

from madqn.core.formulas import bellman_target
from madqn.core.jit import kernel
from madqn.core.mdp import MDP
from madqn.core.trees import as_arrays
from madqn.planning.iteration import iterate

_MOST_SWEEPS = 2_000
_SWEEPS_A_ROUND = 10


def solve_warm(
    model: MDP,
    rewards: Tensor,
    gamma: Tensor,
    q: Tensor,
    tolerance: Tensor,
    conserving: bool = False,
) -> Tensor:
    """The optimal Q of the model's transitions under `rewards`, starting from `q`.

    Both are [seeds, contexts, states, actions]. `gamma` (below 1) and `tolerance` are [seeds].
    The work is capped, since the next call goes on from where this one stops.
    """
    values = model.best(q).double().contiguous()
    allowed = rewards.where(model.legal[:, None], -torch.inf).contiguous()
    settled = torch.zeros_like(gamma, dtype=torch.bool)
    if not values.is_cpu:
        swept, settled = solve_together(model, allowed, gamma, values, tolerance)
        values = swept.where(settled.view(-1, 1, 1), values)
    # Plain sweeps crawl where gamma is near 1, so there the CPU's solver takes over.
    if not settled.all():
        host = values.cpu()
        parts = (
            model.offsets,
            model.successors,
            model.probabilities,
            allowed,
            gamma,
            host,
            tolerance,
        )
        _solve_each(*as_arrays((*parts, settled)), conserving)
        values = host.to(values)
    return bellman_target(rewards, 0.0, gamma.view(-1, 1, 1, 1), model.expect(values))


def solve_together(
    model: MDP, rewards: Tensor, gamma: Tensor, values: Tensor, tolerance: Tensor
) -> tuple[Tensor, Tensor]:
    """Value iteration on all seeds at once, which suits a GPU. Also which seeds it settled."""
    unsettled = torch.ones_like(gamma, dtype=torch.bool)
    for _ in range(_MOST_SWEEPS // _SWEEPS_A_ROUND):
        swept = values
        for _ in range(_SWEEPS_A_ROUND):
            last, swept = swept, model.sweep(swept, rewards, gamma.view(-1, 1, 1, 1))
        values = swept.where(unsettled.view(-1, 1, 1), values)
        unsettled &= (swept - last).abs().amax((1, 2)) * gamma > tolerance * (1 - gamma)
        if not unsettled.any():
            break
    return values, ~unsettled


@kernel
def _solve_each(
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    gamma: np.ndarray,
    values: np.ndarray,
    tolerance: np.ndarray,
    settled: np.ndarray,
    conserving: bool,
) -> None:
    seeds, contexts, states, actions = rewards.shape
    for seed in range(seeds):
        own = offsets[seed * states * actions : (seed + 1) * states * actions + 1]
        for context in range(0 if settled[seed] else contexts):
            iterate(
                own - own[0],
                successors[own[0] : own[-1]],
                probabilities[own[0] : own[-1]],
                rewards[seed, context],
                gamma[seed],
                values[seed, context],
                tolerance[seed],
                np.int64(_MOST_SWEEPS // _SWEEPS_A_ROUND),
                conserving,
            )
