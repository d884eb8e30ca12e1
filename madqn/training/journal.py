"""The steps that an agent has observed since its last checkpoint, each on disk at once."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from madqn.core.errors import InputError
from madqn.core.experience import Transition
from madqn.core.problem import Problem
from madqn.training.own_loop import Step

FILE_NAME = "transitions.journal"


class Journal:
    """Records of one size, each with its step and a checksum, which shows one that was cut off."""

    def __init__(self, folder: Path, problem: Problem) -> None:
        self.path, arms = folder / FILE_NAME, problem.arms.count
        seen = ("<i8" if problem.state_count else "<f8", (arms, *problem.observation_shape))
        kinds = [seen, ("<i8", (arms,)), ("<f8", (arms,)), seen, ("?", (arms,)), ("?", (arms,))]
        masks = [(name, "?", (problem.action_count,)) for name in ("legal", "next_legal")]
        columns = [(name, *kind) for name, kind in zip(Transition._fields, kinds, strict=True)]
        self._layout = np.dtype([("step", "<i8"), *columns, *masks, ("checksum", "<u4")])

    def append(self, number: int, step: Step) -> None:
        masks = (False if mask is None else mask for mask in (step.legal, step.next_legal))
        content = np.array((number, *step.transition, *masks, 0), self._layout).tobytes()[:-4]
        try:
            with self.path.open("ab") as file:
                file.truncate(file.tell() - file.tell() % self._layout.itemsize)
                file.write(content + zlib.crc32(content).to_bytes(4, "little"))
                file.flush()
                os.fsync(file)
        except OSError as error:
            raise InputError(
                f"{self.path} cannot be written, so the step is not observed: {error}"
            ) from error

    def steps(self, first: int) -> Iterator[Step]:
        """Those from the step `first` on."""
        content = self.path.read_bytes() if self.path.exists() else b""
        for record in np.frombuffer(content, self._layout, len(content) // self._layout.itemsize):
            if record["checksum"] != zlib.crc32(record.tobytes()[:-4]) or record["step"] < first:
                continue
            if record["step"] > first:
                raise InputError(f"{self.path} is damaged: it lacks step {first + 1:,}.")
            first += 1
            masks = (
                record[name].copy() if record[name].any() else None
                for name in ("legal", "next_legal")
            )
            yield Step(Transition(*(record[name].copy() for name in Transition._fields)), *masks)

    def clear(self) -> None:
        self.path.unlink(missing_ok=True)
