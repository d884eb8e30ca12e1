"""TensorBoard: means over the seeds."""

from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from madqn.reports import figures, plots
from madqn.reports.curves import TITLES, index_columns
from madqn.training.judges import Measures
from madqn.training.presets import as_json
from madqn.training.trainer import Snapshot, Trainer

_LEARNING = {"q_error", "q_bias", "loss", "train_return", "train_reward"}
_TAGS = {name: f"{'learning' if name in _LEARNING else 'greedy'}/{name}" for name in TITLES} | {
    "coverage": "model/coverage",
    "trust": "model/trust",
    "mb_updates": "model/mb_updates",
}


class Board:
    def __init__(self, trainer: Trainer, folder: Path) -> None:
        """Earlier events give way to the trainer's history, which a crash may have cut short."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        for old in folder.glob("events.out.tfevents*"):
            old.unlink()
        self.trainer, self.writer = trainer, SummaryWriter(str(folder), flush_secs=5)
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
        self._pictured_at = -1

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
        self._scalars(2**62)
        self.writer.close()

    def _scalars(self, until: int) -> None:
        for step, change in self.trainer.assists[self._assists :]:
            self.writer.add_scalar("model/mb_update_change", change, round(step))
        self._assists = len(self.trainer.assists)

        ready = sorted(
            (row for row in self._waiting if row["step"] <= until), key=itemgetter("step")
        )
        self._waiting = [row for row in self._waiting if row["step"] > until]
        for step, rows in groupby(ready, itemgetter("step")):
            self._latest |= {row["seed"]: self._latest.get(row["seed"], {}) | row for row in rows}
            for name, tag in self._tags().items():
                if values := [row[name] for row in self._latest.values() if name in row]:
                    self.writer.add_scalar(tag, np.mean(values), step)
