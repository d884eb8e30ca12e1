"""The model of Gymnasium's Blackjack, which has no table of its own."""

import itertools
from collections import Counter
from dataclasses import replace
from functools import cache

import gymnasium
import numpy as np

from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem
from madqn.core.spaces import Codec

CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}


def drawn(total, soft, card):
    total, aces = total + card + 10 * (card == 1), soft + (card == 1)
    while total > 21 and aces:
        total, aces = total - 10, aces - 1
    return total, aces


@cache
def _dealer(total, soft):
    """The chances of the dealer's last total, where a bust is 0."""
    if total >= 17:
        return {total * (total <= 21): 1.0}
    law = Counter()
    for card, chance in CARDS.items():
        law.update({last: chance * p for last, p in _dealer(*drawn(total, soft, card)).items()})
    return law


def blackjack():
    """With `sab=False`: a natural counts as any 21, from which the observation cannot tell it."""
    codec = Codec(gymnasium.make("Blackjack-v1", sab=False).observation_space)
    rows, start = [], np.zeros(codec.count)
    for total, shown, soft in itertools.product(range(4, 22), CARDS, (0, 1)):
        state = codec.encode((total, shown, soft))
        for last, chance in _dealer(*drawn(0, 0, shown)).items():
            rows.append((state, 0, state, chance, np.sign(total - last), True))
        for card, chance in CARDS.items():
            after, aces = drawn(total, soft, card)
            following = codec.encode((after, shown, min(aces, 1)))
            rows.append((state, 1, following, chance, -(after > 21), after > 21))
    for first, second, shown in itertools.product(CARDS, repeat=3):
        total, soft = drawn(*drawn(0, 0, first), second)
        start[codec.encode((total, shown, soft))] += CARDS[first] * CARDS[second] * CARDS[shown]
    outcomes = Outcomes.collect((codec.count, 2), *zip(*rows, strict=True), start)
    return replace(Problem.from_outcomes("blackjack", outcomes, gamma=1.0), observations=codec)
