"""Which of a table's columns, or of a file's arrays, is which."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence

from madqn.core.errors import InputError, did_you_mean
from madqn.io.spelling import plain_name, slips

_USUAL_NAMES = {
    "arm": "episode episode_id",
    "time": "step timestep",
    "state": "states observation observations obs current_state from_state",
    "action": "actions",
    "observation": "observations obs state states",
    "next_observation": "next_observations next_obs next_state next_states",
    "next_state": "next_states next_observation next_observations next_obs new_state to_state "
    "state'",
    "probability": "probabilities prob",
    "reward": "rewards",
    "terminated": "done dones is_done terminal terminals is_terminal is_terminated termination "
    "terminations",
    "terminal": "terminals is_terminal terminated done dones",
    "truncated": "is_truncated truncation truncations timeouts",
    "start": "starts is_start initial is_initial",
    "gamma": "discount discount_factor",
    "type": "types arm_type",
    "count": "counts",
    "cost": "costs",
    "level": "levels",
}
_SYMBOLS = {
    "time": "t",
    "state": "s",
    "action": "a",
    "next_state": "sp s' s2 ns s_next next_s s_prime",
    "probability": "p",
    "reward": "r",
}
"""Only in a table whose state is `s`. Elsewhere a letter may stand for anything."""
_DISTINCTIVE = 7
"""A usual name of fewer letters is too close to other words: done and dose."""


class MissingColumn(InputError):
    """So that a caller can add how to name columns its own way."""


def candidates(names: Sequence[str], wanted: Sequence[str]) -> dict[str, list[int]]:
    """Where each wanted column that is there may be: under its own name, else a usual one."""
    keys = list(map(_key, names))
    found = {
        name: [at for at, given in enumerate(names) if given == name]
        or [at for at, key in enumerate(keys) if key == _key(name)]
        for name in wanted
    }
    taken = {at for positions in found.values() for at in positions}
    symbols = _SYMBOLS if "s" in keys and "state" not in keys else {}
    for name in (name for name in wanted if not found[name]):
        usual = _keys(_USUAL_NAMES, name) + _keys(symbols, name)
        found[name] = [at for at, key in enumerate(keys) if key in usual and at not in taken]
    return {name: positions for name, positions in found.items() if positions}


def match(
    names: Sequence[str], required: Sequence[str], optional: Sequence[str], source: str
) -> dict[str, int]:
    """The position of each wanted column that is there. A misspelt one is refused."""
    found = {}
    for wanted, (at, *others) in candidates(names, (*required, *optional)).items():
        if others:
            raise InputError(
                f"{source} has {len(others) + 1} columns named {wanted}, or meaning it: "
                f"{names[at]} and {names[others[0]]}. Rename one."
            )
        found[wanted] = at
    spare = [name for at, name in enumerate(names) if at not in found.values()]
    if absent := [name for name in required if name not in found]:
        raise MissingColumn(
            f"{source} has no column {', '.join(absent)}.{did_you_mean(absent[0], spare)} "
            f"Its columns: {', '.join(names)[:300]}."
        )
    for wanted in (name for name in optional if name not in found):
        if slip := misspelling(spare, wanted):
            raise InputError(
                f"{source} has a column {slip}. Did you mean {wanted}? Name it so or, if it is "
                "something else, give it a name that is less like it."
            )
    return found


def misspelling(names: Sequence[str], wanted: str) -> str | None:
    """The first of `names` that is nearly `wanted`."""
    usual = _USUAL_NAMES.get(wanted, "").split()
    spellings = [_key(wanted), *(_key(name) for name in usual if len(name) >= _DISTINCTIVE)]
    return next((name for name in names if slips(_key(name), spellings)), None)


def announce(source: str, names: Sequence[str], found: Mapping[str, int]) -> None:
    """Say which columns were taken for others, and which were left out."""
    log = logging.getLogger("madqn")
    taken = [f"{names[at]} as {name}" for name, at in found.items() if renamed(names[at], name)]
    if taken:
        log.warning(f"{source}: reading {', '.join(taken)}.")
    announce_ignored(source, [name for at, name in enumerate(names) if at not in found.values()])


def announce_ignored(source: str, names: Collection[str]) -> None:
    if any(names):
        listed = ", ".join(filter(None, names))[:300]
        logging.getLogger("madqn").warning(f"{source}: ignoring {listed}.")


def renamed(given: str, wanted: str) -> bool:
    return _key(given) != _key(wanted)


def _key(name: str) -> str:
    """A prime is the one mark that matters: s' is not s."""
    return plain_name(re.sub(r"^(\w+)['\u2019\u2032]$", r"\1p", name))


def _keys(table: Mapping[str, str], name: str) -> list[str]:
    return [_key(word) for word in table.get(name, "").split()]
