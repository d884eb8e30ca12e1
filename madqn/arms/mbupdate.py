"""The default MBUpdate for arms: solve each type's empirical arm, for its indices or its prices."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from madqn.arms.smoothing import positions_of, share_between_actions
from madqn.core.mdp import MDP
from madqn.core.memory import require_memory
from madqn.core.pricing import Pricing
from madqn.planning.indices import estimate_gittins, estimate_indices
from madqn.planning.mbupdate import Targets
from madqn.planning.model_solving import reward_size
from madqn.planning.warm import solve_warm

_NEARLY_ONE = 1 - 1e-5
"""Relative values at this discount stand in for those of the average reward."""


@dataclass(frozen=True)
class SolveArms:
    """An untried pair borrows from the state's other actions, and an unseen state from its type."""

    tolerance: float = 1e-3

    def __call__(self, q: Tensor, model: MDP, pricing: Pricing, gamma: float) -> Targets:
        q, prices, sizes = q.clone(), pricing.prices.clone(), pricing.arms.sizes
        tolerance = self.tolerance * reward_size(model)
        for size in np.unique(sizes).tolist():
            kinds = torch.as_tensor(np.flatnonzero(sizes == size), device=q.device)
            states = pricing.references[0, kinds, None] + torch.arange(size, device=q.device)
            P, R = _dense_arms(model, pricing, kinds, states)
            if pricing.indexed:
                prices[:, :size, kinds] = _prices(P, R, pricing, gamma).mT
            if pricing.rule == "gittins":
                P[..., 0, :], R[..., 0] = 0, 0
            # The types of one size join the seeds as members of one batch.
            charges = (prices[:, :, kinds, None] * pricing.cost[kinds]).transpose(1, 2)
            arms = _sparse(P.flatten(0, 1), R.flatten(0, 1), model.legal[:, states].flatten(0, 1))
            solved = solve_warm(
                arms,
                (R[:, :, None] - charges[:, :, :, None]).flatten(0, 1),
                R.new_full((arms.batch,), min(gamma, _NEARLY_ONE)),
                q[:, :, states].transpose(1, 2).flatten(0, 1),
                tolerance.repeat_interleave(len(kinds)) * (1 if gamma < 1 else 1e4),
                conserving=pricing.rule != "gittins",
            )
            q[:, :, states] = solved.unflatten(0, (-1, len(kinds))).transpose(1, 2)
        if pricing.is_relative(gamma):
            q -= _NEARLY_ONE * pricing.baseline(q)
        used = (
            torch.arange(q.shape[1], device=q.device)[:, None] < pricing.counts[pricing.state_types]
        )
        return Targets(q, model.legal[:, None] & used[..., None], prices)


def _dense_arms(
    model: MDP, pricing: Pricing, kinds: Tensor, states: Tensor
) -> tuple[Tensor, Tensor]:
    """P [seeds, types, size, actions, size] and R [seeds, types, size, actions]."""
    size = states.shape[1]
    require_memory(40 * model.batch * states.numel() * model.actions * size, "Solving these arms")
    row = torch.repeat_interleave(model.offsets.diff())
    position = torch.full_like(pricing.state_types, -1)
    position[states.flatten()] = torch.arange(states.numel(), device=row.device)
    pair, action = row // model.actions, row % model.actions
    place = position[pair % model.states]
    entries = (pair // model.states, place, action, position[model.successors] % size)
    P = model.rewards.new_zeros(model.batch, states.numel(), model.actions, size)
    P[tuple(index[place >= 0] for index in entries)] = model.probabilities[place >= 0]

    # The reward rides along as one more column, since it is averaged in the same way.
    means = torch.cat([P.unflatten(1, states.shape), model.rewards[:, states, :, None]], -1)
    visits = model.visits[:, states, :, None]
    of_state, of_type = (
        (means * visits).sum(axes, keepdim=True) / visits.sum(axes, keepdim=True)
        for axes in (3, (2, 3))
    )
    of_type[..., :-1] = 1 / size
    of_state = of_state.where(~of_state.isnan(), of_type.nan_to_num())
    means = means.where(visits > 0, of_state)
    if pricing.arms.levels is not None:
        positions = torch.as_tensor(positions_of(pricing.arms.levels), device=row.device)[kinds]
        means = share_between_actions(means, visits[..., 0], positions)
    P = means[..., :-1].clamp(min=0)
    return P / P.sum(-1, keepdim=True), means[..., -1]


def _prices(P: Tensor, R: Tensor, pricing: Pricing, gamma: float) -> Tensor:
    (P0, P1), (R0, R1) = (part.movedim(3, 0).numpy(force=True) for part in (P, R))
    if pricing.rule == "gittins":
        return P.new_tensor(estimate_gittins(P1, R1, gamma) / (1 - gamma))
    return P.new_tensor(estimate_indices(P0, P1, R0, R1, gamma)[0])


def _sparse(P: Tensor, R: Tensor, legal: Tensor) -> MDP:
    rows = P.flatten(0, 2)
    offsets = torch.nn.functional.pad(rows.count_nonzero(1).cumsum(0), (1, 0))
    return MDP(R, legal, offsets, rows.nonzero()[:, 1].int(), rows[rows != 0], torch.ones_like(R))
