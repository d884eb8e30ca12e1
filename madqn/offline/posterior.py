"""Drawing every arm's dynamics, together with the prior that they share, given the log.

Coefficients, factors and quirks move by underdamped Langevin dynamics (the BAOAB scheme, which
is exact for normal distributions); kinds and scales by Gibbs steps. Arms lie along the last axis.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse

from madqn.offline.events import Events
from madqn.offline.prior import KINDS, Prior

_STEP = 0.7
"""In units of a coordinate's spread, given all the others."""
_ARM_PERSISTENCE, _COEFFICIENT_PERSISTENCE = 0.8, 0.9
"""The share of its velocity that a coordinate keeps in a step."""
_LARGEST_PUSH = 4.0
"""Far from the posterior, as at the start, gradients are cut to this times their usual size."""
_STEPS_PER_DRAW = 4
_DRAWS_PER_TUNING = 5
_WARM_UP, _FOLLOWING_WARM_UP = 80, 10
"""Draws that are thrown away."""
_LEARNING_DRAWS = 200
"""The prior is followed for at least this long, however few draws are asked for."""
_SAMPLE_SIZE = 260_000
"""Events times arms. The prior is learned from this much of a larger log."""
_FEWEST_ARMS = 1_000
_KIND_CONCENTRATION = 1.0


class Population(NamedTuple):
    """One draw of what all arms share."""

    table: np.ndarray
    """[events, columns]; see `Prior`."""
    kind_shares: np.ndarray


class _Particle:
    """Coordinates with a velocity, each moving on the scale `spread`."""

    def __init__(self, position: np.ndarray, persistence: float, rng: Generator) -> None:
        self.position, self._persistence, self._rng = position, persistence, rng
        self.spread = np.ones_like(position)
        self._velocity = np.zeros_like(position)
        # Fresh normals would take most of the time. A random window on a stock does as well.
        stock = rng.standard_normal(2 * position.size + 2**16, np.float32)
        self._noise = stock * (1 - persistence**2) ** 0.5

    def step(self, gradient: np.ndarray) -> None:
        """`gradient` is that of the log density, and is overwritten."""
        velocity, size = self._velocity, self.position.size
        gradient *= self.spread
        velocity += _STEP * gradient.clip(-_LARGEST_PUSH, _LARGEST_PUSH, out=gradient)
        travel = velocity.copy()
        start = self._rng.integers(len(self._noise) - size)
        velocity *= self._persistence
        velocity += self._noise[start : start + size].reshape(velocity.shape)
        travel += velocity
        travel *= self.spread
        travel *= _STEP / 2
        self.position += travel


