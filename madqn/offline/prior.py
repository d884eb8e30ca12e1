"""How arms differ from each other: the form of the prior, whose coefficients the log decides.

The logits of an arm's events are

    loadings @ traits + shared * quirk[state, next state] + own * quirk[move]

Its traits are a constant, its features, a few normal factors, how strongly it responds to
actions, and its kind. The first quirk holds under every action, the second only under the active
ones. `loadings`, `shared` and `own` are the columns of one table,

    (1 - fade) * what the arm does by nature + what the action adds,

where `fade` is how far an action overrides nature. Both parts are sums of patterns such as
"towards better states" or "into this state, under this action". Each pattern's coefficients have
a scale that is learned too, so what the log does not support shrinks away.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from madqn.offline.events import Events

FACTORS = 2
KINDS = 6
_FIRM = 1e3
"""The confidence of a scale that is not to be learned."""
_LARGEST_SCALE = 2.5
"""Where an event never happens, nothing in the log keeps its logit from running away."""
_RARE = 0.03
"""Moves that are rarer than this when left alone are made common by a pattern of their own."""

Part = Literal["nature", "added", "response"]
"""A `response` pattern is added after being multiplied by what the action does on average."""


class Columns(NamedTuple):
    """Where each trait stands in the table, and then the three columns that are not traits."""

    constant: range
    features: range
    factors: range
    response: range
    kinds: range
    shared: range
    own: range
    fade: range

    @classmethod
    def with_features(cls, features: int) -> "Columns":
        edges = np.cumsum([0, 1, features, FACTORS, 1, KINDS, 1, 1, 1])
        return cls(*map(range, edges[:-1], edges[1:]))


class Term(NamedTuple):
    """Coefficients, one for each pattern and column, that are normal with a common scale."""

    part: Part
    patterns: sparse.csr_array
    """[events, patterns]"""
    columns: range
    scale: float
    mean: float = 0.0
    confidence: float = 3.0
    """How many coefficients' worth of evidence `scale` is."""


