"""Telling a slip of the keyboard from another word."""

import re
from collections.abc import Sequence

from rapidfuzz import process
from rapidfuzz.distance import OSA

_SHORTEST_WORD = 3
_LONG_WORD = 9


def plain_name(name: str) -> str:
    """What is left of a name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def slips(word: str, known: Sequence[str]) -> list[int]:
    """The positions in `known` of the words that `word` is, or may be a mistyping of."""
    edits = 1 if len(word) < _LONG_WORD else 2
    close = process.extract(word, known, scorer=OSA.distance, score_cutoff=edits, limit=None)
    return [at for meant, _, at in close if _may_slip(word, meant)]


def _may_slip(word: str, meant: str) -> bool:
    if _numbers(word) != _numbers(meant):
        return False  # s10 and s11
    if max(len(word), len(meant)) < _SHORTEST_WORD:
        return word.isdigit()  # 03 for 3, but not b for a
    if len(word) > len(meant) + 1:
        return False  # terminated_at
    # People seldom begin with a wrong letter: sold is not old, nor host cost.
    return word[:1] == meant[:1] or set(word) <= set(meant)


def _numbers(word: str) -> list[tuple[str, str]]:
    return re.findall(r"(-?)0*(\d+)", word)