class _Arms:
    """The hidden traits and quirks of some arms."""

    def __init__(
        self, prior: Prior, arms: np.ndarray, features: np.ndarray, rng: Generator
    ) -> None:
        self.events, self.columns, self._rng = prior.events, prior.columns, rng
        events, columns = self.events, self.columns
        self.counts = events.counts[:, arms].toarray(order="C")
        self.row_totals = events.rows @ self.counts
        self.totals = self.row_totals[events.row]
        guess = (self.counts + 2 * events.usual[:, None]) / (self.totals + 2)
        self.curvature = (self.totals * guess * (1 - guess)).astype(np.float32)
        """Roughly that of the log-likelihood in each logit, wherever the chain is."""

        self.traits = np.zeros((columns.kinds.stop, len(arms)), np.float32)
        self.traits[0] = 1
        self.traits[columns.features] = features[arms].T
        self._normal = slice(columns.factors.start, columns.response.stop)
        self._kinds = slice(columns.kinds.start, columns.kinds.stop)
        self.traits[self._kinds] = np.eye(KINDS)[:, rng.integers(KINDS, size=len(arms))]

        # The rows of `hidden`: the normal traits, the shared quirks, then the moves' own quirks.
        normals = self._normal.stop - self._normal.start
        _, shared = np.unique(
            events.state * len(events.pooled) + events.next_state, return_inverse=True
        )
        (active,) = events.action.nonzero()
        (moves,) = (events.in_season < events.moves).nonzero()
        shared = shared[events.in_season[moves]]
        self.quirk_event = np.append(moves, active)
        self.quirk_column = np.repeat([columns.shared, columns.own], [len(moves), len(active)])
        self.quirk = normals + np.append(shared, shared.max() + 1 + np.arange(len(active)))
        self.hidden = _Particle(
            rng.standard_normal((self.quirk.max() + 1, len(arms)), np.float32),
            _ARM_PERSISTENCE,
            rng,
        )
        self._normals = normals
        self._quirk_map = sparse.csr_array(
            (np.arange(len(self.quirk), dtype=np.float32), (self.quirk_event, self.quirk)),
            (len(events.row), len(self.hidden.position)),
        )
        self._entry = self._quirk_map.data.astype(int)
        self._quirk_map_back = self._quirk_map.T  # A view: the two share their entries.

    @property
    def kind_counts(self) -> np.ndarray:
        return self.traits[self._kinds].sum(1)

    def logits(self, table: np.ndarray) -> np.ndarray:
        self.traits[self._normal] = self.hidden.position[: self._normals]
        self._quirk_map.data[:] = table[self.quirk_event, self.quirk_column][self._entry]
        logits = table[:, : len(self.traits)] @ self.traits
        logits += self._quirk_map @ self.hidden.position
        return logits

    def surprise(self, table: np.ndarray) -> np.ndarray:
        """The gradient of the log-likelihood in the logits: counts, less their expectation."""
        expected = self.events.chances(self.logits(table))
        expected *= self.totals
        return np.subtract(self.counts, expected, out=expected)

    def step(self, table: np.ndarray, surprise: np.ndarray) -> None:
        gradient = self._quirk_map_back @ surprise
        gradient[: self._normals] = table[:, self._normal].T @ surprise
        gradient -= self.hidden.position
        self.hidden.step(gradient)

    def tune(self, table: np.ndarray) -> None:
        """Bound the curvature in the hidden values by a diagonal (Gershgorin), for stable steps."""
        self.logits(table)
        sizes = abs(self._quirk_map).toarray()
        sizes[:, : self._normals] = abs(table[:, self._normal])
        sizes *= sizes.sum(1, keepdims=True)
        self.hidden.spread = (1 + sparse.csr_array(sizes.T) @ self.curvature) ** -0.5

    def by_column(self, values: np.ndarray, power: int = 1) -> np.ndarray:
        """Sum [events, arms] over the arms, times what multiplies each column of the table."""
        sums = np.zeros((len(values), self.columns.fade.stop))
        sums[:, : len(self.traits)] = values @ (self.traits**power).T
        quirks = self.hidden.position[self.quirk]
        sums[self.quirk_event, self.quirk_column] = np.vecdot(
            values[self.quirk_event], quirks if power == 1 else quirks**power
        )
        return sums

    def draw_kinds(self, population: Population) -> np.ndarray:
        """A Gibbs step. Returns the chances [events, arms] that the arms then have."""
        offsets, events = population.table[:, self._kinds], self.events
        self.traits[self._kinds] = 0
        logits = self.logits(population.table)
        weights = np.exp(logits.clip(-30, 30))
        scores = offsets.T @ self.counts + np.log(population.kind_shares)[:, None]
        for kind, factors in enumerate(np.exp(offsets.T.clip(-30, 30))):
            sums = events.rows @ (factors[:, None] * weights)
            scores[kind] -= np.einsum("ra,ra->a", self.row_totals, np.log(sums))
        ladder = np.exp(scores - scores.max(0)).cumsum(0)
        kinds = (ladder < ladder[-1] * self._rng.random(ladder.shape[1])).sum(0)
        self.traits[self._kinds] = np.arange(KINDS)[:, None] == kinds
        return events.chances(logits + offsets @ self.traits[self._kinds])


