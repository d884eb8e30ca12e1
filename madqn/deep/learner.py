"""Q as a neural network."""

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.config import Config
from madqn.core.experience import running
from madqn.core.learner import NEVER, Learner, observation_shape
from madqn.core.pricing import Pricing
from madqn.core.problem import Problem
from madqn.core.trees import as_tensors, leaves, map_leaves
from madqn.deep import acting, fitting, network, step
from madqn.deep.adam import adam
from madqn.deep.compilation import Runner, Step
from madqn.deep.state import NetworkState, Setup, Tuning

_STEPS_BETWEEN_CHECKS = 10
_VALUES_AT_ONCE = 2**16
_WEIGHTS_A_STEP = 60_000
"""Updating this many weights eagerly costs as much as all the rest of a step."""


class NetworkLearner(Learner):
    def __init__(
        self, problem: Problem, config: Config, pricing: Pricing, device: torch.device
    ) -> None:
        super().__init__(problem, config, pricing, device)
        self.state = self._initial_state()
        self.setup = self._setup()
        self._runners = {
            learn: Runner(Step(step.step, self.state, self.setup, learn), config.compile)
            for learn in (True, False)
        }
        self._phases: set[int] = set()
        self._calls = 0

    def expect(self, steps: int) -> None:
        learning = steps // self.config.train_every
        weights = sum(map(torch.numel, leaves(self.state.online.layers)))
        counts = {True: learning * (1 + weights / _WEIGHTS_A_STEP), False: (steps - learning) / 3}
        until_step = self.experience.walk.until_step
        stops = until_step.clone()
        until_step.zero_()  # With every seed waiting, warm-up steps change nothing.
        for learn, runner in self._runners.items():
            runner.prepare(counts[learn])
        until_step.copy_(stops)

    def simulate(self) -> None:
        walk = self.experience.walk
        self._note_phases()
        while left := int(((walk.until_step - walk.step) * running(walk)).max()):
            by_steps = bool((walk.until_episode == NEVER).all())
            self._take(left if by_steps else min(left, _STEPS_BETWEEN_CHECKS))

    def choose(self) -> None:
        self._note_phases()
        draws = step.draw(self.state, self.setup)
        self.experience.walk.action.copy_(acting.choose(self.state, self.setup, draws))

    def absorb(self) -> None:
        self._take(1)

    def q_values(self, observations: Tensor) -> Tensor:
        online, parts = self.state.online, []
        for some in observations.split(max(_VALUES_AT_ONCE // self.config.seeds, 1)):
            if online.embedding is None:
                inputs = some.expand(self.config.seeds, -1, -1)
            else:
                inputs = online.embedding[:, some]
            parts.append(network.forward(online, inputs)[-1])
        return self.state.units.q(torch.cat(parts, 1).double())[:, None]

    def fit(self, states: Tensor, targets: Tensor, mask: Tensor) -> None:
        state, config = self.state, self.config
        q = self.q_values(states)
        fitting.fit(state, config, states, q, targets, mask)
        if state.anchors is not None:
            fitted = mask.flatten(1).any(1)
            anchors = targets.where(mask, torch.nan).float()
            state.anchors[:, :, states] = anchors.where(
                fitted.view(-1, 1, 1, 1), state.anchors[:, :, states]
            )
            state.anchored_steps[fitted] = self.experience.walk.step[fitted]

    def _note_phases(self) -> None:
        self._phases = set((self.experience.walk.step % self.config.train_every).tolist())
        self._calls = 0

    def _take(self, steps: int) -> None:
        """Skip the TD update at the steps where it is no seed's turn."""
        if self.config.train_every == 1:
            self._runners[True].repeat(steps)
            return
        for _ in range(steps):
            self._calls += 1
            self._runners[-self._calls % self.config.train_every in self._phases].repeat(1)

    def _initial_state(self) -> NetworkState:
        problem, config, device = self.problem, self.config, self.device
        states = problem.state_count
        inputs = states or observation_shape(problem, config)[0]
        keys = streams.keys(config.seed_range, stream=1).tolist()
        online = network.initial(keys, inputs, bool(states), [*config.hidden, problem.action_count])
        online = map_leaves(lambda weights: weights.to(device), online)
        steps, scale = self.experience.walk.step, online.layers[0].bias.new_ones(config.seeds)
        anchors = None
        if states and config.anchored:
            shape = (*self.pricing.prices.shape[:2], states, problem.action_count)
            anchors = scale.new_full(shape, torch.nan)
        return NetworkState(
            self.experience,
            self.pricing.prices,
            online,
            target=map_leaves(torch.clone, online),
            stamps=steps.new_zeros(config.seeds, inputs + 1) if states else None,
            units=network.Units(scale * config.value_scale, scale * 0),
            adam=adam(online),
            anchors=anchors,
            anchored_steps=torch.zeros_like(steps),
        )

    def _setup(self) -> Setup:
        problem, config = self.problem, self.config
        arms = problem.arms.count
        lanes = {
            streams.EXPLORE: 1,
            streams.TIE: problem.action_count,
            streams.OUTCOME: arms,
            streams.OUTCOME_ALIAS: arms,
            streams.START: arms,
            streams.START_ALIAS: arms,
            streams.REPLAY: config.batch_size,
            streams.CONTEXT: 0,
        }
        tuning = as_tensors(
            Tuning(*(getattr(config, name) for name in Tuning._fields)), self.device
        )
        return Setup(
            as_tensors(self.rules, self.device),
            map_leaves(lambda knob: knob.float() if knob.is_floating_point() else knob, tuning),
            None if problem.make_env else as_tensors(problem.simulator, self.device),
            seeds=torch.arange(config.seeds, device=self.device)[:, None],
            lanes=torch.cat([first + torch.arange(n) for first, n in lanes.items()]).to(
                self.device
            ),
            lane_counts=tuple(lanes.values()),
            guided=config.guided,
            double=config.double,
            masked=config.action_mask
            or bool(problem.outcomes and not problem.outcomes.legal.all()),
        )
