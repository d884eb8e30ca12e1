"""The pictures of a run on arms."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from madqn.core.intervals import half_width
from madqn.reports import plots
from madqn.reports.curves import curve, index_columns
from madqn.training.trainer import Trainer

_MOST_LABELS = 12


def indices_over_time(trainer: Trainer, axes: Axes) -> None:
    exact = trainer.evaluation.constants.get("exact_indices")
    for name, state in index_columns(trainer.history[0]).items():
        colour = plots.band(axes, curve(trainer.history, name), lw=1.2)
        if exact:
            axes.axhline(exact[state], color=colour, lw=1, ls="--")
    plots.dress(axes, "Indices (dashed: exact)" if exact else "Indices")


def indices_by_state(trainer: Trainer, axes: Axes) -> None:
    learned = trainer.learner.pricing.indices(trainer.config.gamma).numpy(force=True)
    states = np.arange(learned.shape[1])
    if exact := trainer.evaluation.constants.get("exact_indices"):
        axes.plot(states, exact, "_", color="0.2", ms=max(4, 120 / len(states)), label="exact")
    axes.errorbar(states, learned.mean(0), half_width(learned), fmt="o", ms=3, label="learned")
    axes.legend(fontsize=8, markerscale=min(1, len(states) / 12 + 0.3))
    _by_state(trainer, axes, "Indices now")


def effort_by_state(trainer: Trainer, axes: Axes) -> None:
    arms = trainer.problem.arms
    measures = trainer.evaluation.by_model(range(trainer.config.seeds), final=False)
    effort = np.array([own["effort"] for own in measures])
    colours = [f"C{kind % 10}" for kind in arms.state_types]
    axes.bar(range(effort.shape[1]), effort.mean(0), yerr=half_width(effort), color=colours)
    _by_state(
        trainer, axes, f"Mean {'cost' if arms.levels is None else 'effort'} by type and state"
    )


def _by_state(trainer: Trainer, axes: Axes, title: str) -> None:
    plots.dress(axes, title, "state")
    labels = trainer.problem.state_labels
    if labels and len(labels) <= _MOST_LABELS:
        long = sum(map(len, labels)) > 40
        axes.set_xticks(range(len(labels)), labels, parse_math=False, rotation=30 * long)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
