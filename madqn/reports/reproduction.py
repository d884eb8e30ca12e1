"""The figures and the table of `madqn reproduce`."""

from collections.abc import Iterable

from matplotlib.figure import Figure

from madqn.experiments.claims import Outcomes, Verdict
from madqn.experiments.papers import OURS, Experiment
from madqn.reports import plots
from madqn.reports.curves import TITLES, curve, index_columns

_DASHES = {"slow": ":", "fast": "--"}


def figure(name: str, experiment: Experiment, outcomes: Outcomes) -> Figure:
    title = f"{experiment.source}, preset {name}: means over the seeds, with 95% bands"
    drawn, panels = plots.panels(len(experiment.panels), title, legend_inches=2.4)
    constants = outcomes[OURS].constants
    # Runs that differ only in their rate share a colour.
    families = [*dict.fromkeys(_family(label) for label in outcomes)]
    for axes, metric in zip(panels, experiment.panels, strict=True):
        by_episode = metric in ("train_return", "success_rate")
        for label, outcome in outcomes.items():
            rows = outcome.rows.dropna(subset=metric).to_dict("records")
            plots.band(
                axes,
                curve(rows, metric, "episode" if by_episode else "step"),
                label=f"{label}: {experiment.ours}" if label == OURS else label,
                color="black" if label == OURS else f"C{families.index(_family(label))}",
                ls=_DASHES.get(label.rpartition(", ")[2], "-"),
                lw=1.3,
            )
        heading, truth = TITLES.get(metric, ""), None
        if metric == "q_probe":
            heading, truth = f"Q{experiment.probe}", constants["q_probe"]
        elif state := index_columns([metric]):
            heading = f"Index of state {state[metric]}"
            truth = constants["exact_indices"][state[metric]]
        elif metric == "value":
            truth = constants.get("optimal_value", constants.get("reference_value"))
        elif metric.endswith("_error"):
            axes.set_yscale("log")
        if truth is not None:
            axes.axhline(truth, color="C3", lw=1, ls="-.", label="from the true model", zorder=0)
        plots.dress(axes, heading, "episodes" if by_episode else "steps")
    lines = {line.get_label(): line for axes in panels for line in axes.lines}
    drawn.legend(handles=list(lines.values()), loc="center right", fontsize=9, frameon=False)
    return drawn


def markdown(verdicts: Iterable[tuple[str, str, Verdict]]) -> str:
    """From the source, the claim and the verdict of each row."""
    lines = ["| source | claim | measured | verdict |", "|---|---|---|---|"]
    for source, claim, (measured, holds) in verdicts:
        lines.append(
            f"| {source} | {claim} | {measured} | {'holds' if holds else '**does not hold**'} |"
        )
    return "\n".join(lines) + "\n"


def _family(label: str) -> str:
    name, _, speed = label.rpartition(", ")
    return name if speed in (*_DASHES, "adaptive", "tuned") else label
