"""Finding the few mistyped cells that would change a plan without a trace."""

import difflib
import re
from typing import NoReturn

import numpy as np
import pandas as pd

from madqn.core.errors import InputError
from madqn.io import parsing
from madqn.offline.labels import Labels
from madqn.offline.logs import Log

_FAR = 10
"""A slip is this many times further out, or rarer, than anything else in its column."""
_FEW_ROWS = 3
_MOST_OUTLIERS, _FEWEST_REWARDS = 0.01, 20


def refuse_slips(log: Log) -> None:
    _check_arms(log)
    shown = np.where(log.next_state < len(log.states), log.next_state, -1)
    shown[:-1][(shown[:-1] == log.state[1:]) & (np.diff(log.arm) == 0)] = -1  # Count a visit once.
    _check_labels(log, log.states, [log.state, shown], log.last_stops)
    _check_labels(log, log.actions, [log.action], np.zeros(len(log.actions), bool))
    if log.reward is not None:
        _check_rewards(log, log.reward)


def _check_arms(log: Log) -> None:
    """`p005` or `P5` beside `P005`, unless their records show them to be two arms."""
    names = pd.Series(log.arms.names, dtype=parsing.TEXT).str.lower()
    keys = names.str.replace(r"([a-z])[ _.-]+", r"\1", regex=True)
    keys = keys.str.replace(r"(^|\D)0+(\d)", r"\1\2", regex=True)
    sizes = log.last_rows - log.first_rows + 1
    for _, twins in keys[keys.duplicated(keep=False)].groupby(keys):
        rare, *_, usual = sorted(twins.index, key=sizes.__getitem__)
        own, its = (log.periods_ago[log.first_rows[arm] :][: sizes[arm]] for arm in (rare, usual))
        if sizes[rare] == 1 < sizes[usual] or not np.isin(own, its).any():
            name, other = log.arms.names[rare], log.arms.names[usual]
            _refuse(log, log.first_rows[rare], f"the arm {name!r} looks like a slip for {other!r}")


def _check_labels(log: Log, labels: Labels, columns: list[np.ndarray], ends: np.ndarray) -> None:
    """A rare label that is spelt like a common one, or one that stands alone among common ones.

    A label in `ends` is rare for a reason: nothing follows it.
    """
    uses = np.bincount(np.concatenate(columns) + 1, minlength=len(labels) + 1)[1:]
    others = uses[uses > _FEW_ROWS]
    for rare in np.flatnonzero((uses > 0) & (uses <= _FEW_ROWS)):
        name, common = labels.names[rare], np.flatnonzero(uses >= _FAR * uses[rare])
        # Labels that differ only in their digits are steps of one scale.
        words = {labels.names[at].lower(): at for at in common}
        words = {word: at for word, at in words.items() if _letters(word) != _letters(name)}
        like = difflib.get_close_matches(name.lower(), words, n=1)
        alone = uses[rare] == 1 and len(others) > 1 and others.min() >= _FAR and not ends[rare]
        if like or alone:
            row = np.any([codes == rare for codes in columns], axis=0).argmax()
            why = f"for {labels.names[words[like[0]]]!r}" if like else "as no other row has it"
            _refuse(log, row, f"the {labels.kind} {name!r} looks like a slip {why}")


def _check_rewards(log: Log, reward: np.ndarray) -> None:
    """A few rewards far beyond all others, unless a state or an action always pays so."""
    given = reward[~np.isnan(reward)]
    if len(given) < _FEWEST_REWARDS:
        return
    centre = np.median(given)
    distances = np.sort(abs(given[given != centre] - centre))
    if len(distances) < _FEWEST_REWARDS:
        return
    largest = distances[-1 - max(int(_MOST_OUTLIERS * len(distances)), _FEW_ROWS) :]
    for usual in largest[:-1][largest[1:] > _FAR * largest[:-1]][:1]:
        near, far = abs(reward - centre) <= usual, abs(reward - centre) > usual
        for codes in (log.state, log.action, log.next_state):
            far &= (codes < 0) | np.isin(codes, codes[near])
        for row in np.flatnonzero(far)[:1]:
            rest = f"{reward[near].min():g} to {reward[near].max():g}"
            _refuse(log, row, f"the reward {reward[row]:g} looks like a slip among those of {rest}")


def _letters(name: str) -> str:
    return re.sub(r"[\d.,+-]", "", name.lower())


def _refuse(log: Log, row: int, cause: str) -> NoReturn:
    raise InputError(
        f"{log.source}, {log.lines.name} {log.lines[row]}: {cause}. "
        "Correct it, or use --keep-outliers if it is right."
    )
