"""The empirical model (MAQL Eq. 2), for all seeds at once and on the training device."""

from dataclasses import replace

import torch
from torch import Tensor

from madqn.core.counted import CountedMDP, sum_by
from madqn.core.experience import Experience
from madqn.models.model import Estimate
from madqn.models.support import is_supported


class Counts:
    """Counts and rewards for each distinct (seed, state, action, next state or termination)."""

    def __init__(self, experience: Experience) -> None:
        self.experience, self.shape = experience, experience.visitation.visits.shape
        seeds, device = self.shape[0], experience.actor.step.device
        self.keys = torch.zeros(0, dtype=torch.int64, device=device)
        """Sorted. The next state `states` stands for termination."""
        self.moments = torch.zeros(0, 3, dtype=torch.float64, device=device)
        self.counted = torch.zeros(seeds, dtype=torch.int64, device=device)
        """How many of each seed's steps are in the counts."""

    def observe(self) -> None:
        replay, steps = self.experience.replay, self.experience.actor.step
        fresh = steps - self.counted
        seed = torch.repeat_interleave(fresh)
        step = torch.arange(len(seed), device=seed.device) + (steps - fresh.cumsum(0))[seed]
        slot = step % self.experience.capacity
        self.add(seed[:, None], *(column[seed, slot] for column in replay[:5]))
        self.counted.copy_(steps)

    def estimate(self, seen_only: bool, supported_only: bool) -> Estimate:
        mdp = self.counted_mdp(seen_only)
        if supported_only:
            mdp = replace(mdp, legal=mdp.legal & is_supported(mdp.visits * mdp.legal))
        return Estimate(mdp, mdp.state_ids, mdp.state_ids)

    def metrics(self) -> dict[str, Tensor]:
        return {}

    def saved(self) -> dict[str, Tensor]:
        return {"keys": self.keys, "moments": self.moments, "counted": self.counted}

    def restore(self, saved: dict[str, Tensor]) -> None:
        self.keys, self.moments, self.counted = (
            saved[name].to(kept) for name, kept in self.saved().items()
        )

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

    def counted_mdp(self, seen_only: bool) -> CountedMDP:
        (seeds, states, actions), legal = self.shape, self.experience.visitation.legal
        state_ids = self.seen_states() if seen_only else torch.arange(states, device=legal.device)
        pair, next_state = self.keys // (states + 1), self.keys % (states + 1)
        state = torch.searchsorted(state_ids, pair // actions % states)
        rows = (pair // (states * actions) * len(state_ids) + state) * actions + pair % actions
        shape = (seeds, len(state_ids), actions)
        size = seeds * len(state_ids) * actions
        visits, rewards = (sum_by(rows, self.moments[:, at], size) for at in range(2))
        live = next_state < states
        return CountedMDP(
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
