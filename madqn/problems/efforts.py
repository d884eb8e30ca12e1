"""The talk's arms with a continuous effort: two states, of which the second pays 1."""

import math
from dataclasses import replace

import numpy as np
from pydantic import NonNegativeFloat

from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.problems.options import TwoOrMore
from madqn.problems.own_arms import Arm, coupled


def types_a_and_b(
    types: str = "AABB", budget: NonNegativeFloat = 2, levels: TwoOrMore = 21
) -> Problem:
    """`types` has one letter an arm. An effort from 0 to 2 costs as much as it is."""
    letters, order = np.unique(list(types.upper()), return_inverse=True)
    if not types or not set(letters) <= _TRANSITIONS.keys():
        raise InputError(f"coupled: types={types!r}: it needs one letter an arm, A or B, as AABB.")
    kinds = [
        Arm.continuous(
            _TRANSITIONS[letter],
            lambda effort: (0, 1),
            effort=(0, 2),
            levels=levels,
            count=count,
            name=letter,
        )
        for letter, count in zip(letters.tolist(), np.bincount(order), strict=True)
    ]
    problem = coupled(kinds, budget)
    return replace(problem, arms=replace(problem.arms, types=order))


def _type_a(effort: float) -> list[list[float]]:
    return _chain(0.02 * effort**2 - 0.09 * effort + 0.8, 0.75 * math.exp(-0.947 * effort))


def _type_b(effort: float) -> list[list[float]]:
    return _chain(0.95 * math.exp(-2.235 * effort), 0.3347 * math.exp(-1.609 * effort))


def _chain(stays_low: float, falls: float) -> list[list[float]]:
    return [[stays_low, 1 - stays_low], [falls, 1 - falls]]


_TRANSITIONS = {"A": _type_a, "B": _type_b}
