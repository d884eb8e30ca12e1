"""A plan for people: a summary for the terminal, and one self-contained page."""

from importlib import resources
from typing import Any

import jinja2
import numpy as np

from madqn.offline.plan import Plan

_TOP_ARMS = 10
_STATES_SHOWN = 8
_SUMMARY_COLUMNS = ["arm", "state", "action", "index", "index_low", "index_high", "probability"]


def summary(plan: Plan, rows: int) -> str:
    table = plan.table.head(rows)[[*_SUMMARY_COLUMNS, "transitions", "times_acted"]]
    shares = {"probability": "{:.2f}".format}
    lines = [table.to_string(index=False, float_format=_number, formatters=shares), ""]
    lines.append(
        f"Act on {plan.chosen:,} of {len(plan.table):,} arms. Expected gain (90% interval):"
    )
    for way, (gain, low, high) in plan.advantages.iterrows():
        lines.append(f"  over {way:<24}{_number(gain):>8}  ({_number(low)} to {_number(high)})")
    return "\n".join(lines)


def render(plan: Plan, title: str) -> str:
    """HTML with no scripts and no links. Everything from the log is escaped."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"number": _number, "whole": "{:,}".format, "percent": "{:.0%}".format}
    template = resources.files(__package__).joinpath("plan_page.html").read_text("utf-8")
    top = plan.table.head(_TOP_ARMS)
    start, end = min(top.index_low.min(), 0), max(top.index_high.max(), 0)
    return environment.from_string(template).render(
        title=title,
        plan=plan,
        log=plan.log,
        top=top.to_dict("records"),
        position=lambda index: round(100 * (index - start) / ((end - start) or 1), 1),
        transitions=int(plan.log.moved.sum()),
        never_acted=(plan.table.times_acted == 0).mean(),
        barred=plan.table.note[plan.table.note != ""].value_counts().to_dict(),
        dynamics=_dynamics(plan),
        rule=[
            (plan.log.states.names[state], plan.log.actions.names[action], count)
            for (state, action), count in plan.rule.items()
        ],
    )


def _dynamics(plan: Plan) -> list[dict[str, Any]]:
    """A row for each state and action; of many states, only some that are evenly spread."""
    states, actions = plan.log.states.names, plan.log.actions.names
    tries = plan.rewards.events.pooled.sum(2)
    shown = np.unique(np.linspace(0, len(states) - 1, _STATES_SHOWN).round().astype(int))
    next_states = [*states, "(ends)"]
    rows = []
    for state in shown:
        for action, chances in enumerate(plan.dynamics[state]):
            likeliest = [to for to in np.sort(np.argsort(-chances)[:5]) if chances[to] >= 0.01]
            rows.append(
                {
                    "state": states[state] if action == 0 else "",
                    "action": actions[action],
                    "seen": tries[state, action],
                    "next": [(next_states[to], chances[to]) for to in likeliest],
                }
            )
    return rows


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value + 0.0:.3g}"
