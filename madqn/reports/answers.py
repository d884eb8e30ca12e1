"""What `solve` and `evaluate` print: a mapping for programs, and text for people."""

from typing import Any

import numpy as np

from madqn.core.problem import Problem
from madqn.planning.exact import solve_mdp
from madqn.reports.terminal import evaluation_table, table

Answer = tuple[dict[str, Any], str]

_MOST_ROWS = 40


def of_mdp(problem: Problem, gamma: float, tolerance: float | None) -> Answer:
    assert problem.outcomes is not None
    solution, live = solve_mdp(problem.mdp, gamma, tolerance), problem.outcomes.live
    value = float(solution.values @ problem.outcomes.start)
    answer = {
        "gamma": gamma,
        "optimal_value": value,
        "values": solution.values,
        "policy": solution.policy,
    }
    labels = {"states": problem.state_labels, "actions": problem.action_labels}
    answer |= {name: own for name, own in labels.items() if own}
    terminal = [state_name(problem, int(at)) for at in np.flatnonzero(problem.outcomes.terminal)]
    answer["terminal_states"] = terminal

    sizes: list[list[Any]] = [
        ["states", problem.state_count],
        ["actions", problem.action_count],
        ["gamma", gamma],
    ]
    heading = table([*sizes, ["optimal_value", f"{value:{'.6g' if abs(value) < 0.1 else '.6f'}}"]])
    if terminal:
        more = f" and {len(terminal) - _MOST_ROWS:,} more" * (len(terminal) > _MOST_ROWS)
        heading += f"\n\nTerminal states: {', '.join(terminal[:_MOST_ROWS])}{more}"
    if problem.grid and max(problem.grid) <= _MOST_ROWS:
        arrows = np.where(live, np.array(list(problem.arrows))[solution.policy], "·")
        return answer, heading + "\n\n" + "\n".join(map(" ".join, arrows.reshape(problem.grid)))
    acting = problem.outcomes.by_pair(~problem.outcomes.terminated | (problem.outcomes.reward != 0))
    rows = [
        [
            state_name(problem, state),
            _action_name(problem, solution.policy[state]),
            solution.values[state],
        ]
        for state in np.flatnonzero(live | acting.any(1))[: _MOST_ROWS + 1]
    ]
    return answer, f"{heading}\n\n{shortened([['state', 'action', 'value'], *rows])}"


def of_arms(problem: Problem, gamma: float) -> Answer:
    from madqn.arms.oracle import ArmsOracle

    answer: dict[str, Any] = {"gamma": gamma}
    answer |= ArmsOracle(problem, gamma).report()
    numbers = [
        [name, value]
        for name, value in answer.items()
        if isinstance(value, float) and (value or name != "value_half_width")
    ]
    text = table(numbers)
    if "not_indexable" in answer:
        return answer, f"{text}\n\n{answer['not_indexable']['message']}"
    name, key = ("index", "exact_indices") if problem.arms.is_bandit else ("mean effort", "effort")
    rows = [
        [state_name(problem, at), "" if value is None else value]
        for at, value in enumerate(answer[key])
    ]
    return answer, f"{text}\n\n{shortened([['state', name], *rows])}"


def of_run(problem: Problem, measures: dict[str, Any]) -> str:
    """What `Run.evaluate` gave, and for a bandit the learned indices beside the exact ones."""
    text = evaluation_table(measures)
    if "indices" not in measures:
        return text
    columns = {"index": np.mean(measures["indices"], 0), "exact": measures.get("exact_indices")}
    columns = {name: column for name, column in columns.items() if column is not None}
    rows = [
        [state_name(problem, at), *row]
        for at, row in enumerate(zip(*columns.values(), strict=True))
    ]
    return f"{text}\n\n{shortened([['state', *columns], *rows])}"


def shortened(rows: list[list[Any]]) -> str:
    more = "\n... (--json has them all)" if len(rows) > _MOST_ROWS + 1 else ""
    return table(rows[: _MOST_ROWS + 1]) + more


def state_name(problem: Problem, state: int) -> str:
    labels = problem.state_labels
    return labels[state] if labels else str(problem.observations.decode(int(state)))


def _action_name(problem: Problem, action: int) -> str:
    labels = problem.action_labels
    return labels[action] if labels else str(problem.actions.decode(int(action)))