def learn(
    prior: Prior, arms: np.ndarray, features: np.ndarray, draws: int, rng: Generator
) -> Iterator[tuple[Population, np.ndarray]]:
    """Draws of the population and of the chances [events, arms] of the arms it is learned from."""
    sample = _Arms(prior, arms, features, rng)
    coefficients = _Particle(prior.mean.copy(), _COEFFICIENT_PERSISTENCE, rng)
    precisions = prior.scales[prior.term] ** -2
    shares = np.full(KINDS, 1 / KINDS)
    table = prior.table(coefficients.position)
    for draw in range(-_WARM_UP, draws):
        if draw % _DRAWS_PER_TUNING == 0 or draw < 0:
            average = table[:, : len(sample.traits)] @ sample.traits.mean(1)
            prior.respond_like(prior.events.chances(average))
            sample.tune(table)
            curvature = prior.curvature(
                coefficients.position, sample.by_column(sample.curvature, 2)
            )
        coefficients.spread = (curvature + precisions) ** -0.5
        for _ in range(_STEPS_PER_DRAW):
            surprise = sample.surprise(table)
            pull = precisions * (prior.mean - coefficients.position)
            coefficients.step(
                prior.gradient(coefficients.position, sample.by_column(surprise)) + pull
            )
            sample.step(table, surprise)
            table = prior.table(coefficients.position)
        population = Population(table, shares)
        chances = sample.draw_kinds(population)
        shares = rng.dirichlet(_KIND_CONCENTRATION + sample.kind_counts)
        precisions = prior.draw_precisions(coefficients.position, rng)
        if draw >= 0:
            yield population, chances


def follow(
    prior: Prior,
    arms: np.ndarray,
    features: np.ndarray,
    populations: list[Population],
    rng: Generator,
) -> Iterator[np.ndarray]:
    """For arms that the prior was not learned from, one draw under each of `populations`."""
    block = _Arms(prior, arms, features, rng)
    for draw in range(-_FOLLOWING_WARM_UP, len(populations)):
        population = populations[max(draw, 0)]
        if draw % _DRAWS_PER_TUNING == 0:
            block.tune(population.table)
        for _ in range(_STEPS_PER_DRAW - 1):
            block.step(population.table, block.surprise(population.table))
        chances = block.draw_kinds(population)
        if draw >= 0:
            yield chances


def draw_arms(
    prior: Prior, features: np.ndarray, draws: int, rng: Generator
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """`draws` draws of every arm, a block at a time: the draw's number, the arms, their chances."""
    events = prior.events
    sample, others = _split(events, max(_SAMPLE_SIZE // len(events.row), _FEWEST_ARMS), rng)
    kept = np.linspace(0, max(draws, _LEARNING_DRAWS) - 1, draws).astype(int)
    populations: list[Population] = []
    for at, (population, chances) in enumerate(learn(prior, sample, features, kept[-1] + 1, rng)):
        if at == kept[len(populations)]:
            yield len(populations), sample, chances
            populations.append(population)
    size = max(len(sample) // 2, 1)
    for arms in (others[first : first + size] for first in range(0, len(others), size)):
        for draw, chances in enumerate(follow(prior, arms, features, populations, rng)):
            yield draw, arms, chances


def _split(events: Events, size: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most `size` arms to learn the prior from, and the others.

    Where actions are rare, the arms that got one make up half. Selecting on what the log shows
    of an arm does not change that arm's posterior.
    """
    (active,) = events.action.nonzero()
    acted = events.counts[active].sum(0) > 0
    priority = rng.random(len(acted))
    if 0 < acted.mean() < 0.5:
        priority *= np.where(acted, acted.mean(), 1 - acted.mean())
    order = priority.argsort()
    return np.sort(order[:size]), np.sort(order[size:])
