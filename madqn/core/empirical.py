"""The empirical model (MAQL Eq. 2), for all seeds at once and on the training device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from madqn.core.experience import Replay
from madqn.core.mdp import MDP


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate(MDP):
    """An MDP estimated from samples. A pair that was never visited has an empty row."""

    state_ids: Tensor
    """[states]: the problem's number for each state of this model."""
    rows: Tensor
    """[entries]: the row of each entry."""
    moments: Tensor
    """[entries, 3]: the count, the sum of rewards and the sum of their squares."""

    def scatter(self, values: Tensor, gamma: float) -> Tensor:
        """[seeds, states, actions]: each pair's sum of squared deviations of its sampled targets.

        `values` is [seeds, states].
        """
        count, rewards, squares = self.moments.unbind(1)
        member = self.rows // (self.states * self.actions)
        ahead = gamma * values[member, self.successors] * (self.probabilities > 0)
        means = rewards / count + ahead
        overall = self.total(count * means) / self.visits.clamp(min=1)
        between = count * (means - overall.flatten()[self.rows]) ** 2
        within = squares - rewards**2 / count
        # What is left of equal rewards after that subtraction is rounding.
        return self.total(between + within * (within > 1e-10 * squares))

    def total(self, entries: Tensor) -> Tensor:
        """Sum one value an entry into [seeds, states, actions]."""
        return _sum_by(self.rows, entries, self.rewards.numel()).view_as(self.rewards)


class EmpiricalModel:
    """Counts and rewards for each distinct (seed, state, action, next state or termination)."""

    def __init__(self, seeds: int, states: int, actions: int, device: torch.device) -> None:
        self.shape = (seeds, states, actions)
        self.keys = torch.zeros(0, dtype=torch.int64, device=device)
        """Sorted. The next state `states` stands for termination."""
        self.moments = torch.zeros(0, 3, dtype=torch.float64, device=device)
        self.counted = torch.zeros(seeds, dtype=torch.int64, device=device)
        """How many of each seed's steps are in the counts."""

    def absorb(self, replay: Replay, steps: Tensor) -> None:
        """Count the transitions that reached the replay ring since the last call."""
        fresh = steps - self.counted
        seed = torch.repeat_interleave(fresh)
        step = torch.arange(len(seed), device=seed.device) + (steps - fresh.cumsum(0))[seed]
        slot = step % (replay.reward.shape[1] - 1)
        self.add(seed[:, None], *(column[seed, slot] for column in replay))
        self.counted.copy_(steps)

    def add(
        self,
        seed: Tensor,
        state: Tensor,
        action: Tensor,
        reward: Tensor,
        next_state: Tensor,
        terminated: Tensor,
    ) -> None:
        _, states, actions = self.shape
        pair = (seed * states + state) * actions + action
        keys = (pair * (states + 1) + next_state.masked_fill(terminated, states)).flatten()
        place = torch.searchsorted(self.keys, keys)
        unseen = torch.cat([self.keys, keys.new_full((1,), -1)])[place] != keys
        if unseen.any():
            self._insert(keys[unseen].unique())
            place = torch.searchsorted(self.keys, keys)
        reward = reward.flatten()
        self.moments.index_add_(
            0, place, torch.stack([torch.ones_like(reward), reward, reward**2], 1)
        )

    def seen_states(self) -> Tensor:
        """The states that any seed has left or entered, in order."""
        _, states, actions = self.shape
        seen = torch.zeros(states + 1, dtype=torch.bool, device=self.keys.device)
        seen[self.keys % (states + 1)] = True
        seen[self.keys // ((states + 1) * actions) % states] = True
        return seen[:states].nonzero()[:, 0]

    def estimate(self, state_ids: Tensor, legal: Tensor) -> Estimate:
        """The model over `state_ids`, which are in order and include all that were seen."""
        seeds, states, actions = self.shape
        pair, next_state = self.keys // (states + 1), self.keys % (states + 1)
        state = torch.searchsorted(state_ids, pair // actions % states)
        rows = (pair // (states * actions) * len(state_ids) + state) * actions + pair % actions
        shape = (seeds, len(state_ids), actions)
        size = seeds * len(state_ids) * actions
        visits, rewards = (_sum_by(rows, self.moments[:, at], size) for at in range(2))
        live = next_state < states
        return Estimate(
            rewards=(rewards / visits.clamp(min=1)).view(shape),
            legal=legal[:, state_ids],
            offsets=torch.nn.functional.pad(rows.bincount(minlength=size).cumsum(0), (1, 0)),
            successors=(torch.searchsorted(state_ids, next_state) * live).int(),
            probabilities=self.moments[:, 0] / visits[rows] * live,
            visits=visits.view(shape),
            state_ids=state_ids,
            rows=rows,
            moments=self.moments,
        )

    def _insert(self, keys: Tensor) -> None:
        self.keys, order = torch.cat([self.keys, keys]).sort()
        self.moments = torch.cat([self.moments, self.moments.new_zeros(len(keys), 3)])[order]


def _sum_by(index: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).index_add_(0, index, values)
