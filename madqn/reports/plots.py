"""The pieces that all figures are drawn with. They use no global state of matplotlib."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from madqn.core.problem import Problem
from madqn.reports.curves import Curve

_MOST_ARROWS = 900


def panels(
    count: int, title: str = "", columns: int = 3, legend_inches: float = 0
) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(4.4 * columns + legend_inches, 3.1 * rows + 0.5), dpi=100)
    # Fixed margins: an automatic layout would draw everything twice.
    width, height = figure.get_size_inches()
    margins = {
        "left": 0.75 / width,
        "right": 1 - (0.35 + legend_inches) / width,
        "bottom": 0.55 / height,
    }
    grid = figure.add_gridspec(
        rows, columns, top=1 - 0.85 / height, wspace=0.27, hspace=0.48, **margins
    )
    figure.suptitle(title, y=1 - 0.15 / height, parse_math=False)
    return figure, [figure.add_subplot(grid[at]) for at in range(count)]


def dress(axes: Axes, title: str, x_label: str = "steps") -> None:
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    axes.set_xlabel(x_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    if x_label == "steps" and axes.get_xscale() == "linear":
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def band(axes: Axes, curve: Curve, **style: Any) -> Any:
    """The mean over seeds, in its 95% interval. Returns the line's colour."""
    mean, half = curve.mean, curve.half_width
    (line,) = axes.plot(curve.steps, mean, marker="o" if len(mean) == 1 else None, **style)
    axes.fill_between(
        curve.steps, mean - half, mean + half, color=line.get_color(), alpha=0.2, lw=0
    )
    return line.get_color()


def mark_moments(axes: Axes, steps: Iterable[float]) -> None:
    """Ticks along the foot of the plot."""
    steps = np.unique(np.fromiter(steps, float))
    steps = steps[:: len(steps) // 500 + 1]
    axes.vlines(steps, 0, 0.05, color="C1", lw=1, transform=axes.get_xaxis_transform())


def grid_map(axes: Axes, problem: Problem, q: np.ndarray, title: str) -> None:
    """Each cell's value and greedy move, from `q` [states, actions]."""
    assert problem.grid and problem.outcomes
    live = problem.outcomes.live.reshape(problem.grid)
    values = np.where(live, q.max(1).reshape(problem.grid), np.nan)
    image = axes.imshow(values, cmap="viridis")
    axes.figure.colorbar(image, ax=axes, shrink=0.9)
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, loc="left", fontsize=11)
    if values.size <= _MOST_ARROWS:
        moves = {"↑": (0, 1), "→": (1, 0), "↓": (0, -1), "←": (-1, 0)}
        across, up = np.array([moves[arrow] for arrow in problem.arrows])[q.argmax(1)][
            live.ravel()
        ].T
        row, column = live.nonzero()
        colours = np.where(np.asarray(image.norm(values[live])) > 0.6, "black", "white")
        sizes: dict[str, Any] = {"units": "xy", "scale": 1.6, "width": 0.08, "headwidth": 4}
        axes.quiver(column, row, across, up, color=colours, pivot="middle", **sizes)
