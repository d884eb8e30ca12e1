"""The agents of all seeds: a learner, how it explores, and any assist on its schedule.

`madqn.train` and `madqn.Agent` both drive this. They `plan_stops`, call `act` and `observe` until
the seeds are at their stops, `settle`, and `assist_due`.
"""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from madqn.agents import schedule
from madqn.agents.assist import Assist
from madqn.agents.choosing import Choice, choice_outside_the_step
from madqn.agents.deep.imagining import PERIOD
from madqn.agents.learner import Learner
from madqn.agents.plugins import Plugins
from madqn.agents.repeats import Repeats
from madqn.core.errors import Diverged
from madqn.core.experience import NEVER, running
from madqn.core.mdp import MDP
from madqn.core.trees import as_arrays


class BatchAgent:
    def __init__(
        self, learner: Learner, plugins: Plugins, assist: Assist | None, repeats: Repeats | None
    ) -> None:
        self.learner, self.settings, self._plugins = learner, learner.settings, plugins
        self.assist, self.repeats = assist, repeats
        self.prior_steps = 0
        """Those of the stored data that it started from. `clocks` leaves them out."""
        self.due = np.zeros(self.settings.seeds, bool)
        """Whether the seed awaits an MBUpdate."""
        self.mb_updates = np.zeros(self.settings.seeds, np.int64)
        self.assists: list[tuple[float, float]] = []
        """For each MBUpdate, the mean step of its seeds and how far it moved their Q."""
        self._assist_step = self._assist_episode = np.full(len(self.due), NEVER)
        self._sample_step = self._imagine_step = self._assist_step

    @property
    def clocks(self) -> tuple[np.ndarray, np.ndarray]:
        """Each seed's steps and episodes."""
        actor = self.learner.experience.actor
        return as_arrays((actor.step - self.prior_steps, actor.episode.clone()))

    @property
    def is_running(self) -> bool:
        return bool(running(self.learner.experience.actor).any())

    def prepare(self) -> None:
        """Fail now, if the user's code is not as it should be."""
        if self.assist:
            self.assist.prepare()
        _ = self._choice

    def act(self) -> None:
        if not (self.repeats and self.repeats.chooses_for_all):
            (self._choice or self.learner.act)()
        if self.repeats:
            self.repeats.choose()

    def observe(self, then_act: bool = False) -> None:
        counting = self.repeats if self.repeats and self.repeats.tallies else None
        fused = then_act and not (self._choice or counting)
        if counting:
            counting.observe(partial(self.learner.observe, False))
        else:
            self.learner.observe(fused)
        if then_act and not fused:
            self.act()

    def simulate(self) -> None:
        """`act` and `observe` on the true model, in one fused loop where that can be."""
        if not self._choice:
            self.learner.simulate()
        while self._choice and self.is_running:
            self._choice()
            self.learner.simulate_chosen()

    def plan_stops(
        self, until_step: np.ndarray, until_episode: np.ndarray, steps_to_come: int
    ) -> None:
        """Let each seed run up to these, or to an earlier moment of the schedule."""
        learner, (steps, episodes) = self.learner, self.clocks
        if self.assist:
            self.assist.model.observe()
        if self.settings.algorithm.assisted:
            self._assist_step = schedule.next_step(self.settings.schedule, steps, self.prior_steps)
            self._assist_episode = schedule.next_episode(self.settings.schedule, episodes)
            # The model must take a transition in before the replay buffer overwrites it.
            until_step = np.minimum(until_step, steps + learner.experience.capacity)
        if self.samples_posterior:
            self._sample_step = schedule.next_sample(steps, self.prior_steps)
        if self.assist and self.assist.imagined_states:
            self._imagine_step = schedule.next_multiple(PERIOD, steps)
        stops = [until_step, self._assist_step, self._sample_step, self._imagine_step]
        until_step = np.minimum.reduce(stops)
        actor = learner.experience.actor
        actor.until_step.copy_(torch.from_numpy((until_step + self.prior_steps) * ~self.due))
        actor.until_episode.copy_(torch.from_numpy(np.minimum(until_episode, self._assist_episode)))
        learner.expect(steps_to_come)

    def settle(self) -> None:
        """After any steps, whether or not they reached the stops. Then the state is whole."""
        steps, episodes = self.clocks
        if not (sound := self.learner.experience.actor.loss.isfinite()).all():
            seed = int(sound.int().argmin())
            raise Diverged(
                f"Seed {self.settings.seed + seed} diverged by step {steps[seed]:,}: its values "
                "are no longer finite. Lower the learning rate."
            )
        if self.assist:
            self.assist.model.observe()
            if (stale := steps == self._sample_step).any():
                self.assist.resample(self._on_device(stale))
        if self.settings.algorithm.assisted:
            arrived = (steps == self._assist_step) | (episodes == self._assist_episode)
            self.due |= arrived & (steps >= self.settings.schedule.assist_from)
        if self.assist and (stale := (steps == self._imagine_step) & ~self.due).any():
            self.assist.imagine(self._on_device(stale))

    def assist_due(self, supported_only: bool = False) -> None:
        """Where counts take the place of the assist's model, that rests."""
        assist, repeats, due, change = self.assist, self.repeats, self.due, 0.0
        planned = due & ~repeats.in_charge if repeats else due.copy()
        if assist and planned.any():
            change = assist.update(self._on_device(planned), supported_only)
        planned &= assist is not None
        if repeats:
            repeats.review(due, assist, supported_only)
            if (taught := due & repeats.in_charge).any():
                change, planned = repeats.teach(taught), planned | taught
        if planned.any():
            self.assists.append((float(self.clocks[0][planned].mean()), change))
        self.mb_updates[planned] += 1
        due[:] = False

    def describe_model(self, seed: int) -> str:
        """The model that the seed at this position believes."""
        if self.repeats and seed in self.repeats.tallies:
            return self.repeats.tallies[seed].describe()
        if self.assist:
            return self.assist.describe(seed)
        return "none, as observations do not repeat" if self.repeats else "none"

    @property
    def samples_posterior(self) -> bool:
        return self.settings.guided and bool(self.learner.problem.state_count)

    @cached_property
    def _choice(self) -> Choice | None:
        return choice_outside_the_step(self.learner, self._plugins, self._current_model)

    def _current_model(self) -> MDP | None:
        if not (self.assist and self.learner.problem.state_count):
            return None
        return self.assist.current_mdp()

    def _on_device(self, seeds: np.ndarray) -> Tensor:
        return torch.tensor(seeds, device=self.learner.device)