class Prior:
    """The map from coefficients to the table [events, columns], and the coefficients' own prior."""

    def __init__(self, events: Events, worth: np.ndarray, features: int) -> None:
        """`worth` orders the states from bad to good."""
        self.events = events
        self.columns = Columns.with_features(features)
        self.width = self.columns.fade.stop
        terms = [term for term in _terms(events, worth, self.columns) if term.columns]
        blocks = [sparse.kron(term.patterns, np.eye(self.width)[:, term.columns]) for term in terms]
        self.term = np.repeat(np.arange(len(terms)), [block.shape[1] for block in blocks])
        self.mean = np.array([term.mean for term in terms])[self.term]
        self.scales = np.array([term.scale for term in terms])
        self._confidence = np.array([term.confidence for term in terms])
        parts = np.array([term.part for term in terms])[self.term]
        design = sparse.hstack(blocks, "csr")
        self._nature, self._plain, self._response = (
            design @ sparse.diags_array((parts == part).astype(float))
            for part in ("nature", "added", "response")
        )
        self.respond_like(events.usual)

        # Only the logits of moves that are not rare fade, and only their differences matter.
        usual = np.log(events.usual)
        fading = np.maximum(usual, np.log(_RARE))
        self._usual = fading - (events.rows @ (fading * events.usual))[events.row]
        self._rarity = usual - fading

    def respond_like(self, chances: np.ndarray) -> None:
        """Take what actions do on average from the chances of the average arm's events."""
        events = self.events
        P = events.transitions(chances[:, None])[0]
        active = P[events.state, events.action, events.next_state]
        passive = P[events.state, 0, events.next_state]
        # The log of their ratio while it is small, but bounded where one of the two is near 0.
        effect = np.zeros(len(chances))
        effect[: events.moves] = 2 * (active - passive) / (active + passive)
        self._added = self._plain + sparse.diags_array(effect.repeat(self.width)) @ self._response

    def table(self, coefficients: np.ndarray) -> np.ndarray:
        nature, added = self._parts(coefficients)
        table = (1 - added[:, self.columns.fade]) * nature + added
        table[:, 0] += self._rarity
        return table.astype(np.float32)

    def gradient(self, coefficients: np.ndarray, in_table: np.ndarray) -> np.ndarray:
        """Carry a gradient in the table back to the coefficients."""
        nature, added = self._parts(coefficients)
        in_nature = (1 - added[:, self.columns.fade]) * in_table
        in_table[:, self.columns.fade] = -(in_table * nature).sum(1, keepdims=True)
        return in_nature.ravel() @ self._nature + in_table.ravel() @ self._added

    def curvature(self, coefficients: np.ndarray, in_table: np.ndarray) -> np.ndarray:
        """A diagonal bound (Gershgorin) on the curvature in the coefficients."""
        nature, _ = self._parts(coefficients)
        in_table[:, self.columns.fade] = 2 * (in_table * nature**2).sum(1, keepdims=True)
        sizes = abs(self._nature + self._added)
        return (in_table.ravel() * sizes.sum(1)) @ sizes

    def draw_precisions(self, coefficients: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[coefficients]: a Gibbs step for the scales, whose prior is inverse chi-squared."""
        squares = np.bincount(self.term, (coefficients - self.mean) ** 2)
        evidence = rng.chisquare(self._confidence + np.bincount(self.term))
        precisions = evidence / (self._confidence * self.scales**2 + squares)
        return np.maximum(precisions, _LARGEST_SCALE**-2)[self.term]

    def _parts(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nature = (self._nature @ coefficients).reshape(-1, self.width)
        nature[:, 0] += self._usual
        return nature, (self._added @ coefficients).reshape(-1, self.width)


def _terms(events: Events, worth: np.ndarray, columns: Columns) -> Iterator[Term]:
    states, actions, _ = events.pooled.shape
    state, action, next_state = events.state, events.action, events.next_state
    off_season = len(events.row) - len(events.off_season)

    def patterns(groups: np.ndarray, weights: np.ndarray, first: int = 0) -> sparse.csr_array:
        """One pattern a group, over the events from `first` on, in season and out."""
        (used,) = weights.nonzero()
        _, column = np.unique(groups[used], return_inverse=True)
        shape = len(events.row), column.max(initial=0) + 1
        placed = sparse.csr_array((weights[used].astype(float), (first + used, column)), shape)
        return placed if first == off_season else placed[events.in_season]

    height = 2 * (worth - worth.min()) / (np.ptp(worth) or 1) - 1
    rank = worth.argsort(kind="stable").argsort()
    climb = rank[next_state] - rank[state]
    together, every, active = np.zeros_like(state), np.ones_like(state), action > 0
    tendencies = height[next_state], np.sign(climb), (climb == 0) - 0.5
    rarity = np.maximum(np.log(_RARE / events.usual[: events.moves]), 0)
    as_elsewhere = np.log(events.borrowed / events.usual[: events.moves])
    destination = action * states + next_state

    trends = sparse.hstack([patterns(together, tendency) for tendency in tendencies])
    each_move = patterns(state * states + next_state, every)
    lift, step_up, stay = (patterns(action, active * tendency) for tendency in tendencies)
    each_action, each_effect = patterns(action, active), patterns(np.arange(events.moves), active)
    chosen = np.arange(events.choices) % actions
    favour = patterns(chosen, chosen > 0, events.moves)
    each_choice = patterns(np.arange(len(chosen)), chosen > 0, events.moves)
    firsts = events.moves + len(chosen)
    head_start = patterns(np.zeros(states), height, firsts)
    each_first = patterns(np.arange(states), np.ones(states), firsts)

    average = columns.constant
    # The average arm.
    yield Term("nature", each_move, average, 0.6, confidence=_FIRM)
    yield Term("nature", sparse.hstack([favour, each_choice, each_first]), average, 0.7)
    yield Term("added", lift, average, 0.7)
    yield Term("added", sparse.hstack([step_up, stay]), average, 0.2)
    yield Term("added", patterns(destination, active), average, 0.12, confidence=1)
    yield Term("added", patterns(destination, active * rarity), average, 0.05, confidence=1)
    yield Term("added", patterns(action, active * as_elsewhere), average, 0.03, confidence=1)
    yield Term("added", each_effect, average, 0.08, confidence=2)
    yield Term("added", each_action, columns.fade, 0.2, mean=0.35, confidence=_FIRM)
    if len(twins := events.off_season):
        seasonal = patterns(together[twins], height[next_state[twins]], off_season)
        yield Term("nature", seasonal, average, 1.0, confidence=_FIRM)
        yield Term("nature", patterns(twins, every[twins], off_season), average, 0.3, confidence=1)

    # How arms with other traits differ from it.
    for traits, size, response in (
        (columns.features, 0.25, 0.2),
        (columns.factors, 0.5, 0.12),
        (columns.kinds, 0.7, 0.35),
    ):
        yield Term("nature", trends, traits, size * 0.6)
        yield Term("nature", each_move, traits, size * 0.25)
        yield Term("nature", favour, traits, size, confidence=1)
        yield Term("nature", each_choice, traits, size * 0.2)
        yield Term("nature", head_start, traits, size * 1.5)
        yield Term("nature", each_first, traits, size * 0.3)
        yield Term("response", each_action, traits, response, confidence=1)
        yield Term("added", lift, traits, size * 0.06)
        yield Term("added", each_effect, traits, size * 0.03)
    yield Term("response", each_action, columns.response, 0.1, mean=0.27)

    # What no trait explains.
    yield Term("nature", patterns(together, every), columns.shared, 0.4, mean=0.4)
    yield Term("nature", patterns(state, every), columns.shared, 0.1)
    yield Term("added", each_action, columns.shared, 0.1)
    yield Term("added", each_action, columns.own, 0.04, mean=0.04)
