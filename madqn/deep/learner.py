"""Q as a neural network."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from madqn.core.config import Config
from madqn.core.experience import running
from madqn.core.learner import NEVER, Learner
from madqn.core.pricing import Pricing
from madqn.core.problem import Problem
from madqn.core.trees import as_arrays, map_leaves
from madqn.deep import acting, fitting, queries, step
from madqn.deep.building import initial_state, step_setup
from madqn.deep.compilation import PlainRunner, Runner, Step
from madqn.deep.encoder import Encoder
from madqn.deep.state import Burst
from madqn.planning.deciding import Budget, budget_of, spend_all

_STEPS_BETWEEN_CHECKS = 10
_VALUES_AT_ONCE = 2**16


class NetworkLearner(Learner):
    def __init__(
        self,
        problem: Problem,
        config: Config,
        pricing: Pricing,
        device: torch.device,
        encoder: Encoder | None,
    ) -> None:
        super().__init__(problem, config, pricing, device)
        self.setup = step_setup(self, encoder)
        self.state = initial_state(self, self.setup)
        steps = self.experience.walk.step
        self._burst = Burst(torch.zeros_like(steps, dtype=torch.bool), steps.new_zeros(()))
        self._acting = self._runner(step.step, False)
        if config.gradient_steps == 1:
            self._learning = self._runner(step.step, True)
        else:
            self._learning = self._runner(step.rehearse, self._burst)
        self._phases: set[int] = set()
        self._calls = 0

    def expect(self, steps: int) -> None:
        turns = steps // self.config.train_every * self._makes_td_updates()
        if self.state.td_share is not None:  # The next MBUpdate may well put TD updates to rest.
            turns = min(turns, int(self.experience.walk.step.max()))
        bursts = self.config.gradient_steps > 1
        until_step = self.experience.walk.until_step
        stops = until_step.clone()
        until_step.zero_()  # With every seed waiting, warm-up steps change nothing.
        self._acting.prepare(steps if bursts else steps - turns)
        self._learning.prepare(turns * self.config.gradient_steps)
        until_step.copy_(stops)

    def simulate(self) -> None:
        walk = self.experience.walk
        self._note_phases()
        while left := int(((walk.until_step - walk.step) * running(walk)).max()):
            by_steps = bool((walk.until_episode == NEVER).all())
            self._take(left if by_steps else min(left, _STEPS_BETWEEN_CHECKS))

    def choose(self) -> None:
        self._note_phases()
        self._choose()

    def absorb(self) -> None:
        self._take(1)

    def q_values(self, observations: Tensor) -> Tensor:
        state, parts = self.state, []
        seeds, contexts = self.pricing.prices.shape[:2]
        for some in observations.split(max(_VALUES_AT_ONCE // (seeds * contexts), 1)):
            context = torch.arange(contexts, device=self.device).repeat_interleave(len(some))
            some = some.expand(seeds, contexts, *some.shape).flatten(1, 2)
            values = queries.ask(state, self.setup, some, context)
            parts.append(values.unflatten(1, (contexts, -1)))
        return self._with_known(state.units.q(torch.cat(parts, 2).double()), observations)

    def frozen_values(self) -> Callable[[np.ndarray], np.ndarray]:
        if self.problem.state_count:
            return super().frozen_values()
        kept = {name: getattr(self.state, name) for name in ("online", "units", "moments")}
        state = self.state._replace(**{k: map_leaves(torch.clone, v) for k, v in kept.items()})

        def values(observations: np.ndarray) -> np.ndarray:
            seen = torch.from_numpy(observations).to(state.experience.walk.observation)
            return state.units.q(queries.ask(state, self.setup, seen, seen)).numpy(force=True)

        return values

    def fit(self, states: Tensor, targets: Tensor, mask: Tensor) -> None:
        state, q = self.state, self.q_values(states)
        if self.pricing.rule == "gittins":
            mask = mask & (torch.arange(2, device=self.device) == 1)
        fitting.fit(state, self.setup, self.config, states, q, targets, mask)
        if state.anchors is not None:
            fitted = mask.flatten(1).any(1)
            anchors, old = targets.where(mask, torch.nan).float(), state.anchors[:, :, states]
            state.anchors[:, :, states] = anchors.where(fitted.view(-1, 1, 1, 1), old)
            state.anchored_steps[fitted] = self.experience.walk.step[fitted]

    def _spend(self) -> None:
        """Solve each seed's knapsack on the CPU, for the next step to take."""
        walk, states = self.experience.walk, len(self.pricing.state_types)
        if self.rules.epsilon_end == 1 and not self.rules.epsilon_drop:
            q = np.empty((len(walk.step), 0, 0, 0))  # Exploring has no use for values.
        else:
            q = as_arrays(self.q_values(torch.arange(states, device=self.device)).contiguous())
        host = as_arrays(walk)
        spend_all(q, self._budget, self.rules, host)
        walk.action.copy_(torch.from_numpy(host.action))

    @cached_property
    def _budget(self) -> Budget:
        return budget_of(self.problem, self.config, self.pricing)

    def _runner(self, function: Callable[..., None], last: object) -> Runner:
        kind = Runner if self.setup.encoder is None else PlainRunner
        return kind(Step(function, self.state, self.setup, last), self.config.compile)

    def _choose(self) -> None:
        draws = step.draw(self.state, self.setup)
        self.experience.walk.action.copy_(acting.choose(self.state, self.setup, draws))

    def _makes_td_updates(self) -> bool:
        return self.state.td_share is None or bool(self.state.td_share.any())

    def _note_phases(self) -> None:
        phases = self.experience.walk.step % self.config.train_every
        self._phases, self._calls = set(phases.tolist() * self._makes_td_updates()), 0

    def _take(self, steps: int) -> None:
        """Skip the TD update at the steps where it is no seed's turn."""
        config, spending = self.config, self.pricing.rule == "lagrange"
        if self._phases and config.train_every == config.gradient_steps == 1 and not spending:
            self._learning.repeat(steps)
            return
        for _ in range(steps):
            if spending:
                self._spend()
            self._calls += 1
            if -self._calls % config.train_every not in self._phases:
                self._acting.repeat(1)
            elif config.gradient_steps == 1:
                self._learning.repeat(1)
            else:
                self._step_and_rehearse()

    def _step_and_rehearse(self) -> None:
        self._burst.stepped.copy_(running(self.experience.walk))
        self._burst.done.zero_()
        self._acting.repeat(1)
        self._learning.repeat(self.config.gradient_steps)
        self._burst.stepped.zero_()  # So that warm-up calls change nothing.
        if self.problem.make_env:
            self._choose()
