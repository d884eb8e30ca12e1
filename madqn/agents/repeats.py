"""Counts over whatever observations repeat, for the seeds that find them to predict well."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from madqn.agents.assist import Assist
from madqn.agents.learner import Learner
from madqn.agents.plugins import is_own
from madqn.agents.recalled import Recalled
from madqn.agents.tally import Table, Tally, group
from madqn.core.experience import Transition, running
from madqn.core.trees import as_arrays
from madqn.models.memory import ambiguous_contexts, padded, trails_of
from madqn.models.repeats import fingerprints, fingerprints_at, foresight

Overlay = Callable[[Tensor, Tensor], Tensor]

_TRIAL = 5_000
"""Counts that have not been believed in so many steps are given up."""
_BELIEVED, _RIVALLED, _DOUBTED = 0.5, 0.9, 0.25
"""The foresight from which counts are believed; the same beside dynamics that are fully trusted;
and that below which they no longer are."""
_REVIEW_GAP, _REVIEW_GROWTH = 100, 0.15
_RECOUNT_GAP, _RECOUNT_GROWTH = 20, 0.02
"""Where memory is in use, a missing split holds the plan in a loop, so it is soon looked for."""


class Repeats:
    """A seed that believes has a `Tally`, by which it explores and acts. Where observations are
    numbered the assist counts them already, so there it takes a need for memory."""

    def __init__(self, learner: Learner, table_of_seed: Callable[[int], Table]) -> None:
        self.learner, self._table_of_seed, settings = learner, table_of_seed, learner.settings
        self.tallies: dict[int, Tally] = {}
        self._numbered, self._memory = bool(learner.problem.state_count), settings.assist.memory
        self._width = 1 if self._numbered else learner.problem.observations.width
        self._dtype = learner.experience.actor.observation.dtype
        self._chooses = not is_own("exploration", settings.exploring.exploration)
        self._reviewed, self._recounted = np.zeros((2, settings.seeds), np.int64)
        """The steps at which each seed's belief, and its memory, were last put to the test."""
        self._hashed: dict[int, tuple[int, Tensor]] = {}
        """For a seed, a step and the fingerprints [2, steps] of what was stored up to it."""
        self._trails: dict[int, Tensor | None] = {}
        """Of the observations that each seed's greedy action was asked for."""

    @property
    def in_charge(self) -> np.ndarray:
        """[seeds]: whose network learns from its table alone."""
        return np.isin(np.arange(len(self._reviewed)), list(self.tallies)) & (not self._numbered)

    @property
    def chooses_for_all(self) -> bool:
        return self._chooses and len(self.tallies) == len(self._reviewed)

    def choose(self) -> None:
        """Replace the next actions of the seeds that believe."""
        if not (self.tallies and self._chooses):
            return
        actor = self.learner.experience.actor
        keys, legal = self._read(actor.observation)
        actions = actor.action.numpy(force=True)
        for seed, tally in self.tallies.items():
            actions[seed] = tally.act(keys[seed], legal[seed])
        actor.action.copy_(torch.from_numpy(actions))

    def observe(self, learn: Callable[[], None]) -> None:
        """Count the step that the learner takes in by `learn`."""
        actor, _, timestep, _ = self.learner.experience
        (here, legal), (there, next_legal) = map(self._read, (actor.observation, timestep[0]))
        columns = (actor.action, timestep.reward, timestep.terminated, timestep.ended)
        action, reward, terminated, ended = (column.flatten().tolist() for column in columns)
        steps = list(zip(here, action, reward, there, terminated, ended, strict=True))
        active, clocks = running(actor).tolist(), (actor.step + 1).tolist()
        learn()
        for seed, tally in list(self.tallies.items()):
            if active[seed]:
                tally.observe(Transition(*steps[seed]), legal[seed], next_legal[seed])
                last = self._recounted[seed]
                stale = (
                    tally.splits and clocks[seed] >= last + _RECOUNT_GAP + _RECOUNT_GROWTH * last
                )
                if stale or tally.is_full:
                    self._count(seed, self._log(seed), offline=False)

    def review(self, due: np.ndarray, rival: Assist | None, offline: bool) -> None:
        """Test the counts of the seeds that are `due`. A model that generalises comes first."""
        outdone = rival.generalises.tolist() if rival else [False] * len(due)
        trust = rival.model.metrics().get("trust") if rival else None
        forced = self._numbered or self.learner.settings.assist.model == "counts"
        steps = self.learner.experience.actor.step.tolist()
        for seed in np.flatnonzero(due).tolist():
            last, believed = self._reviewed[seed], seed in self.tallies
            too_soon = last and steps[seed] < last + max(_REVIEW_GAP, _REVIEW_GROWTH * last)
            if outdone[seed]:
                self._drop(seed)
            elif not too_soon and (believed or last < _TRIAL):
                self._reviewed[seed], log = steps[seed], self._log(seed)
                # With no reward yet, dynamics are trusted only for want of anything to get wrong.
                earned = float(trust[seed]) if trust is not None and log.reward.any() else 0.0
                bar = _DOUBTED if believed else _BELIEVED + earned * (_RIVALLED - _BELIEVED)
                passed = forced or foresight(log) >= bar
                if passed and not self._count(seed, log, offline):
                    passed = not self._numbered
                if not passed:
                    self._drop(seed)

    def teach(self, due: np.ndarray) -> float:
        """Fit the networks of the seeds that are `due` to their tables, so that they may stand in
        at observations that those lack. Returns how far they were from them."""
        learner, replay = self.learner, self.learner.experience.replay
        places = {}
        for seed in np.flatnonzero(due).tolist():
            firsts = np.unique(self._log(seed).observation, return_index=True)[1]
            places[seed] = self._slots(seed)[firsts.tolist()]
        index = replay.action.new_zeros(len(due), max(map(len, places.values())))
        mask = torch.zeros_like(index, dtype=torch.bool)
        for seed, own in places.items():
            index[seed, : len(own)], mask[seed, : len(own)] = own, True
        seen = replay.observation[torch.arange(len(due)).to(index)[:, None], index, 0]
        q = learner.values(states := learner.features(seen))
        targets = self.overlaid(q[:, 0].cpu(), seen.cpu()).to(q)
        legal = self._legal(seen)
        targets = targets.where(legal, targets.where(legal, torch.inf).amin(2, keepdim=True))
        mask = mask[:, None, :, None].expand_as(q)
        learner.fit(states, targets[:, None], mask)
        learner.rely(mask.flatten(1).any(1), q.new_ones(len(q)))
        return float((targets[:, None] - q)[mask].abs().mean())

    def recalled(self, seed: int) -> Recalled | None:
        return self.tallies[seed].recalled() if seed in self.tallies else None

    def overlaid(self, q: Tensor, seen: Tensor) -> Tensor:
        """`q` [seeds, batch, actions], with the tables' rows for episodes that start at `seen`."""
        return self.frozen()()(q, seen)

    def frozen(self) -> Callable[[], Overlay]:
        """The tables as they are now. Each call gives a new `overlaid`, which remembers what it
        is shown as the steps of one episode for each seed and each entry of the batch."""
        tables = {seed: own for seed in self.tallies if (own := self.recalled(seed))}
        return lambda: partial(self._overlaid, tables, {})

    def recall(self, seed: int, q: Tensor, seen: Tensor) -> Tensor:
        """As `overlaid` for one seed's next observation [1, ...], after those of earlier calls."""
        if not (table := self.recalled(seed)):
            return q
        self._trails[seed] = trail = table.advanced(self._trails.get(seed), self._flat(seen))
        return table(trail, q)

    def forget(self) -> None:
        """Let `recall` start new episodes."""
        self._trails.clear()

    def follow_training(self) -> None:
        """Let `recall` go on from the steps that were observed."""
        for seed, tally in self.tallies.items():
            self._trails[seed] = torch.from_numpy(padded([tally.trail], self._memory))

    def saved(self) -> dict[str, Tensor]:
        tensors = {
            "reviewed": torch.tensor(self._reviewed),
            "recounted": torch.tensor(self._recounted),
        }
        for seed, tally in self.tallies.items():
            tensors |= {f"{seed}.{name}": kept for name, kept in tally.saved().items()}
        return tensors

    def restore(self, saved: dict[str, Tensor]) -> None:
        self._reviewed[:], self._recounted[:] = (
            saved["reviewed"].numpy(),
            saved["recounted"].numpy(),
        )
        for seed in range(len(self._reviewed)):
            if f"{seed}.states" in saved:
                self.tallies[seed] = Tally((), self._memory, self._dtype)
                self.tallies[seed].restore(group(saved, f"{seed}."), self._table_of_seed(seed))

    def _overlaid(
        self, tables: dict[int, Recalled], trails: dict[int, Tensor], q: Tensor, seen: Tensor
    ) -> Tensor:
        q = q.double().clone()
        for seed, table in tables.items():
            trails[seed] = table.advanced(trails.get(seed), self._flat(seen[seed]))
            q[seed] = table(trails[seed], q[seed])
        return q

    def _count(self, seed: int, log: Transition, offline: bool) -> bool:
        """Make the table anew if its states are to change. Returns whether memory is of use."""
        self._recounted[seed], old = self._hashed[seed][0], self.tallies.get(seed)
        trails = trails_of(log, self._memory)
        splits = ambiguous_contexts(log, trails[0], self._memory) if self._memory else set()
        if (splits != old.splits or old.is_full) if old else (splits or not self._numbered):
            replay, slots = self.learner.experience.replay, self._slots(seed)
            columns = (replay.observation, replay.next_observation)
            legal = torch.stack([self._legal(column[:, :, 0])[seed, slots] for column in columns])
            tally = Tally(splits, self._memory, self._dtype)
            tally.count(log, trails, legal.numpy(force=True), self._table_of_seed(seed), offline)
            self.tallies[seed] = tally
        return bool(splits)

    def _drop(self, seed: int) -> None:
        self._hashed.pop(seed, None)
        if self.tallies.pop(seed, None):
            steps = self.learner.experience.actor.step
            self.learner.rely(torch.arange(len(steps)).to(steps) == seed, steps * 0.0)

    def _log(self, seed: int) -> Transition:
        """Arrays of the stored steps in order, with fingerprints for observations."""
        slots, (actor, replay, _, _) = self._slots(seed), self.learner.experience
        here, action, reward, there, *ends = (column[seed, :, 0] for column in replay)
        then, keys = self._hashed.get(seed, (0, slots.new_zeros(2, 0)))
        if fresh := int(actor.step[seed]) - then:
            new = [fingerprints_at(self._flat(column), slots[-fresh:]) for column in (here, there)]
            keys = torch.cat([keys, torch.stack(new)], 1)[:, -len(slots) :]
            self._hashed[seed] = then + fresh, keys
        action, reward, *ends = (column[slots] for column in (action, reward, *ends))
        return as_arrays(Transition(keys[0], action, reward, keys[1], *ends))

    def _slots(self, seed: int) -> Tensor:
        experience = self.learner.experience
        steps, size = int(experience.actor.step[seed]), experience.capacity
        return torch.arange(max(steps - size, 0), steps, device=self.learner.device) % size

    def _read(self, observation: Tensor) -> tuple[list[int], np.ndarray]:
        """The fingerprint and the legal actions of each seed's one observation."""
        keys = fingerprints(self._flat(observation[:, 0]))
        return keys.tolist(), self._legal(observation)[:, 0].numpy(force=True)

    def _flat(self, seen: Tensor) -> Tensor:
        """With a last axis, and no action mask on it."""
        return seen[..., None] if self._numbered else seen[..., : self._width]

    def _legal(self, seen: Tensor) -> Tensor:
        """[seeds, batch, actions], for observations [seeds, batch]."""
        problem, known = self.learner.problem, self.learner.experience.visitation
        if known:
            return known.legal[torch.arange(len(seen)).to(seen)[:, None], seen]
        if problem.masked:
            return seen[..., self._width :] > 0
        return seen.new_ones((), dtype=torch.bool).expand(*seen.shape[:2], problem.action_count)
