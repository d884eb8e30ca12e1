"""The empirical model (MAQL Eq. 2), for all seeds at once and on the training device."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from madqn.core.counted import CountedMDP, sum_by
from madqn.core.experience import Experience
from madqn.core.trees import as_arrays
from madqn.models.changes import find_changes
from madqn.models.model import Estimate
from madqn.models.support import is_supported

_STALE_SAMPLES = 2
"""What a pair did before the world changed elsewhere counts as this many samples at most."""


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
        self.changed_at, self.changes = (torch.zeros_like(self.counted) for _ in range(2))
        """The step from which each seed's world has stayed the same, and how often it has not."""

    def observe(self) -> None:
        replay, steps = self.experience.replay, self.experience.actor.step
        fresh = steps - self.counted
        seed = torch.repeat_interleave(fresh)
        step = torch.arange(len(seed), device=seed.device) + (steps - fresh.cumsum(0))[seed]
        slot = step % self.experience.capacity
        self.add(seed[:, None], *(column[seed, slot] for column in replay[:5]))
        self.counted.copy_(steps)

    def forget(self, due: Tensor) -> None:
        """For the seeds that are `due`, drop what a change in the world has outdated."""
        clocks = (self.counted, self.changed_at, self.changes, due)
        for seed, (step, since, changes, is_due) in enumerate(zip(*as_arrays(clocks), strict=True)):
            if is_due and not since:
                self.changed_at[seed] = int(step)  # Stored data may be in any order.
            elif is_due and step > since:
                # A state that is partly hidden looks like one change after another, so each
                # takes twice the evidence of the last.
                first = max(since, step - self.experience.capacity, step // 2)
                self._forget(seed, int(first), int(step), 3 * math.log(step) * 2.0**changes)

    def estimate(self, seen_only: bool, supported_only: bool) -> Estimate:
        mdp = self.counted_mdp(seen_only)
        if supported_only:
            mdp = replace(mdp, legal=mdp.legal & is_supported(mdp.visits * mdp.legal))
        return Estimate(mdp, mdp.state_ids, mdp.state_ids)

    def metrics(self) -> dict[str, Tensor]:
        return {}

    def saved(self) -> dict[str, Tensor]:
        tensors = {"keys": self.keys, "moments": self.moments, "counted": self.counted}
        return tensors | {"changed_at": self.changed_at, "changes": self.changes}

    def restore(self, saved: dict[str, Tensor]) -> None:
        self.keys, self.moments, self.counted, self.changed_at, self.changes = (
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
        keys = self._keys_of(seed, state, action, next_state, terminated)
        place = torch.searchsorted(self.keys, keys)
        unseen = torch.cat([self.keys, keys.new_full((1,), -1)])[place] != keys
        if unseen.any():
            self._insert(keys[unseen].unique())
            place = torch.searchsorted(self.keys, keys)
        self.moments.index_add_(0, place, _moments_of(reward.flatten()))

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

    def _keys_of(
        self, seed: Tensor | int, state: Tensor, action: Tensor, next_state: Tensor, ended: Tensor
    ) -> Tensor:
        _, states, actions = self.shape
        pair = (seed * states + state) * actions + action
        return (pair * (states + 1) + next_state.masked_fill(ended, states)).flatten()

    def _forget(self, seed: int, first: int, last: int, threshold: float) -> None:
        """If a pair changed between these steps, it loses its earlier counts. The others keep a
        trace of theirs, and are untried again unless they were visited since."""
        (_, states, actions), (_, replay, _, known) = self.shape, self.experience
        slots = torch.arange(first, last, device=self.keys.device) % self.experience.capacity
        state, action, reward, next_state, ended = (part[seed, slots, 0] for part in replay[:5])
        bounds = self.keys.new_tensor([seed, seed + 1]) * states * actions * (states + 1)
        own = slice(*torch.searchsorted(self.keys, bounds).tolist())
        keys, moments = self.keys[own], self.moments[own]
        entries = torch.searchsorted(keys, self._keys_of(seed, state, action, next_state, ended))
        _, pairs, sizes = (keys // (states + 1)).unique_consecutive(
            return_inverse=True, return_counts=True
        )
        offsets = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
        found = find_changes(
            *as_arrays((offsets, moments, pairs[entries], entries, reward)), threshold
        )
        if found.max() < 0:
            return

        since = slice(int(found.max()), None)
        late = torch.zeros_like(moments).index_add_(0, entries[since], _moments_of(reward[since]))
        early = moments - late
        kept = (_STALE_SAMPLES / sum_by(pairs, early[:, 0], len(sizes))).clamp(0, 1)
        kept = (kept * torch.from_numpy(found < 0).to(kept))[pairs] * (early[:, 0] > 1e-9)
        moments.copy_(late + early * kept[:, None])
        remains = self.moments[:, 0] > 0
        self.keys, self.moments = self.keys[remains], self.moments[remains]
        visited = (state * actions + action)[since].bincount(minlength=states * actions)
        known.visits[seed] = visited.view(states, actions)
        self.changed_at[seed] = first + since.start
        self.changes[seed] += 1


def _moments_of(reward: Tensor) -> Tensor:
    return torch.stack([torch.ones_like(reward), reward, reward**2], 1)
