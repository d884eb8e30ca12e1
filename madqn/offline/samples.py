"""A log with no times: each row is one sampled transition, with its next state."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from madqn.core.errors import InputError


def in_order(table: pd.DataFrame, name: Mapping[str, str]) -> np.ndarray:
    """A time for each row. `name` has the table's own name for each role."""
    source, move = table.attrs["source"], [name[role] for role in ("state", "action", "next_state")]
    if move[-1] not in table:
        raise InputError(
            f"{source} has no column time or next_state, and a log needs one of them. "
            "Other names can be mapped: --columns time=period."
        )
    lists_outcomes = not table.duplicated(move).any() and table.duplicated(move[:2]).any()
    if lists_outcomes and table.attrs["ignored"]:
        raise InputError(
            f"{source} lists each outcome once, as a model does, but has no column probability. "
            "Add it, or name it as in --columns probability=chance. If the rows are samples, "
            f"remove {', '.join(table.attrs['ignored'])[:200]}."
        )
    return np.arange(len(table))
