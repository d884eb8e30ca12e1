"""What a comparison needs of a run, from its folder or from memory. No learner is built."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from madqn.core.config import Config
from madqn.core.errors import InputError
from madqn.experiments.identity import Identity, content, identify
from madqn.problems import storage
from madqn.training.checkpoint import Checkpoint
from madqn.training.evaluation.measures import Measures
from madqn.training.run import Run

Source = Run | Path | str


class Record(NamedTuple):
    config: Config
    problem: Identity
    history: list[Measures]
    folder: Path | None


def read(source: Source) -> Record:
    if isinstance(source, Run):
        config, trainer = source.config, source.trainer
        contents = content(*storage.pack(trainer.problem, config.env))
        return Record(config, identify(config, contents), trainer.history, source.folder)
    if not isinstance(source, Path | str):
        raise InputError(f"A run is a folder or a madqn.Run, not {type(source).__name__}.")
    saved = Checkpoint(source)
    problem = identify(saved.config, content(saved.header["problem"], saved.problem_arrays))
    return Record(saved.config, problem, saved.history, saved.path.parent)


def named(sources: Mapping[str, Source] | Iterable[Source]) -> dict[str, Record]:
    """Runs that come without names go by their folders, or else by their algorithms."""
    if isinstance(sources, Mapping):
        return {str(name): read(source) for name, source in sources.items()}
    records = [read(source) for source in sources]
    names = [each.folder.resolve().name if each.folder else each.config.algo for each in records]
    uses = Counter(names)
    result: dict[str, Record] = {}
    for position, (name, record) in enumerate(zip(names, records, strict=True), 1):
        if uses[name] > 1:
            name = str(record.folder or f"{name} ({position})")
        result[f"{name} ({position})" if name in result else name] = record
    return result
