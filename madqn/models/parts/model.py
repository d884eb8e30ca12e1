"""The model of parts for all seeds: whether each believes it, and its MDPs if so."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.errors import InputError
from madqn.core.experience import Experience
from madqn.core.problem import Problem
from madqn.models.model import Estimate
from madqn.models.parts.batch import Batch, PartsEstimate
from madqn.models.parts.coding import Coding
from madqn.models.parts.data import Data, stored_data
from madqn.models.parts.description import described
from madqn.models.parts.novelty import tries
from madqn.models.parts.plan import PartsMDP, parts_mdp
from madqn.models.parts.structure import find_structure
from madqn.models.parts.validation import FEWEST_SAMPLES, Verdict, validate
from madqn.models.support import is_supported

_ROUNDS = 2
"""Of planning and fitting in one MBUpdate, where the plan leans on the network."""
_CLEAR_GAIN = 0.1
_QUIET = 0.1
_FAMILIAR = 0.5


class PartsModel:
    """Fitted anew to the replay buffer each time, so it keeps only its verdicts."""

    def __init__(
        self,
        problem: Problem,
        experience: Experience,
        gamma: float,
        q_at: Callable[[Tensor], Tensor] | None,
        features: Callable[[Tensor], Tensor],
        forced: bool,
    ) -> None:
        """`q_at` is a network's that generalises, at each seed's own observations."""
        self.coding, self.experience, self.gamma = Coding(problem), experience, gamma
        self._q_at, self._features, self._forced = q_at, features, forced
        seeds = len(experience.actor.step)
        self.verdicts = np.full((seeds, len(Verdict._fields)), np.nan)
        self.believed = np.zeros(seeds, bool)

    def validate(self, seeds: np.ndarray) -> None:
        for seed in np.flatnonzero(seeds).tolist():
            data = stored_data(self.coding, self.experience, seed)
            if data is None and self._forced:
                raise InputError("model=parts needs observations that are whole numbers.")
            if data is None or len(data.rewards) < FEWEST_SAMPLES:
                self.believed[seed] = False
                continue
            self.verdicts[seed] = verdict = validate(data)
            self.believed[seed] = self._forced or self._is_better(verdict, self.believed[seed])

    def batch(
        self, seeds: np.ndarray, all_states: bool = False, supported_only: bool = False
    ) -> Batch:
        actor = self.experience.actor
        moments = streams.moment(actor.key, -1 - actor.step).tolist()
        mdps = {}
        for seed in np.flatnonzero(seeds).tolist():
            data = self._data(seed)
            mdp = self._with_known_masks(seed, parts_mdp(data, self.verdict(seed), moments[seed]))
            mdps[seed] = _supported(mdp) if supported_only else mdp
        return Batch(self.coding, self.experience, mdps, all_states)

    def estimates(
        self, seeds: np.ndarray, seen_only: bool, supported_only: bool
    ) -> Iterator[tuple[Estimate, np.ndarray]]:
        """And their seeds. Each is to be taught before the next is asked for."""
        batch = self.batch(seeds, not seen_only, supported_only)
        for _ in range(_ROUNDS):
            mdp, states = batch.mdp(self.frontier_values(batch), self.gamma), batch.observations
            numbers = states if states.dim() == 1 else mdp.offsets.new_zeros(mdp.states)
            states = states if states.dim() == 1 else self._features(states)
            yield PartsEstimate(mdp, states, numbers), seeds
            batch.mdps = {seed: own for seed, own in batch.mdps.items() if not own.is_closed}
            if not (batch.mdps and self._q_at):
                return
            seeds = np.isin(np.arange(len(seeds)), list(batch.mdps))

    def frontier_values(self, batch: Batch) -> dict[int, np.ndarray]:
        return batch.frontier_values(self._q_at, self.gamma)

    def verdict(self, seed: int) -> Verdict:
        return Verdict(*self.verdicts[seed])

    def structure(self, seed: int) -> list[str]:
        if (data := stored_data(self.coding, self.experience, seed)) is None:
            return []
        found = find_structure(data.columns, data.rows, data.rewards)
        return list(described(found, self.coding.names))

    def saved(self) -> dict[str, Tensor]:
        arrays = {"verdicts": self.verdicts, "believed": self.believed}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def _data(self, seed: int) -> Data:
        """Of a seed that has just been validated, or whose states are numbered."""
        data = stored_data(self.coding, self.experience, seed)
        assert data is not None
        return data

    def _is_better(self, verdict: Verdict, believed: bool) -> bool:
        """A belief stands until the evidence is clearly against it, in either direction.

        Among vectors, only counts explore with a plan. Where states repeat and are certain, one
        visit tells them all there is to know, so they are preferred.
        """
        quiet = verdict.noise < _QUIET and verdict.familiar > _FAMILIAR
        if quiet and not self.experience.visitation:
            return False
        return verdict.gain + (2 if believed else -2) * verdict.error > _CLEAR_GAIN * (not believed)

    def _with_known_masks(self, seed: int, mdp: PartsMDP) -> PartsMDP:
        if not (known := self.experience.visitation):
            return mdp
        numbers = self.coding.observations(mdp.states, mdp.legal)
        legal = known.legal[seed].numpy(force=True)[numbers]
        # A state that allows everything may just never have shown its mask.
        told = ~legal.all(1, keepdims=True) | self.coding.problem.simulated
        return replace(mdp, legal=np.where(told, legal, mdp.legal))


def _supported(mdp: PartsMDP) -> PartsMDP:
    """An action needs support at the value of each part, not at all of them together."""
    parts = range(mdp.data.columns.parts)
    least = np.minimum.reduce([tries(mdp.data, mdp.states, [part]) for part in parts])
    return replace(mdp, legal=mdp.legal & is_supported(torch.from_numpy(least * mdp.legal)).numpy())
