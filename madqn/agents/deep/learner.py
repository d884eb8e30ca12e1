"""Q as a neural network."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from madqn.agents.deep import building, step
from madqn.agents.deep.compilation import Runner, Step
from madqn.agents.deep.fitting import fit_states
from madqn.agents.deep.network import OwnNetwork, Weights
from madqn.agents.deep.state import Setup, online_outputs, seen_now, standardised
from madqn.agents.deep.target import copy_online
from madqn.agents.deep.vector_fitting import fit_vectors
from madqn.agents.learner import Learner
from madqn.agents.settings import AgentSettings
from madqn.core.experience import NEVER, running
from madqn.core.pricing import Pricing
from madqn.core.problem import Problem
from madqn.core.trees import map_leaves, named_leaves, replace_seeds
from madqn.nn.layers import in_pieces
from madqn.nn.moments import Moments

_STEPS_BETWEEN_CHECKS = 10
_REHEARSED_AT_ONCE = 50
_VALUES_AT_ONCE = 2**16


class NetworkLearner(Learner):
    def __init__(
        self,
        problem: Problem,
        settings: AgentSettings,
        pricing: Pricing,
        modules: Sequence[torch.nn.Module],
    ) -> None:
        super().__init__(problem, settings, pricing)
        self.network = building.architecture(self, modules)
        self.setup = building.step_setup(self, self.network)
        self.state = building.initial_state(self, self.network)
        steps = self.experience.actor.step
        self._burst = step.Burst(torch.zeros_like(steps, dtype=torch.bool), steps.new_zeros(()))
        self.runners: dict[tuple[object, ...], Runner] = {}
        self._to_come, self._calls, self._needed = 0, 0, self.setup
        self._phases: set[int] = set()
        """Where each seed stood in the cycle of `train_every`, `_calls` steps ago."""

    def act(self) -> None:
        actor = self.experience.actor
        with torch.inference_mode(self.network.module is None):
            actor.action.copy_(step.act(self.state, self.setup, step.draw(actor, self.setup)))

    def observe(self, then_act: bool) -> None:
        self._take(1, step.observed_step, then_act)

    def simulate(self) -> None:
        actor = self.experience.actor
        while left := int(((actor.until_step - actor.step) * running(actor)).max()):
            by_steps = bool((actor.until_episode == NEVER).all())
            self._take(
                left if by_steps else min(left, _STEPS_BETWEEN_CHECKS), step.simulated_step, False
            )

    def simulate_chosen(self) -> None:
        self._take(1, step.simulated_step, True)

    def expect(self, steps: int) -> None:
        phases = self.experience.actor.step % self.settings.td.train_every
        self._phases, self._calls = set(phases.tolist() * self._makes_td_updates()), 0
        self._to_come, self._needed = steps, self._needed_setup()

    def rehearse(self, updates: int, supported: Tensor | None) -> None:
        actor, stored = self.experience.actor, self.experience.actor.step.clone()
        if not self._makes_td_updates():
            return
        every_step = self.setup.td._replace(train_every=stored.new_ones(()))
        masked = self.setup.masked or bool(self.experience.visitation)
        setup = self._needed_setup()._replace(td=every_step, masked=masked, imagines=False)
        runner = self._runner(Step(step.rehearsed_step, self.state, setup, stored, supported))
        actor.step.zero_()
        actor.until_episode.fill_(NEVER)
        for done in range(0, updates, _REHEARSED_AT_ONCE):
            actor.until_step.fill_(updates)
            with self._waiting():
                runner.prepare(updates - done)
            runner.repeat(_REHEARSED_AT_ONCE)
        actor.step.copy_(stored)
        copy_online(self.state, stored > 0)  # Its rows were stamped by the other clock.

    @property
    def settled(self) -> Weights:
        """Those of the greedy policy. Imagined states move the online network too fast for that."""
        return self.state.target if self.state.imagined else self.state.online

    def q_values(self, observations: Tensor) -> Tensor:
        state, parts = self.state._replace(online=self.settled), []
        seeds, contexts = self.pricing.prices.shape[:2]
        for some in observations.split(max(_VALUES_AT_ONCE // (seeds * contexts), 1)):
            context = torch.arange(contexts, device=self.device).repeat_interleave(len(some))
            some = some.expand(seeds, contexts, *some.shape).flatten(1, 2)
            parts.append(
                online_outputs(state, self.setup, some, context).unflatten(1, (contexts, -1))
            )
        q = state.units.q(torch.cat(parts, 2).double())
        if self.network.thermometer and state.fitted_q is not None:
            # With no weights for each state, the network only comes near a plan's own values.
            planned = state.fitted_q[:, :, observations]
            return q.where(planned.isnan(), planned)
        return self._completed(q, observations) if self.problem.state_count else q

    def q_at(self, observations: Tensor) -> Tensor:
        """[seeds, batch, actions]: the network's, at each seed's own observations."""
        return self.state.units.q(
            online_outputs(self.state, self.setup, observations, observations)
        )

    def q_here(self) -> Tensor:
        actor = self.experience.actor
        noise, seen = step.draw(actor, self.setup).noise, seen_now(self.state, self.setup)
        return self.state.units.q(
            online_outputs(self.state, self.setup, seen, seen, noise).double()
        )[:, 0]

    def frozen_values(self) -> Callable[[np.ndarray], np.ndarray]:
        if self.problem.state_count:
            return super().frozen_values()
        kept = {name: getattr(self.state, name) for name in ("units", "moments", "history_scale")}
        kept["online"] = self.settled
        state = self.state._replace(**{k: map_leaves(torch.clone, v) for k, v in kept.items()})

        def values(observations: np.ndarray) -> np.ndarray:
            seen = torch.from_numpy(observations).to(state.experience.actor.observation)
            return state.units.q(online_outputs(state, self.setup, seen, seen)).numpy(force=True)

        return values

    def features(self, observations: Tensor) -> Tensor:
        return in_pieces(partial(self.network.features, self.state.online), observations)

    def values(self, states: Tensor) -> Tensor:
        if self.problem.state_count:
            return self.q_values(states)
        outputs = in_pieces(
            partial(self.network, self.state.online), standardised(self.state, states)
        )
        return self.state.units.q(outputs.double())[:, None]

    def fit(self, states: Tensor, targets: Tensor, mask: Tensor) -> None:
        state, mask, actor = self.state, self.coupling.learned(mask), self.experience.actor
        if not (seeds := mask.flatten(1).any(1)).any():
            return
        if state.moments:
            replace_seeds(state.moments, self._stored_moments(), seeds)
        settings, counted = self.settings.fit, mask[:, 0].any(2)
        if state.online.embedding is not None or isinstance(self.network, OwnNetwork):
            fit_states(state, self.setup, settings, states, self.values(states), targets, mask)
        elif self.problem.state_count:
            # A plan that covers every state leaves the network nothing to answer.
            needed = (counted.sum(1) < self.problem.state_count) | (state.fitted_q is None)
            self._fit_numbered(states, targets[:, 0], counted & needed[:, None])
        else:
            fit_vectors(state, self.network, settings, states, targets[:, 0], counted)
        copy_online(state, seeds)
        replace_seeds(state.fitted_at, actor.step, seeds)
        if state.fitted_q is not None:
            if self.network.thermometer:
                state.fitted_q[seeds] = torch.nan
            fitted, old = targets.where(mask, torch.nan).float(), state.fitted_q[:, :, states]
            state.fitted_q[:, :, states] = fitted.where(seeds.view(-1, 1, 1, 1), old)

    def undoable(self) -> Callable[[Tensor], None]:
        state = self.state
        changing = (
            state.online.dense,
            state.target.dense,
            state.units,
            state.moments,
            state.history_scale,
            state.fitted_at,
        )
        return partial(replace_seeds, changing, map_leaves(torch.clone, changing))

    def rely(self, seeds: Tensor, share: Tensor) -> None:
        if self.state.td_share is not None:
            replace_seeds(self.state.td_share, (1 - share).float(), seeds)

    def saved(self) -> dict[str, Tensor]:
        state, module = self.state, self.network.module
        tensors = {
            "target.stamps": state.stamps,
            "units.scale": state.units.scale,
            "units.shift": state.units.shift,
            "adam.powers": state.adam.powers,
            "fitted.q": state.fitted_q,
            "fitted.step": state.fitted_at,
            "td_share": state.td_share,
            "history_scale": state.history_scale,
        }
        tensors |= named_leaves(state.imagined, "imagined.")
        tensors |= _keyed("online", state.online) | _keyed("target", state.target)
        tensors |= _keyed("adam.mean", state.adam.mean) | _keyed("adam.square", state.adam.square)
        tensors |= zip(("moments.mean", "moments.variance"), state.moments or (), strict=False)
        names = ("priorities.blocks", "priorities.totals", "priorities.highest")
        tensors |= zip(names, state.priorities or (), strict=False)
        tensors |= {f"frozen.{at}": kept for at, kept in enumerate(module.frozen if module else ())}
        return super().saved() | {key: kept for key, kept in tensors.items() if kept is not None}

    def take_in_stored(self) -> None:
        state, count = self.state, int(self.experience.actor.step[0])
        if state.moments:
            replace_seeds(state.moments, self._stored_moments(), self.experience.actor.step > 0)
        if state.priorities:
            state.priorities.blocks.flatten(1)[:, :count] = state.priorities.highest
            state.priorities.totals.copy_(state.priorities.blocks.sum(2))

    def _fit_numbered(self, states: Tensor, targets: Tensor, counted: Tensor) -> None:
        if counted.any():
            order = counted.argsort(dim=1, descending=True, stable=True)[:, : counted.sum(1).max()]
            own = (part[self.setup.seeds, order] for part in (targets, counted))
            features = self.features(states[order])
            fit_vectors(self.state, self.network, self.settings.fit, features, *own)

    def _stored_moments(self) -> Moments:
        counts = self.experience.actor.step.clamp(max=self.experience.capacity)
        stored = self.experience.replay.observation[:, : counts.max(), 0]
        return Moments.of(stored, torch.arange(stored.shape[1]).to(counts) < counts[:, None])

    def _needed_setup(self) -> Setup:
        """Without the parts of the step that no seed uses for now."""
        return self.setup

    def _makes_td_updates(self) -> bool:
        return self.state.td_share is None or bool(self.state.td_share.any())

    def _take(self, steps: int, function: Callable[..., None], flag: bool) -> None:
        """Skip the TD update at the steps where it is no seed's turn."""
        td, actor = self.settings.td, self.experience.actor
        if self._phases and td.train_every == td.gradient_steps == 1:
            self._prepared(function, True, flag).repeat(steps)
            return
        for _ in range(steps):
            self._calls += 1
            if -self._calls % td.train_every not in self._phases:
                self._prepared(function, False, flag).repeat(1)
            elif td.gradient_steps == 1:
                self._prepared(function, True, flag).repeat(1)
            else:
                updating, stepped = self._prepared(step.burst_update), running(actor)
                self._prepared(function, False, flag).repeat(1)
                self._burst.stepped.copy_(stepped)
                self._burst.done.zero_()
                updating.repeat(td.gradient_steps)
                self._burst.stepped.zero_()  # So that warm-up calls change nothing.
                if flag and function is step.observed_step:
                    self.act()

    def _prepared(self, function: Callable[..., None], *flags: bool) -> Runner:
        """The runner of a step, compiled if enough of its calls are to come."""
        setup = self._needed
        key = (function, *flags, setup.history, setup.imagines)
        if (runner := self.runners.get(key)) is None:
            arguments = flags or (self._burst,)
            runner = self.runners[key] = self._runner(Step(function, self.state, setup, *arguments))
        if runner.expected != self._to_come:
            runner.expected = self._to_come
            with self._waiting():
                runner.prepare(self._calls_to_come(*flags[:1]))
        return runner

    def _calls_to_come(self, learn: bool | None = None) -> int:
        td, turns = self.settings.td, self._to_come // self.settings.td.train_every
        if self.state.td_share is not None:  # The next MBUpdate may well put TD updates to rest.
            turns = min(turns, int(self.experience.actor.step.max())) * self._makes_td_updates()
        if learn is None:
            return turns * td.gradient_steps
        return turns if learn else self._to_come - turns * (td.gradient_steps == 1)

    def _runner(self, function: Step) -> Runner:
        # A user's module may do what no compiler or graph can follow.
        return Runner(function, None if self.network.module else self.settings.compile)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """With every seed waiting, warm-up steps change nothing but the next actions."""
        actor = self.experience.actor
        stops, action = actor.until_step.clone(), actor.action.clone()
        actor.until_step.zero_()
        yield
        actor.until_step.copy_(stops)
        actor.action.copy_(action)


def _keyed(name: str, weights: Weights) -> dict[str, Tensor | None]:
    tensors = {f"{name}.embedding": weights.embedding, f"{name}.module": weights.module}
    for depth, (weight, bias) in enumerate(weights.layers):
        tensors |= {f"{name}.layers.{depth}.weight": weight, f"{name}.layers.{depth}.bias": bias}
    return tensors
