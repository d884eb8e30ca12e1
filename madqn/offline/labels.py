"""The names of a log's arms, states and actions."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from madqn.core.errors import InputError, did_you_mean
from madqn.io import parsing


def _loosely(name: str) -> str:
    """What "Well", "well." and "WELL" have in common."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".\0")


@dataclass(frozen=True, eq=False)
class Labels:
    """Sorted, by size if all are numbers, so that the order of a log's rows changes nothing."""

    kind: str
    names: list[str]
    cells: pd.Series
    """Each label as the log has it, so that results can be joined to the user's own tables."""

    @classmethod
    def read(cls, kind: str, cells: pd.Series, any_case: bool = True) -> tuple[np.ndarray, Self]:
        """The number of each cell's label (-1 where it has none), and the labels."""
        codes, names = parsing.labels(cells)
        spellings = pd.DataFrame({"name": pd.Series(names, dtype=parsing.TEXT)})
        spellings["uses"] = np.bincount(codes + 1, minlength=len(names) + 1)[1:]
        spellings["row"] = pd.Series(codes).drop_duplicates().loc[lambda code: code >= 0].index
        spellings["key"] = spellings.name.map(_loosely) if any_case else spellings.name
        spellings["size"] = pd.to_numeric(spellings.name, errors="coerce").astype(float)
        blank = spellings.key.isin(set(parsing.MISSING) - {"none", "-"})
        if not blank.all() and spellings["size"][~blank].notna().all():
            spellings = spellings[~blank]  # Among numbers, "NA" is no label.
        ordered = spellings.sort_values(
            ["size", "key", "uses", "name"], ascending=[True, True, False, True]
        )
        number = np.full(len(names) + 1, -1, np.int32)
        number[ordered.index] = pd.factorize(ordered.key)[0]
        usual = ordered.drop_duplicates("key")
        originals = cells.iloc[usual.row].reset_index(drop=True)
        return number[codes], cls(kind, usual.name.tolist(), originals)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The labels as numbers, if they all are."""
        values = pd.to_numeric(pd.Series(self.names), errors="coerce").to_numpy(float)
        return values if np.isfinite(values).all() else None

    def take(self, chosen: np.ndarray) -> "Labels":
        cells = self.cells.iloc[chosen].reset_index(drop=True)
        return Labels(self.kind, [self.names[at] for at in chosen], cells)

    def find(self, label: Any, option: str) -> int:
        """The number of a label that the user gave in `option`."""
        name = str(label).strip()
        for spelling in (name, _loosely(name), name.removesuffix(".0")):
            if spelling in self._positions:
                return self._positions[spelling]
        listing = ", ".join(self.names[:12]) + (", ..." if len(self) > 12 else ".")
        raise InputError(
            f"{option}: the log has no {self.kind} {name!r}.{did_you_mean(name, self.names[:999])} "
            f"Its {self.kind}s: {listing}"
        )

    def values(self, given: Mapping[Any, float], option: str, default: float) -> np.ndarray:
        """One number a label. A default of NaN means that every label needs to be given."""
        values = np.full(len(self), default, float)
        for label, value in given.items():
            at = self.find(label, option)
            try:
                values[at] = value
            except (TypeError, ValueError):
                raise InputError(f"{option}: {label}={value!r} is not a number.") from None
        for at in np.flatnonzero(~np.isfinite(values))[:1]:
            raise InputError(f"{option} needs a number for the {self.kind} {self.names[at]!r}.")
        return values

    @cached_property
    def _positions(self) -> dict[str, int]:
        exact = {name: at for at, name in enumerate(self.names)}
        return {_loosely(name): at for name, at in exact.items()} | exact
