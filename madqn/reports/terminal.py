"""The progress bar, and tables for people to read."""

import json
import logging
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from madqn.core.intervals import half_width

if TYPE_CHECKING:
    from madqn.training.trainer import Snapshot, Trainer


class Progress:
    def __init__(self, trainer: "Trainer") -> None:
        from tqdm import tqdm
        from tqdm.contrib.logging import logging_redirect_tqdm

        config = trainer.config
        self.by_episodes = config.episodes is not None
        self.bar = tqdm(
            desc=f"{config.algo} on {trainer.problem.name}",
            total=config.episodes or config.steps,
            initial=int(trainer.clocks[self.by_episodes].mean()),
            unit=" episodes" if self.by_episodes else " steps",
            mininterval=0.1 if sys.stderr.isatty() else 10,
            dynamic_ncols=True,
        )
        self._latest: dict[int, dict[str, Any]] = {}
        self._exits = ExitStack()
        self._exits.enter_context(self.bar)
        self._exits.enter_context(logging_redirect_tqdm([logging.getLogger("madqn")]))

    def __call__(self, snapshot: "Snapshot") -> None:
        self._latest |= {row["seed"]: row for row in snapshot.rows}
        for name in (
            ("score", "index_error", "return", "value", "train_return") if snapshot.rows else ()
        ):
            if values := [row[name] for row in self._latest.values() if name in row]:
                self.bar.set_postfix_str(f"{name} {np.mean(values):.3f}", refresh=False)
                break
        done = snapshot.episodes if self.by_episodes else snapshot.steps
        self.bar.update(int(done.mean()) - self.bar.n)

    def close(self) -> None:
        self._exits.close()


def table(rows: Iterable[Sequence[Any]]) -> str:
    """The first column is set left, and the others right."""
    cells = [[number(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    )


def number(value: Any) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 1e5 else f"{value:,.6g}"


def evaluation_table(measures: Mapping[str, Any]) -> str:
    """From what `Run.evaluate` gives. The interval is over seeds or, for one, over its episodes."""
    seeds = measures["seeds"]
    rows: list[list[Any]] = [
        [
            "",
            f"mean of {len(seeds)} seeds" if len(seeds) > 1 else f"seed {seeds[0]}",
            "95% interval",
        ]
    ]
    for name, values in measures.items():
        if name == "seeds" or name.endswith("_interval"):
            continue
        if isinstance(values, float):
            rows.append([name, values, ""])
        elif len(values) == len(seeds) and np.ndim(values) == 1 and name != "exact_indices":
            values = np.array(values, float)
            half = (
                half_width(values) if len(seeds) > 1 else measures.get(f"{name}_interval", [0])[0]
            )
            rows.append(
                [name, values.mean(), f"± {number(float(f'{half:.2g}'))}" if half > 1e-9 else ""]
            )
    return table(rows if any(row[2] for row in rows[1:]) else [row[:2] for row in rows])


def strict_json(value: Any) -> str:
    """JSON has no infinity, so numbers that are not finite become null."""

    def clean(item: Any) -> Any:
        item = item.tolist() if hasattr(item, "tolist") else item
        if isinstance(item, Mapping):
            return {key: clean(part) for key, part in item.items()}
        if isinstance(item, list | tuple):
            return [clean(part) for part in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(clean(value), allow_nan=False)
