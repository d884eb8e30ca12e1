"""The seeds' own MDPs as one batch, with the learner's values beyond their frontiers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from madqn.core.experience import Experience
from madqn.core.mdp import MDP
from madqn.models.model import Estimate, QFunction
from madqn.models.parts.coding import Coding
from madqn.models.parts.plan import PartsMDP

_STATES_AT_ONCE = 2_048
_MARGIN = 0.05
"""An action that may not be taken is put this share of the range of Q below all that may."""


@dataclass(frozen=True, eq=False)
class PartsEstimate(Estimate):
    def teach(
        self, q_function: QFunction, q: Tensor, targets: Tensor, mask: Tensor, due: Tensor
    ) -> None:
        """Every action of a planned state gets a target, so that none wins by a stale value."""
        planned, legal = mask.any(3, keepdim=True), self.mdp.legal[:, None]
        lowest = targets.where(legal, torch.inf).amin(3, keepdim=True)
        highest = targets.where(mask, -torch.inf).amax((2, 3), keepdim=True)
        span = highest - lowest.where(planned, torch.inf).amin(2, keepdim=True)
        targets = targets.where(legal | ~planned, lowest - _MARGIN * span)
        q_function.fit(self.states, targets, planned & (mask | ~legal))


class Batch:
    """Numbered states have one list for all seeds, and vectors have one each."""

    def __init__(
        self, coding: Coding, experience: Experience, mdps: dict[int, PartsMDP], all_states: bool
    ) -> None:
        self.coding, self.mdps, self._like = coding, mdps, experience.actor.observation
        own = {seed: self._observations(seed, slice(mdp.planned)) for seed, mdp in mdps.items()}
        if count := coding.problem.state_count:
            numbers = np.arange(count) if all_states else np.unique(np.concatenate([*own.values()]))
            self.observations = torch.from_numpy(numbers).to(self._like)
            self.places = {seed: numbers.searchsorted(states) for seed, states in own.items()}
        else:
            self.observations = self._padded(own)
            self.places = {seed: np.arange(len(states)) for seed, states in own.items()}
        size = self.observations.shape[0 if count else 1]
        self._shape = (len(self._like), size, coding.problem.action_count)

    def mdp(self, values: dict[int, np.ndarray], gamma: float) -> MDP:
        """A step to a seed's frontier ends the episode, and pays that state's entry of `values`."""
        _, states, actions = self._shape
        rewards, visits, legal = (
            np.zeros(self._shape),
            np.zeros(self._shape),
            np.ones(self._shape, bool),
        )
        blocks = [sparse.csr_array((states * actions, states))] * len(rewards)
        for seed, mdp in self.mdps.items():
            at, planned = self.places[seed], mdp.planned
            beyond = mdp.transitions @ np.where(
                np.arange(len(mdp.states)) < planned, 0, values[seed]
            )
            rewards[seed, at] = mdp.rewards + gamma * beyond.reshape(planned, actions)
            legal[seed, at] = mdp.legal[:planned]
            visits[seed, at] = (1 + mdp.visits) * mdp.legal[:planned]
            inner = mdp.transitions[:, :planned].tocoo()
            rows = at[inner.row // actions] * actions + inner.row % actions
            blocks[seed] = sparse.csr_array((inner.data, (rows, at[inner.col])), blocks[seed].shape)
        joined = sparse.vstack(blocks, "csr")
        arrays = (
            rewards,
            legal,
            joined.indptr.astype(np.int64),
            joined.indices.astype(np.int32),
            joined.data,
            visits,
        )
        return MDP(*map(torch.from_numpy, arrays)).to(self._like.device)  # type: ignore[arg-type]

    def frontier_values(
        self, q_at: Callable[[Tensor], Tensor] | None, gamma: float
    ) -> dict[int, np.ndarray]:
        """For all of each seed's states, by a network's `q_at`. A table knows of none."""
        values = {seed: np.zeros(len(mdp.states)) for seed, mdp in self.mdps.items()}
        sizes = {seed: len(mdp.states) for seed, mdp in self.mdps.items() if not mdp.is_closed}
        for first in range(0, max(sizes.values(), default=0) if q_at else 0, _STATES_AT_ONCE):
            assert q_at is not None
            some = slice(first, first + _STATES_AT_ONCE)
            q = q_at(self._padded({seed: self._observations(seed, some) for seed in sizes}))
            for seed in sizes:
                legal = self.mdps[seed].legal[some]
                own = q[seed, : len(legal)].numpy(force=True)
                values[seed][some] = own.max(1, where=legal, initial=-np.inf)
        return values | {seed: _levelled(self.mdps[seed], values[seed], gamma) for seed in sizes}

    def _observations(self, seed: int, some: slice) -> np.ndarray:
        return self.coding.observations(self.mdps[seed].states[some], self.mdps[seed].legal[some])

    def _padded(self, own: dict[int, np.ndarray]) -> Tensor:
        shape = (len(self._like), max(map(len, own.values())), *self._like.shape[2:])
        padded = self._like.new_zeros(shape, device="cpu")
        for seed, observations in own.items():
            padded[seed, : len(observations)] = torch.from_numpy(observations)
        return padded.to(self._like.device)


def _levelled(mdp: PartsMDP, values: np.ndarray, gamma: float) -> np.ndarray:
    """Plus the constant that makes the mean Bellman error 0. Backups are slowest to find that."""
    ahead, survival = (
        (mdp.transitions @ each).reshape(mdp.rewards.shape) for each in (values, values * 0 + 1)
    )
    q = np.where(mdp.legal[: mdp.planned], mdp.rewards + gamma * ahead, -np.inf)
    going_on = gamma * np.take_along_axis(survival, q.argmax(1, keepdims=True), 1).mean()
    error = (q.max(1) - values[: mdp.planned]).mean()
    least = 1 / len(mdp.data.rewards)
    # A network can be wrong by any amount, but no value is beyond what the rewards add up to.
    extremes = np.array([mdp.rewards.min(initial=0), mdp.rewards.max(initial=0)])
    return (values + error / max(1 - going_on, least)).clip(*extremes / max(1 - gamma, least))
