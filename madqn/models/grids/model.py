"""The model where observations are grids: a local rule, which teaches by searching ahead."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.experience import Experience, Transition
from madqn.core.problem import Problem
from madqn.core.trees import as_arrays, map_leaves, named_leaves
from madqn.models.grids import search
from madqn.models.grids.law import Law
from madqn.models.model import Imagined
from madqn.nn.convolution import channels_last

_SEARCH_STREAM = 6
_TESTED = 1_000
_TELLING = 0.15
"""The share of the changes of cells that a rule must foresee."""
_SLIP = 0.15
"""Rules give only the likeliest grid. The chance of a slip makes a policy leave room for error."""
_GAPS = 10.0


class GridModel:
    def __init__(
        self,
        problem: Problem,
        experience: Experience,
        values_of: Callable[[int, Tensor], Tensor],
        seeds: range,
        gamma: float,
    ) -> None:
        """`values_of` gives one seed's values at flat observations."""
        self.problem, self.experience, self.gamma = problem, experience, gamma
        self._values_of, self._keys = values_of, streams.keys(seeds, _SEARCH_STREAM).tolist()
        self._shape: tuple[int, ...] = problem.observations.array_shape
        self.laws = [Law.blank() for _ in seeds]
        self.trust = experience.actor.step * 0.0

    def observe(self) -> None:
        pass

    def learn(self, seeds: Tensor) -> None:
        """A law is first tested on the latest steps, which it has not seen."""
        for seed in seeds.nonzero()[:, 0].tolist():
            data, actions = self._data(seed), self.problem.action_count
            cut = len(data.reward) - min(len(data.reward) // 8, _TESTED)
            older, latest = (Transition(*(own[at] for own in data)) for at in np.s_[:cut, cut:])
            law = self.laws[seed] if self.trust[seed] else Law.learned(older, actions)
            law = Law.learned(data, actions) if law and self._foresees(law, latest) else None
            self.laws[seed], self.trust[seed] = law or Law.blank(), bool(law)

    def imagined(self, seeds: Tensor, count: int) -> Imagined:
        """Targets at `count` grids, for each of these seeds."""
        actor, replay, _, _ = self.experience
        actions, shape = self.problem.action_count, (len(seeds), count)
        observation = replay.observation.new_zeros(*shape, replay.observation.shape[3])
        targets = self.trust.new_zeros(*shape, actions)
        for seed in seeds.nonzero()[:, 0].tolist():
            luck = streams.moment(self._keys[seed], int(actor.step[seed]))
            drawn = streams.draw(luck, np.arange(math.ceil(count / (search.DEPTH * search.BEAM))))
            slots = streams.below(drawn, min(int(actor.step[seed]), self.experience.capacity))
            grids, own = search.searched_targets(
                partial(self.laws[seed].step, actions=actions),
                partial(self._values, seed),
                self._grids(replay.observation[seed, slots.tolist(), 0].numpy(force=True)),
                actions,
                self.gamma,
                _SLIP,
                luck,
            )
            filled = np.arange(count) * len(grids) // count
            observation[seed], targets[seed] = self._flat(grids[filled]), torch.tensor(own[filled])
        return Imagined(
            observation, targets, targets.new_ones(shape), targets.new_full(shape, _GAPS)
        )

    def metrics(self) -> dict[str, Tensor]:
        return {"trust": self.trust}

    def saved(self) -> dict[str, Tensor]:
        laws = tuple(map_leaves(torch.from_numpy, law, np.ndarray) for law in self.laws)
        return named_leaves({"trust": self.trust, "laws": laws})

    def restore(self, saved: dict[str, Tensor]) -> None:
        for name, tensor in self.saved().items():
            tensor.copy_(saved[name])

    def _foresees(self, law: Law, steps: Transition) -> bool:
        """Whether it misses clearly fewer cells than saying that nothing changes does."""
        if not len(steps.action):
            return False
        moved = law.step(steps.observation, steps.action, self.problem.action_count)[0]
        missed, changed = (
            (own != steps.next_observation).sum() for own in (moved, steps.observation)
        )
        return missed < (1 - _TELLING) * changed

    def _data(self, seed: int) -> Transition:
        steps, size = int(self.experience.actor.step[seed]), self.experience.capacity
        slots = torch.arange(max(steps - size, 0), steps, device=self.trust.device) % size
        data = as_arrays(map_leaves(lambda column: column[seed, slots, 0], self.experience.replay))
        here, there = map(self._grids, (data.observation, data.next_observation))
        return data._replace(observation=here, next_observation=there)

    def _values(self, seed: int, grids: np.ndarray) -> np.ndarray:
        return self._values_of(seed, self._flat(grids)).numpy(force=True)

    def _grids(self, flat: np.ndarray) -> np.ndarray:
        if channels_last(self._shape):
            return flat.reshape(-1, *self._shape)
        return np.moveaxis(flat.reshape(len(flat), -1, *self._shape[-2:]), 1, 3)

    def _flat(self, grids: np.ndarray) -> Tensor:
        if not channels_last(self._shape):
            grids = np.moveaxis(grids, 3, 1)
        return torch.tensor(grids.reshape(len(grids), -1), device=self.trust.device)
