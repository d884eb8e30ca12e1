"""report.png, and the pictures that TensorBoard shows too."""

from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from madqn.reports import plots
from madqn.reports.arm_figures import effort_by_state, indices_by_state, indices_over_time
from madqn.reports.curves import TITLES, curve
from madqn.training.trainer import Trainer

Picture = Callable[[Axes], None]

_SHARES = ("score", "gap_closed", "success_rate", "coverage", "trust")
"""Shown from 0 to 1 at least, so that a flat curve looks flat."""
_LEVELS = {
    "optimal_value": ("optimal", "--"),
    "upper_bound": ("Lagrangian bound", ":"),
    "reference_value": ("policy of the true model", "-."),
    "random_value": ("random", (0, (1, 4))),
}


def report(trainer: Trainer) -> Figure:
    config, present = trainer.config, {name for row in trainer.history for name in row}
    if "score" in present:  # The same curve, on another scale.
        present.discard("value" if trainer.problem.episodic else "gap_closed")
    curves = [partial(_metric, trainer, name) for name in TITLES if name in present]
    drawings: list[Picture] = [*curves[:2], *pictures(trainer).values(), *curves[2:]]
    title = f"{config.algo} on {config.env}: "
    title += (
        f"mean of {config.seeds} seeds with 95% bands"
        if config.seeds > 1
        else f"seed {config.seed}"
    )
    if trainer.agent.assists:
        title += ". Orange ticks mark MBUpdates."
    figure, axes = plots.panels(max(len(drawings), 1), title)
    for draw, own in zip(drawings, axes, strict=False):
        draw(own)
    return figure


def pictures(trainer: Trainer) -> dict[str, Picture]:
    """What there is to show beyond the curves."""
    drawings = {}
    if trainer.problem.grid:
        drawings = {"value_and_policy": _grid}
    elif trainer.problem.arms.is_bandit and trainer.history and trainer.evaluation.is_exact:
        drawings = {"indices_over_time": indices_over_time, "indices": indices_by_state}
    elif trainer.problem.arms.coupling == "budget" and trainer.evaluation.is_exact:
        drawings = {"effort": effort_by_state}
    return {name: partial(draw, trainer) for name, draw in drawings.items()}


def _grid(trainer: Trainer, axes: Axes) -> None:
    title = f"Learned value and policy, seed {trainer.config.seed}"
    plots.grid_map(axes, trainer.problem, trainer.learner.all_q_values()[0, 0], title)


def _metric(trainer: Trainer, name: str, axes: Axes) -> None:
    line = curve(trainer.history, name)
    plots.band(axes, line)
    if name in ("loss", "index_error") and 0 < 30 * line.mean.min() < line.mean.max():
        axes.set(yscale="log", ylim=(line.mean.min() / 2, line.mean.max() * 2))
    if name in _SHARES:
        axes.update_datalim([(line.steps[0], 0), (line.steps[0], 1)])
        axes.autoscale_view()
    if name == "budget_used":
        axes.axhline(trainer.problem.arms.budget, color="0.3", lw=1, ls="--")
    if name == "q_bias":
        axes.axhline(0, color="grey", lw=1)
    if name == "value" and (
        levels := [key for key in _LEVELS if key in trainer.evaluation.constants]
    ):
        for key in levels:
            label, style = _LEVELS[key]
            axes.axhline(
                trainer.evaluation.constants[key], color="0.3", lw=1, ls=style, label=label
            )
        axes.legend(fontsize=8, loc="center right")
    plots.mark_moments(axes, (step for step, _ in trainer.agent.assists))
    plots.dress(axes, TITLES[name])
