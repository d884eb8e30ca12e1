"""Describing types of arm, and joining them into a problem."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from madqn.core.arms import Arms, Coupling
from madqn.core.arrays import as_numbers, outcomes_from_arrays
from madqn.core.budget import require_affordable
from madqn.core.errors import InputError
from madqn.core.memory import require_memory
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem

DEFAULT_GAMMA = 0.9
_BYTES_PER_ARM = 100
_BYTES_PER_ENTRY = 80


@dataclass(frozen=True, eq=False)
class Arm:
    """A type of arm, of which a problem has `count`. Make one with a class method."""

    outcomes: Outcomes
    cost: np.ndarray
    """[actions]"""
    count: int = 1
    name: str | None = None
    levels: np.ndarray | None = None
    """[actions]: the effort of each, where they are a grid over a continuous one."""
    state_labels: Sequence[str] | None = None
    action_labels: Sequence[str] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "count", _whole("count", self.count, 1))
        states, actions = self.outcomes.legal.shape
        sizes = {"cost": actions, "levels": actions, "state_labels": states}
        for field, size in (sizes | {"action_labels": actions}).items():
            if (given := getattr(self, field)) is not None and np.shape(given) != (size,):
                raise InputError(f"{field} needs {size} entries, not the shape {np.shape(given)}.")
        if self.levels is not None:
            object.__setattr__(self, "levels", as_numbers(self.levels, "levels"))
        for action in np.flatnonzero(~(np.isfinite(self.cost) & (self.cost >= 0)))[:1]:
            raise InputError(f"Action {action} costs {self.cost[action]}; costs must be 0 or more.")

    @classmethod
    def from_arrays(
        cls,
        P: Any,
        R: ArrayLike,
        cost: ArrayLike | None = None,
        *,
        start: ArrayLike | None = None,
        **details: Any,
    ) -> Self:
        """P and R are as for `MDP.from_arrays`. Without `cost` [actions], action `a` costs `a`.

        `start` holds the chance of starting in each state (default: state 0). Every class method
        also takes `count`, `name`, `state_labels` and `action_labels`.
        """
        outcomes = outcomes_from_arrays(P, R, start)
        cost = np.arange(outcomes.actions) if cost is None else cost
        return cls(outcomes, as_numbers(cost, "cost"), **details)

    @classmethod
    def restless(
        cls, P0: ArrayLike, P1: ArrayLike, R0: ArrayLike, R1: ArrayLike, **details: Any
    ) -> Self:
        """Transitions [S, S] and rewards [S] for resting (action 0) and acting (action 1)."""
        return cls.from_arrays(*_stack({"P0": P0, "P1": P1}, {"R0": R0, "R1": R1}), **details)

    @classmethod
    def rested(cls, P: ArrayLike, R: ArrayLike, **details: Any) -> Self:
        """Transitions [S, S] and rewards [S] when played. Otherwise it neither moves nor pays."""
        P, R = _stack({"P": P}, {"R": R})
        return cls.restless(np.eye(len(P)), P[:, 0], 0, R[:, 0], **details)

    @classmethod
    def continuous(
        cls,
        P: Callable[[float], ArrayLike],
        R: Callable[[float], ArrayLike],
        cost: Callable[[float], float] = float,
        *,
        effort: tuple[float, float] = (0, 1),
        levels: int = 21,
        **details: Any,
    ) -> Self:
        """Functions of the effort, giving transitions [S, S], rewards [S] and the cost.

        They are sampled at `levels` evenly spaced efforts, both ends included.
        """
        low, high = effort
        if not -np.inf < low < high < np.inf:
            raise InputError(f"effort must be (lowest, highest), not {effort}.")
        levels = _whole("levels", levels, 2)
        require_memory(levels * np.size(P(low)) * _BYTES_PER_ENTRY, f"An arm of {levels:,} levels")
        grid = low + np.arange(levels) * (high - low) / (levels - 1)
        efforts = grid.tolist()
        arrays = _stack({f"P({a!r})": P(a) for a in efforts}, {f"R({a!r})": R(a) for a in efforts})
        return cls.from_arrays(*arrays, [cost(a) for a in efforts], levels=grid, **details)


def restless(
    arms: Arm | Iterable[Arm], active: int, gamma: float = DEFAULT_GAMMA, name: str = "restless"
) -> Problem:
    """At each step exactly `active` of the arms take action 1, and the others action 0."""
    return join("restless", arms, active, gamma, name)


def rested(
    arms: Arm | Iterable[Arm], active: int = 1, gamma: float = DEFAULT_GAMMA, name: str = "rested"
) -> Problem:
    """As `restless`, for arms that neither move nor pay under action 0."""
    return join("rested", arms, active, gamma, name)


def coupled(
    arms: Arm | Iterable[Arm], budget: float, gamma: float = DEFAULT_GAMMA, name: str = "coupled"
) -> Problem:
    """At each step every arm takes an action, and their costs sum to at most `budget`."""
    return join("budget", arms, budget, gamma, name)


def join(
    coupling: Coupling, arms: Arm | Iterable[Arm], budget: float, gamma: float, name: str
) -> Problem:
    """States and arms are numbered a type after the other. Missing actions are illegal."""
    kinds = [arms] if isinstance(arms, Arm) else list(arms)
    if not kinds or not all(isinstance(kind, Arm) for kind in kinds):
        raise InputError("A problem needs one or more types of arm, each a madqn.Arm.")
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma must be from 0 to 1, not {gamma}.")
    names = tuple(kind.name or str(at) for at, kind in enumerate(kinds))
    counts = [kind.count for kind in kinds]
    require_memory(sum(counts) * _BYTES_PER_ARM, f"A problem of {sum(counts):,} arms")
    for label, kind in zip(names, kinds, strict=True):
        _check_kind(coupling, label, kind)
    _check_budget(coupling, kinds, budget)

    actions = max(kind.outcomes.actions for kind in kinds)
    first_states = np.cumsum([0] + [kind.outcomes.states for kind in kinds])
    levels = [kind.levels for kind in kinds if kind.levels is not None]
    costs = [kind.cost if coupling == "budget" else np.arange(2.0) for kind in kinds]
    shared = Arms(
        coupling,
        np.repeat(np.arange(len(kinds)), counts),
        first_states,
        _padded(costs, actions),
        float(budget),
        _padded(levels, actions) if len(levels) == len(kinds) else None,
        names,
    )
    labels = tuple(
        f"{label}: {state}" if len(kinds) > 1 else state
        for label, kind in zip(names, kinds, strict=True)
        for state in _state_labels(kind)
    )
    outcomes = _side_by_side([kind.outcomes for kind in kinds], first_states, actions)
    problem = Problem.from_outcomes(name, outcomes, shared, gamma=gamma, time_limit=None)
    wordings = {None if kind.action_labels is None else tuple(kind.action_labels) for kind in kinds}
    wording = wordings.pop() if len(wordings) == 1 else None
    return replace(problem, state_labels=labels, action_labels=wording)


def pairs_of(outcomes: Outcomes) -> np.ndarray:
    """For each outcome, `state * actions + action`."""
    return np.repeat(np.arange(outcomes.legal.size), np.diff(outcomes.offsets))


def is_rested(outcomes: Outcomes) -> bool:
    """Whether action 0 neither moves nor pays, in any state."""
    state, action = np.divmod(pairs_of(outcomes), outcomes.actions)
    return bool(((outcomes.next_state == state) & (outcomes.reward == 0))[action == 0].all())


def _check_kind(coupling: Coupling, label: str, kind: Arm) -> None:
    outcomes, states = kind.outcomes, _state_labels(kind)
    for state in outcomes.next_state[outcomes.terminated][:1]:
        raise InputError(
            f"Type {label} ends in state {states[state]}, but arms go on for ever. "
            "Give that state transitions, to itself if need be."
        )
    if coupling != "budget" and not (outcomes.actions == 2 and outcomes.legal.all()):
        raise InputError(
            f"Type {label} does not have exactly two actions, resting and acting, in every state. "
            "Give the problem a budget in place of a number of active arms."
        )
    if coupling != "budget" and kind.cost[0] == kind.cost[1]:
        raise InputError(f"Type {label}: both actions cost the same. Which is the resting one?")
    if coupling == "rested" and not is_rested(outcomes):
        raise InputError(f"Type {label} moves or pays under action 0, so it is restless.")


def _check_budget(coupling: Coupling, kinds: list[Arm], budget: float) -> None:
    if coupling != "budget":
        count = sum(kind.count for kind in kinds)
        if _whole("active", budget, 1) > count:
            raise InputError(f"active is {budget:g}, but the number of arms is {count}.")
    elif not (isinstance(budget, Real) and np.isfinite(budget)):
        raise InputError(f"budget must be a finite number, not {budget!r}.")
    else:
        # It must hold even with every arm in the state where its cheapest action is dearest.
        least = [np.where(kind.outcomes.legal, kind.cost, np.inf).min(1).max() for kind in kinds]
        require_affordable(np.dot(least, [kind.count for kind in kinds]), budget)


def _state_labels(kind: Arm) -> list[str]:
    labels = kind.state_labels
    return list(map(str, range(kind.outcomes.states) if labels is None else labels))


def _whole(name: str, number: Any, least: int) -> int:
    if not (isinstance(number, Real) and least <= float(number) < np.inf and number % 1 == 0):
        raise InputError(f"{name} must be a whole number, {least} or more, not {number!r}.")
    return int(float(number))


def _stack(transitions: dict[str, Any], rewards: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """P [S, A, S] and R [S, A], from one named matrix and one named vector an action."""
    matrices = [as_numbers(P, name) for name, P in transitions.items()]
    vectors = [as_numbers(R, name) for name, R in rewards.items()]
    states = len(np.atleast_1d(matrices[0]))
    for name, P in zip(transitions, matrices, strict=True):
        if P.shape != (states, states):
            raise InputError(f"{name} must be [states, states], {states, states}, not {P.shape}.")
    for name, R in zip(rewards, vectors, strict=True):
        if R.shape not in ((), (states,)):
            raise InputError(
                f"{name} needs one reward a state ({states}), not the shape {R.shape}."
            )
    return np.stack(matrices, 1), np.stack([np.broadcast_to(R, states) for R in vectors], 1)


def _padded(rows: list[np.ndarray], width: int) -> np.ndarray:
    return np.array([row.take(np.arange(width), mode="clip") for row in rows])


def _side_by_side(parts: list[Outcomes], first_states: np.ndarray, actions: int) -> Outcomes:
    lengths = np.zeros((first_states[-1], actions), np.int64)
    successors = []
    for first, part in zip(first_states.tolist(), parts, strict=False):
        rows = np.diff(part.offsets).reshape(part.states, part.actions)
        lengths[first : first + part.states, : part.actions] = rows
        successors.append(part.next_state + first)
    columns = ("probability", "reward", "terminated", "start")
    return Outcomes(
        np.append(0, lengths.cumsum()),
        np.concatenate(successors),
        *(np.concatenate([getattr(part, column) for part in parts]) for column in columns),
    )
