"""What a sweep found."""

import csv
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from madqn.experiments.search import Ranking
from madqn.experiments.statistics import interquartile_mean
from madqn.experiments.trials import Sweep, describe
from madqn.io.cells import defused
from madqn.reports.comparison import interval, short
from madqn.reports.terminal import table
from madqn.training.presets import as_json

if TYPE_CHECKING:
    import pandas

_ROWS_SHOWN = 10


class SweepReport:
    """Prints as a table. `summary` has the numbers."""

    def __init__(self, sweep: Sweep, outcome: Ranking, folder: Path | None) -> None:
        self._plan, self._outcome, self.folder = sweep, outcome, folder

    @property
    def best(self) -> dict[str, Any]:
        """The winner's value of each setting that was searched over."""
        return self.summary["trials"][0]["settings"]

    @property
    def trials(self) -> "pandas.DataFrame":
        """One row a trial, best first."""
        import pandas

        return pandas.DataFrame(self._rows)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Every figure, as `madqn sweep --json` prints it."""
        metric, objective = self._plan.metric, self._plan.options.objective
        ranking, config, fresh = self._outcome
        winner = {"trial": ranking[0][0].number, "config": config.model_dump(exclude_none=True)}
        if "error" not in fresh:
            winner["iqm"] = metric.estimate(fresh[objective])._asdict()
        return {
            "metric": metric.name,
            "higher_is_better": metric.sign > 0,
            "objective": objective,
            "trials": [
                {"trial": trial.number, "settings": trial.point} | reply for trial, reply in ranking
            ],
            "winner": winner | {"seeds": list(config.seed_range)} | fresh,
        }

    def save_table(self, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(self._rows[0])
            writer.writerows(map(_as_cell, row.values()) for row in self._rows)

    def __repr__(self) -> str:
        summary = self.summary
        trials, winner = summary["trials"], summary["winner"]
        done = [trial for trial in trials if "error" not in trial]
        rows = [["trial", *self.best, "final", "mean", "seconds"]] + [
            [
                str(trial["trial"]),
                *map(_shown, trial["settings"].values()),
                *(short(interquartile_mean(trial[key])) for key in ("final", "mean")),
                f"{trial['seconds']:,.2f}",
            ]
            for trial in done[:_ROWS_SHOWN]
        ]
        aim = f"{summary['objective']} {summary['metric']}"
        better = "higher" if summary["higher_is_better"] else "lower"
        lines = [f"Trials by the IQM of their {aim} ({better} is better)", table(rows)]
        if len(done) > _ROWS_SHOWN:
            lines.append(f"and {len(done) - _ROWS_SHOWN:,} more")
        if len(done) < len(trials):
            lines.append(f"{len(trials) - len(done):,} of {len(trials):,} trials failed.")
        lines += ["", f"Winner: {describe(self.best)}"]
        if "error" in winner:
            lines.append(f"On fresh seeds it failed. {winner['error']}")
        else:
            lines.append(
                f"On fresh seeds ({winner['seeds'][0]} to {winner['seeds'][-1]}) its {aim} is "
                f"{short(winner['iqm']['value'])}, 95% interval {interval(winner['iqm'])}."
            )
        return "\n".join(lines)

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        return [
            {"trial": trial.number, **trial.point}
            | {
                f"{key}_{self._plan.metric.name}": (
                    float(interquartile_mean(reply[key])) if key in reply else None
                )
                for key in ("final", "mean")
            }
            | {key: reply.get(key) for key in ("seconds", "error")}
            for trial, reply in self._outcome.ranking
        ]


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def _as_cell(value: Any) -> Any:
    return None if value is None else defused(_shown(value))
