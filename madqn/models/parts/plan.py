"""One seed's MDP over the states that it has seen and imagined, with its counts blended in."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from madqn.models.parts.columns import numbered
from madqn.models.parts.data import Data
from madqn.models.parts.forest import Forest, predictions
from madqn.models.parts.legality import legal_actions
from madqn.models.parts.reach import reach
from madqn.models.parts.structure import find_structure
from madqn.models.parts.validation import Verdict

_MOST_PAIRS = 2**17
_FEWEST_STATES = 256
_USUAL_ENTRIES = 2**19
_OUTCOMES = (16, 256)
"""The fewest and the most that a pair keeps."""


@dataclass(frozen=True, eq=False)
class PartsMDP:
    data: Data
    states: np.ndarray
    """[states, parts]. The `planned` ones come first, and the rest are the frontier."""
    legal: np.ndarray
    """[states, actions]"""
    transitions: sparse.csr_array
    """[planned * actions, states]"""
    rewards: np.ndarray
    visits: np.ndarray
    """[planned, actions]"""
    starts: np.ndarray
    """The planned state in which each stored episode began."""

    @property
    def planned(self) -> int:
        return len(self.rewards)

    @property
    def is_closed(self) -> bool:
        return self.planned == len(self.states)


def parts_mdp(data: Data, verdict: Verdict, moment: int) -> PartsMDP:
    columns, actions = data.columns, len(data.columns.actions)
    forest = Forest.of(find_structure(columns, data.rows, data.rewards))
    seen, here, there = _newest_first(data)
    nominal = np.prod(columns.highs - columns.lows + 1.0)
    most_states = int(min(nominal, max(_MOST_PAIRS // actions, _FEWEST_STATES)))
    if nominal == most_states:  # Episodes may start where nothing seen so far leads.
        every = np.indices(columns.highs - columns.lows + 1).reshape(columns.parts, -1).T
        seen = np.vstack([seen, columns.lows + every])
    most_outcomes = int(np.clip(_USUAL_ENTRIES // (most_states * actions), *_OUTCOMES))
    states, transitions, rewards = reach(
        forest, seen, columns.actions, most_states, most_outcomes, moment
    )

    pairs, own = here * actions + data.actions, here < len(rewards)
    visits = np.bincount(pairs[own], minlength=rewards.size)
    errors = data.rewards - predictions(forest, data.as_of_now)[1]
    shift = np.bincount(pairs[own], errors[own], rewards.size) / (visits + verdict.reward_weight)
    live, share = own & ~data.ended, 1 / (visits + verdict.transition_weight)
    counted = sparse.csr_array((share[pairs[live]], (pairs[live], there[live])), transitions.shape)
    transitions.data *= (verdict.transition_weight * share).repeat(np.diff(transitions.indptr))
    return PartsMDP(
        data,
        states.astype(np.min_scalar_type(-1 - int(abs(states).max()))),
        legal_actions(data, states),
        transitions + counted,
        rewards + shift.reshape(rewards.shape),
        visits.reshape(rewards.shape),
        here[own & np.append(True, data.ended[:-1] | (there[:-1] != here[1:]))],
    )


def _newest_first(data: Data) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct states, and the places in them of each transition's state and next state."""
    there = np.where(data.ended[:, None], data.states, data.next_states)
    backwards = np.stack([data.states, there], 1).reshape(-1, data.columns.parts)[::-1]
    _, first, groups = np.unique(numbered(backwards), return_index=True, return_inverse=True)
    places = first.argsort().argsort()[groups][::-1]
    return backwards[np.sort(first)], places[::2], places[1::2]
