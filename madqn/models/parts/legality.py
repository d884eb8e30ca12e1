"""Which actions may be taken in states that were only imagined."""

import numpy as np

from madqn.models.parts.columns import evaluated, numbered
from madqn.models.parts.data import Data
from madqn.models.parts.trees import Feature, Leaf, Tree, grow


def legal_actions(data: Data, states: np.ndarray) -> np.ndarray:
    """[states, actions], by a tree over the masks that were seen."""
    actions, columns = data.columns.actions, data.columns
    legal = np.ones((len(states), len(actions)), bool)
    if data.legal.all():
        return legal

    def pairs(states: np.ndarray) -> np.ndarray:
        return np.hstack([states.repeat(len(actions), 0), np.tile(actions, (len(states), 1))])

    _, distinct = np.unique(numbered(data.states), return_index=True)
    rows, allowed = pairs(data.states[distinct]), data.legal[distinct].ravel()
    # A mask often holds an action to what a part leaves room for.
    room = [
        ((part, 1), (action, sign))
        for part in range(columns.parts)
        for action in range(columns.parts, columns.time)
        for sign in (1, -1)
    ]
    features = [Feature.of(terms, rows) for terms in columns.plain(0) + room]
    queries = pairs(states)

    def fill(tree: Tree, own: np.ndarray) -> None:
        if isinstance(tree, Leaf):
            legal.flat[own] = allowed[tree.samples].mean() >= 0.5
            return
        values = evaluated(tree.terms, queries[own])
        yes = values == tree.value if tree.equal else values <= tree.value
        fill(tree.yes, own[yes])
        fill(tree.no, own[~yes])

    fill(grow(features, allowed.astype(int), certain=True).tree, np.arange(legal.size))
    return legal | ~legal.any(1, keepdims=True)
