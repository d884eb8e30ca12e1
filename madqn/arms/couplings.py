"""All that a network does differently for arms: contexts, charges, allocation and prices."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from madqn.arms.dual import price_grid
from madqn.arms.smoothing import positions_of
from madqn.core import streams
from madqn.core.arms import Arms
from madqn.core.coupling import Coupling, Values
from madqn.core.experience import Transition
from madqn.core.pricing import RULES, Pricing, own_prices
from madqn.core.problem import Problem
from madqn.core.trees import as_tensors

_ACTION_FEATURES = 8


@dataclass(frozen=True)
class Lagrange(Coupling):
    """A context is a price from a fixed grid. The knapsack has no fixed shape, so it is solved
    outside the step, by `madqn.arms.spending`."""

    cost: Tensor
    state_types: Tensor
    references: Tensor
    counts: Tensor
    """These four are as in `Pricing`."""

    def contexts(self, observation: Tensor, luck: Tensor) -> Tensor:
        return streams.below(luck, self.counts[self.state_types[observation]])

    def rows(self, state: Tensor, context: Tensor) -> Tensor:
        """The states' rows, and then the contexts'."""
        own = len(self.state_types) + self.state_types[state] * len(self.references) + context
        return torch.cat([state, own], 1)

    def combined(self, rows: Tensor) -> Tensor:
        return torch.add(*rows.chunk(2, 1))

    def charges(
        self, observation: Tensor, action: Tensor, context: Tensor, target: Values
    ) -> Tensor:
        kind = self.state_types[observation]
        return self.prices[self._place(observation, context)] * self.cost[kind, action]

    def _place(self, observation: Tensor, context: Tensor) -> tuple[Tensor, ...]:
        seeds = torch.arange(len(self.prices), device=context.device)[:, None]
        return seeds, context, self.state_types[observation]


@dataclass(frozen=True)
class Whittle(Lagrange):
    """A context is a reference state, priced at the subsidy that makes rest as good there."""

    active: int
    relative: bool
    """Whether the update takes its average-reward form."""

    def preferences(self, observation: Tensor, values: Values) -> Tensor:
        indices = own_prices(self.prices, self.references, self.state_types)
        return indices.gather(1, observation)[:, None]

    def allocate(self, scores: Tensor, luck: Tensor) -> Tensor:
        """Activate the arms with the highest. A shuffle before the sort breaks ties."""
        shuffle = luck.argsort(dim=1, stable=True)
        order = scores[:, 0].gather(1, shuffle).argsort(dim=1, descending=True, stable=True)
        return torch.zeros_like(shuffle).scatter(1, shuffle.gather(1, order[:, : self.active]), 1)

    def charges(
        self, observation: Tensor, action: Tensor, context: Tensor, target: Values
    ) -> Tensor:
        charges = super().charges(observation, action, context, target)
        if not self.relative:
            return charges
        baseline = target(self._reference(observation, context), context)
        return charges + (baseline[..., 0] + baseline[..., 1]) * 0.5

    def move_prices(
        self, observation: Tensor, context: Tensor, values: Values, rate: Callable[[], Tensor]
    ) -> None:
        """The talk's Eq. 10, for the reference states that the batch drew."""
        reference, place = self._reference(observation, context), self._place(observation, context)
        q = self.completed(values(reference, context), reference, context)
        self.prices[place] = self.prices[place] + rate()[:, None] * (q[..., 1] - q[..., 0])

    def _reference(self, observation: Tensor, context: Tensor) -> Tensor:
        return self.references[context, self.state_types[observation]]


@dataclass(frozen=True)
class Gittins(Whittle):
    """An arm that rests retires, which is worth the price."""

    def informative(self, transition: Transition) -> Transition:
        played = transition.action.argsort(dim=1, descending=True, stable=True)[:, : self.active]
        return Transition(*(values.gather(1, played) for values in transition))

    def completed(self, q: Tensor, observation: Tensor, context: Tensor) -> Tensor:
        return torch.stack([self.prices[self._place(observation, context)], q[..., 1].double()], 2)

    def learned(self, mask: Tensor) -> Tensor:
        return mask & (torch.arange(2, device=mask.device) == 1)


def coupling_of(pricing: Pricing, gamma: float) -> Coupling:
    """It shares its prices with `pricing`."""
    parts = pricing.prices, pricing.cost, pricing.state_types, pricing.references, pricing.counts
    if pricing.indexed:
        kind = Gittins if pricing.rule == "gittins" else Whittle
        return kind(*parts, int(pricing.arms.budget), pricing.is_relative(gamma))
    return Lagrange(*parts) if pricing.rule == "lagrange" else Coupling(pricing.prices)


def first_prices(problem: Problem, gamma: float, levels: int) -> np.ndarray:
    """One for each context."""
    if problem.episodic:
        return np.zeros(1)
    if problem.arms.is_bandit:
        return np.zeros(problem.arms.sizes.max())
    return price_grid(problem.arms, gamma, problem.reward_span, levels)


def initial_pricing(arms: Arms, prices: np.ndarray, seeds: int, device: torch.device) -> Pricing:
    cost = np.tile([-1.0, 0.0], (len(arms.sizes), 1)) if arms.is_bandit else arms.cost
    contexts = np.arange(len(prices))[:, None]
    references = arms.first_states[:-1] + np.minimum(contexts, arms.sizes - 1)
    counts = arms.sizes if arms.is_bandit else np.full(len(arms.sizes), len(prices))
    prices = np.tile(prices[:, None], (seeds, 1, len(arms.sizes)))
    types = arms.state_types if arms.sizes.any() else np.zeros(1, np.int64)  # Vectors count as 0.
    parts = as_tensors((prices, cost, types, references, counts), device)
    return Pricing(RULES[arms.coupling], arms, *parts)


def action_basis(arms: Arms) -> np.ndarray | None:
    """[features, actions]: Chebyshev polynomials of a continuous effort, to be weighed by a
    network's outputs. None unless every type has the same grid over its range."""
    if arms.levels is None or arms.levels.shape[1] <= _ACTION_FEATURES:
        return None
    positions = 2 * positions_of(arms.levels) - 1
    if not np.allclose(positions, positions[0]):
        return None
    polynomials = np.polynomial.chebyshev.chebvander(positions[0], _ACTION_FEATURES - 1)
    # Damping the wiggly ones makes the network start smooth in the action.
    return np.ascontiguousarray((polynomials / np.arange(1, _ACTION_FEATURES + 1)).T, np.float32)
