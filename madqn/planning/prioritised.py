"""Prioritised sweeping: back up first the states whose successors have changed most."""

import heapq
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from madqn.core.errors import InputError
from madqn.core.formulas import bellman_target
from madqn.core.jit import kernel
from madqn.core.mdp import MDP
from madqn.core.pricing import Pricing
from madqn.planning.mbupdate import Targets, backup


@dataclass(frozen=True)
class PrioritisedSweeping:
    """Changes as many state values as `k` sweeps would, largest first, on the CPU."""

    k: int = 10
    seen_states_only = True

    def __call__(self, q: Tensor, model: MDP, pricing: Pricing, gamma: float) -> Targets:
        if pricing.is_relative(gamma):
            raise InputError("Prioritised sweeping needs a gamma below 1 for indices.")
        values = model.best(q).cpu().contiguous()
        targets = backup(q, model, pricing, gamma).cpu().contiguous()
        host = model.to("cpu")
        rows = torch.repeat_interleave(host.offsets.diff())
        entered = rows // (host.states * host.actions) * host.states + host.successors
        entered, order = entered.sort(stable=True)
        first = torch.searchsorted(entered, torch.arange(host.batch * host.states + 1))
        budgets = self.k * host.visited.any(-1).sum(1)
        parts = (
            targets,
            values,
            host.legal,
            first,
            rows[order],
            host.probabilities[order],
            budgets,
        )
        _propagate(*(part.contiguous().numpy() for part in parts), gamma)
        return Targets(targets.to(q.device), model.visited)


@kernel
def _propagate(
    q: np.ndarray,
    values: np.ndarray,
    legal: np.ndarray,
    first: np.ndarray,
    predecessors: np.ndarray,
    probabilities: np.ndarray,
    budgets: np.ndarray,
    gamma: float,
) -> None:
    """`q` is the backup of `values`, and stays so as each value changes."""
    seeds, contexts, states, actions = q.shape
    for seed, context in np.ndindex(seeds, contexts):
        table, value = q[seed, context], values[seed, context]
        pending = np.array([_best(table[s], legal[seed, s]) - value[s] for s in range(states)])
        queue = [(-abs(pending[state]), state) for state in range(states)]
        heapq.heapify(queue)
        budget = budgets[seed]
        while queue and budget:
            priority, state = heapq.heappop(queue)
            change = pending[state]
            if priority != -abs(change) or not change:
                continue
            value[state] += change
            pending[state] = 0
            budget -= 1
            for at in range(first[seed * states + state], first[seed * states + state + 1]):
                before, action = divmod(predecessors[at] % (states * actions), actions)
                discount = gamma * probabilities[at]
                table[before, action] += bellman_target(0.0, 0.0, discount, change)
                pending[before] = _best(table[before], legal[seed, before]) - value[before]
                heapq.heappush(queue, (-abs(pending[before]), before))


@kernel
def _best(q: np.ndarray, legal: np.ndarray) -> float:
    best = -np.inf
    for action in range(len(q)):
        if legal[action]:
            best = max(best, q[action])
    return best
