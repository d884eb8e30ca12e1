"""Regression by a few products of simple factors, as in Friedman's adaptive splines (MARS)."""

import math
from typing import NamedTuple

import numpy as np

from madqn.core.jit import Numbers, shared
from madqn.models.parts.columns import Sum, evaluated
from madqn.models.parts.trees import Feature

NO_KINK = -(2**62)
EXACT = 1e-12
"""The share of the variance that rounding leaves."""
_KINKS = 24
_MOST_FACTORS = 400
_MOST_TERMS = 100
_MOST_MULTIPLIERS = 16
_HIGHEST_DEGREE = 3


class Factor(NamedTuple):
    """`max(the sum - kink, 0)`, or with no kink the sum."""

    terms: Sum
    kink: int = NO_KINK


Product = tuple[Factor, ...]
Spline = dict[Product, float]
"""Each product's weight. It has no constant."""


@shared
def hinge(total: Numbers, kink: int) -> Numbers:
    return total if kink == NO_KINK else (total - kink) * (total > kink)


def values_of(spline: Spline, rows: np.ndarray) -> np.ndarray:
    terms = (weight * _product(factors, rows) for factors, weight in spline.items())
    return sum(terms, np.zeros(len(rows)))


def candidates(straight: list[Sum], bent: list[Feature]) -> list[Factor]:
    factors = [Factor(terms) for terms in dict.fromkeys(straight) if terms]
    for feature in bent:
        inner = feature.tops[1:-1]
        kinks = inner[:: math.ceil(len(inner) / _KINKS) or 1].tolist()
        if len(factors) + len(kinks) <= _MOST_FACTORS:
            factors += [Factor(feature.terms, kink) for kink in kinks]
    return factors


def fit_spline(
    rows: np.ndarray, target: np.ndarray, factors: list[Factor], multipliers: list[Sum]
) -> tuple[Spline, float]:
    """Of the products that pay for their description; and the nats that each takes."""
    cost = math.log(len(factors)) + math.log(len(rows)) / 2
    if not np.ptp(target):
        return {}, cost
    target = target - target.mean()
    chosen = _selected(rows, target, factors, multipliers, cost)
    design = np.array([_product(product, rows) for product in chosen]).reshape(-1, len(rows))
    design -= design.mean(1, keepdims=True)
    while chosen:
        weights, evidence = _tested(design, target)
        if evidence.min() > cost:
            order = sorted(range(len(chosen)), key=lambda at: [*map(factors.index, chosen[at])])
            return {chosen[at]: weights[at] for at in order}, cost
        del chosen[evidence.argmin()]
        design = np.delete(design, evidence.argmin(), 0)
    return {}, cost


def _selected(
    rows: np.ndarray, target: np.ndarray, factors: list[Factor], multipliers: list[Sum], cost: float
) -> list[Product]:
    """Forward selection by least squares. A term is a factor times a parent, which is 1, a
    multiplier, or an earlier term."""
    columns = np.array([_product((factor,), rows) for factor in factors])
    basis, left, chosen = np.full((1, len(rows)), len(rows) ** -0.5), target, list[Product]()
    parents, values = list[Product](), np.zeros((0, len(rows)))
    # [parents, factors]: each term's squares, those that the basis leaves, and its fit to `left`.
    sizes, novel, fits = np.zeros((3, 0, len(factors)))
    waiting: list[Product] = [(), *((Factor(terms),) for terms in multipliers)]
    while len(chosen) < min(_MOST_TERMS, len(rows) // 2) and left @ left > EXACT * target @ target:
        for parent in waiting:
            own = _product(parent, rows)
            size, known = (
                np.einsum("fn,fn,n->f", columns, columns, own**2),
                (basis * own) @ columns.T,
            )
            parents, values = [*parents, parent], np.vstack([values, own])
            sizes, novel = np.vstack([sizes, size]), np.vstack([novel, size - (known**2).sum(0)])
            fits = np.vstack([fits, columns @ (own * left)])
        shares = fits**2 / np.where(novel > 1e-9 * sizes, novel, np.inf) / (left @ left)
        gains = -(len(rows) - len(chosen)) / 2 * np.log((1 - shares.round(9)).clip(EXACT))
        gains[1:] -= math.log(len(parents)) + 1
        at, factor = np.unravel_index(gains.argmax(), gains.shape)  # Of equals, the plainest.
        if gains[at, factor] < cost:
            break
        chosen.append(product := tuple(sorted((*parents[at], factors[factor]))))
        direction = values[at] * columns[factor]
        for _ in range(2):  # Once is not enough for terms that are nearly alike.
            direction = direction - (basis @ direction) @ basis
        direction /= np.linalg.norm(direction)
        shared_part, step = (values * direction) @ columns.T, left @ direction
        basis, left = np.vstack([basis, direction]), left - step * direction
        novel, fits = novel - shared_part**2, fits - step * shared_part
        has_room = multipliers and len(parents) < _MOST_MULTIPLIERS and product not in parents
        waiting = [product] if has_room and len(product) < _HIGHEST_DEGREE else []
    return chosen


def _product(factors: Product, rows: np.ndarray) -> np.ndarray:
    each = (hinge(evaluated(terms, rows), kink) for terms, kink in factors)
    return math.prod(each, start=np.ones(len(rows)))


def _tested(design: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and the evidence for each in nats. The errors (HC3) allow for uneven noise."""
    influence = np.linalg.solve(design @ design.T, design)
    weights, leverage = influence @ target, (influence * design).sum(0)
    errors = (target - weights @ design) / (1 - leverage).clip(1e-3)
    return weights, weights**2 / (influence**2 @ (errors**2 + EXACT * target.var())) / 2
