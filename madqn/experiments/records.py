"""What a comparison needs of a run, from its folder or from memory. No learner is built."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from madqn.core.errors import InputError
from madqn.experiments.identity import Identity, content, identify
from madqn.experiments.metrics import METRICS
from madqn.io.formats import TABLES
from madqn.problems import storage
from madqn.problems.catalog import is_frame
from madqn.training.checkpoint import Checkpoint
from madqn.training.evaluation.measures import Measures
from madqn.training.settings import Config
from madqn.training.trainer import Trainer


@runtime_checkable
class Trained(Protocol):
    trainer: Trainer
    folder: Path | None


Source = Trained | Path | str


class Record(NamedTuple):
    """Another library's curves have only a history."""

    config: Config | None
    problem: Identity | None
    history: list[Measures]
    path: Path | None

    @property
    def seeds(self) -> list[Any]:
        if self.config:
            return list(self.config.seed_range)
        return sorted({row["seed"] for row in self.history})

    @property
    def name(self) -> str:
        if self.path:
            return self.path.resolve().name if self.config else self.path.stem
        return self.config.algo if self.config else "curves"


def read(source: Source) -> Record:
    if isinstance(source, Trained):
        config, trainer = source.trainer.config, source.trainer
        contents = content(*storage.pack(trainer.problem, config.env))
        return Record(config, identify(config, contents), trainer.history, source.folder)
    if is_frame(source) or (
        isinstance(source, Path | str) and Path(source).suffix.lower() in TABLES
    ):
        return _curves(source)
    if not isinstance(source, Path | str):
        raise InputError(
            f"A run is a folder, a madqn.Run or a table of curves, not {type(source).__name__}."
        )
    saved = Checkpoint.read(source)
    assert saved.path is not None
    problem = identify(saved.config, content(saved.header["problem"], saved.problem_arrays))
    return Record(saved.config, problem, saved.history, saved.path.parent)


def _curves(source: Any) -> Record:
    """A row for each seed and step, with any of our metrics and perhaps the seconds so far."""
    from madqn.io import parsing, tables  # pandas is slow to import

    table = tables.read_table(source, ("seed", "step"), (*METRICS, "seconds"))
    if not (metrics := [name for name in METRICS if name in table]):
        raise InputError(f"{table.attrs['source']} needs a column for one of {', '.join(METRICS)}.")
    seeds, names = parsing.labels(table["seed"])
    parsing.refuse(table, "seed", seeds < 0, "but a seed is needed.")
    steps = parsing.numbers(table, "step")
    parsing.refuse(table, "step", (steps < 0) | (steps % 1 > 0), "but a count is needed.")
    repeated = table.assign(seed=seeds, step=steps).duplicated(["seed", "step"]).to_numpy()
    parsing.refuse(
        table, "step", repeated, "which this seed already has. Give each run its own table."
    )
    numbered = (
        [int(name) for name in names] if all(map(str.isdecimal, names)) else range(len(names))
    )
    columns = {
        name: parsing.numbers(table, name, allow_missing=True)
        for name in (*metrics, "seconds")
        if name in table
    }
    history = [
        {"seed": numbered[seed], "step": int(step)}
        | {
            name: float(values[at])
            for name, values in columns.items()
            if not math.isnan(values[at])
        }
        for at, (seed, step) in enumerate(zip(seeds, steps, strict=True))
    ]
    return Record(None, None, history, None if is_frame(source) else Path(source))


def named(sources: Mapping[str, Source] | Iterable[Source]) -> dict[str, Record]:
    """Runs that come without names go by their folders, or else by their algorithms."""
    if isinstance(sources, Mapping):
        return {str(name): read(source) for name, source in sources.items()}
    records = [read(source) for source in sources]
    names = [each.name for each in records]
    uses = Counter(names)
    result: dict[str, Record] = {}
    for position, (name, record) in enumerate(zip(names, records, strict=True), 1):
        if uses[name] > 1:
            name = str(record.path or f"{name} ({position})")
        result[f"{name} ({position})" if name in result else name] = record
    return result
