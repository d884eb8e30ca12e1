"""The tables and the figure of `madqn compare`."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from madqn.core.errors import InputError
from madqn.experiments.comparison import Comparison
from madqn.io.writing import replacing
from madqn.reports.curves import TITLES, curve
from madqn.reports.terminal import table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SIGNATURE = "made by madqn compare"
_SIGNED_AS = {".png": "Software", ".pdf": "Creator", ".svg": "Creator"}
_MOST_POINTS = 200
_BAND_RESAMPLES = 2_000


class ComparisonReport(Comparison):
    """Prints as tables. `summary` has the numbers, and `figure()` the curves."""

    def __repr__(self) -> str:
        summary = self.summary
        parts = [_levels(summary), _arrivals(summary), _improvements(summary)]
        return "\n\n".join(filter(None, parts))

    def figure(self) -> "Figure":
        from madqn.reports import plots  # matplotlib is slow to import

        env = next((each.config.env for each in self.records.values() if each.config), "Curves")
        figure, (by_steps, by_seconds) = plots.panels(
            2, f"{env}: interquartile mean over seeds, with 95% bands"
        )
        title = TITLES.get(self.metric.name, self.metric.name)
        lines = self._draw(by_steps, "step")
        self._draw(by_seconds, "seconds")
        by_steps.axvline(self.step, color="0.3", lw=1, ls=":")
        durations = [run["seconds"] for run in self.summary["runs"] if run["seconds"] > 0]
        if durations and max(durations) > 10 * min(durations):
            by_seconds.set_xscale("log")
        plots.dress(by_steps, title)
        plots.dress(by_seconds, title, "seconds for all seeds, compiling included")
        labels = [f"{name} (n = {len(own)})" for name, own in self.curves.items()]
        legend = by_seconds.legend(
            lines, labels, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        return figure

    def save(self, path: Path | str) -> None:
        """Write the figure. Only a figure that was written this way is ever replaced."""
        path = Path(path)
        check_destination(path)
        signed = {_SIGNED_AS[path.suffix.lower()]: _SIGNATURE}
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            self.figure().savefig(file, metadata=signed, bbox_inches="tight")

    def _draw(self, axes: "Axes", against: str) -> list[Any]:
        lines, seen = [], []
        for position, record in enumerate(self.records.values()):
            x, values = curve(
                [row for row in record.history if against in row], self.metric.name, against
            )
            if not len(x):  # Another library's curves may have no seconds.
                continue
            shown = np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))
            x, values = x[shown], values[:, shown]
            middle, low, high = self.metric.estimate(values, _BAND_RESAMPLES)
            colour, dashes = f"C{position}", ("-", "--", "-.")[position // 10 % 3]
            lines += axes.plot(x, middle, color=colour, ls=dashes, marker="o" * (len(x) == 1))
            if len(values) > 1:
                axes.fill_between(x, low, high, color=colour, alpha=0.2, lw=0)
            seen.append(values[np.isfinite(values)])
        # The bands of a few seeds can be many times wider than anything that was measured.
        if (measured := np.concatenate([[], *seen])).size and (margin := 0.05 * np.ptp(measured)):
            bottom, top = axes.get_ylim()
            axes.set_ylim(max(bottom, measured.min() - margin), min(top, measured.max() + margin))
        if self.threshold is not None:
            axes.axhline(self.threshold, color="0.3", lw=1, ls="--")
        return lines


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in _SIGNED_AS:
        raise InputError(f"The figure's name, {path}, must end in {', '.join(_SIGNED_AS)}.")
    if not _is_ours_to_write(path):
        raise InputError(f"{path} exists, and madqn compare did not make it. Choose another --out.")


def default_destination() -> Path:
    numbered = (f"comparison-{number}.png" for number in itertools.count(2))
    return next(filter(_is_ours_to_write, map(Path, itertools.chain(["comparison.png"], numbered))))


def _is_ours_to_write(path: Path) -> bool:
    return not path.exists() or (path.is_file() and _SIGNATURE.encode() in path.read_bytes())


def short(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1e3 else f"{number:.4g}"


def interval(estimate: Mapping[str, float]) -> str:
    return f"{short(estimate['low'])} to {short(estimate['high'])}"


def _levels(summary: Mapping[str, Any]) -> str:
    longer = _some_ran_longer(summary)
    rows = [["", "seeds", "IQM", "95% interval", "seconds", *["steps", "IQM at the end"] * longer]]
    for run in summary["runs"]:
        fewest, most = min(run["steps"]), max(run["steps"])
        steps = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
        rows.append(
            [
                run["name"],
                f"{len(run['seeds']):,}",
                short(run["iqm"]["value"]),
                interval(run["iqm"]) if len(run["seeds"]) > 1 else "unknown",
                f"{run['seconds']:,.2f}" if math.isfinite(run["seconds"]) else "",
                *[steps, short(run["final_iqm"]["value"])] * longer,
            ]
        )
    better = "higher" if summary["higher_is_better"] else "lower"
    return f"{summary['metric']} at step {summary['step']:,} ({better} is better)\n{table(rows)}"


def _arrivals(summary: Mapping[str, Any]) -> str:
    if summary["threshold"] is None:
        return ""
    longer = _some_ran_longer(summary)
    by_step = f"by step {summary['step']:,}"
    rows = [["", by_step, *["by the end"] * longer, "median steps", "95% interval", "seconds"]]
    for run in summary["runs"]:
        steps, seeds = run["median_steps_to_threshold"], len(run["seeds"])
        seconds = run["median_seconds_to_threshold"]
        if math.isfinite(steps["high"]):
            bounds = interval(steps)
        elif math.isinf(steps["low"]):
            bounds = "past the end"
        else:
            bounds = f"{short(steps['low'])} or more" if steps["low"] else "unknown"
        rows.append(
            [
                run["name"],
                f"{run['reached_by_step']} of {seeds}",
                *[f"{run['reached']} of {seeds}"] * longer,
                short(steps["value"]) if math.isfinite(steps["value"]) else "not reached",
                bounds,
                f"{seconds:,.2f}" if math.isfinite(seconds) else "",
            ]
        )
    return f"Seeds that reach {summary['metric']} {summary['threshold']:g}\n{table(rows)}"


def _improvements(summary: Mapping[str, Any]) -> str:
    """Each pair once, with the likelier winner first."""
    pairs = sorted(summary["probability_of_improvement"], key=lambda pair: -pair["value"])
    rows: dict[frozenset[str], list[str]] = {}
    for pair in pairs:
        bounds = f"{pair['low']:.2f} to {pair['high']:.2f}"
        row = [f"{pair['run']} over {pair['over']}", f"{pair['value']:.2f}", bounds]
        rows.setdefault(frozenset((pair["run"], pair["over"])), row)
    if not rows:
        return ""
    body = table([["", "probability", "95% interval"], *rows.values()])
    return f"Probability of improvement at step {summary['step']:,}\n{body}"


def _some_ran_longer(summary: Mapping[str, Any]) -> bool:
    return any(max(run["steps"]) > summary["step"] for run in summary["runs"])
