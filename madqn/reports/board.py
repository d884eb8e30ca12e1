"""TensorBoard: means over the seeds."""

import time
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from madqn.reports import figures, plots
from madqn.reports.curves import TITLES, index_columns
from madqn.training.evaluation.measures import Measures
from madqn.training.presets import as_json
from madqn.training.trainer import Snapshot, Trainer

_LEARNING = {"q_error", "q_bias", "loss", "train_return", "train_reward"}
_TAGS = {name: f"{'learning' if name in _LEARNING else 'greedy'}/{name}" for name in TITLES} | {
    "coverage": "model/coverage",
    "trust": "model/trust",
    "parts_gain": "model/parts_gain",
    "mb_updates": "model/mb_updates",
}


class Board:
    def __init__(self, trainer: Trainer, folder: Path) -> None:
        """Earlier event files stay, since a TensorBoard may be following them. What they have
        beyond the checkpoint is purged, and what a crash kept out of them is written."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        self._shown = _shown_until(trainer, folder)
        self.trainer = trainer
        self.writer = SummaryWriter(str(folder), purge_step=self._shown + 1, flush_secs=5)
        settings = trainer.config.model_dump(exclude_none=True)
        plain = {
            k: v if isinstance(v, int | float | str) else as_json(v) for k, v in settings.items()
        }
        self.writer._get_file_writer().add_summary(
            hparams_pb(plain, trial_id=folder.resolve().name)
        )
        self._waiting: list[Measures] = list(trainer.history)
        self._latest: dict[int, Measures] = {}
        self._assists = 0
        self._pictured_at = self._shown

    def __call__(self, snapshot: Snapshot) -> None:
        self._waiting += snapshot.rows
        if snapshot.rows:
            # Up to here, every seed that is still running has written its rows.
            self._scalars(snapshot.steps[~snapshot.finished].min(initial=2**62) - 1)

    def _tags(self) -> dict[str, str]:
        columns = next(iter(self._latest.values()))
        return _TAGS | {name: f"indices/{name}" for name in index_columns(columns)}

    def show_pictures(self) -> None:
        step = int(self.trainer.clocks[0].max())
        for name, draw in (
            figures.pictures(self.trainer).items() if step > self._pictured_at else ()
        ):
            figure, (axes,) = plots.panels(1)
            draw(axes)
            self.writer.add_figure(f"pictures/{name}", figure, step, close=False)
        self._pictured_at = step

    def close(self) -> None:
        self._waiting += self.trainer.unannounced
        self._scalars(2**62)
        self.writer.close()

    def _scalars(self, until: int) -> None:
        for step, change in self.trainer.agent.assists[self._assists :]:
            self._write("model/mb_update_change", change, round(step))
        self._assists = len(self.trainer.agent.assists)

        ready = sorted(
            (row for row in self._waiting if row["step"] <= until), key=itemgetter("step")
        )
        self._waiting = [row for row in self._waiting if row["step"] > until]
        for step, rows in groupby(ready, itemgetter("step")):
            self._latest |= {row["seed"]: self._latest.get(row["seed"], {}) | row for row in rows}
            for name, tag in self._tags().items():
                if values := [row[name] for row in self._latest.values() if name in row]:
                    self._write(tag, float(np.mean(values)), step)

    def _write(self, tag: str, value: float, step: int) -> None:
        if step > self._shown:
            self.writer.add_scalar(tag, value, step)


def _shown_until(trainer: Trainer, folder: Path) -> int:
    """The step up to which the folder's events already have every row of the history."""
    if not (files := list(folder.glob("events.out.tfevents*"))):
        return -1
    # Files are read in the order of their names, which tell the time only to a second.
    time.sleep(np.clip(max(file.stat().st_mtime for file in files) // 1 + 1 - time.time(), 0, 1))
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events, tag = EventAccumulator(str(folder), {"scalars": 0}).Reload(), _TAGS["mb_updates"]
    shown = {each.step for each in events.Scalars(tag)} if tag in events.Tags()["scalars"] else ()
    lacking = [row["step"] - 1 for row in trainer.history if row["step"] not in shown]
    return int(min([*lacking, trainer.clocks[0].min()]))
