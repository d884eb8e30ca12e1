"""The experiments of the MAQL paper and of Avrachenkov's talk, and what each claims."""

from typing import Any, NamedTuple

from madqn.experiments.claims import Check, ends_within, lower, steadier_indices, varies_less

OURS = "our default"


class Experiment(NamedTuple):
    """Its name is that of its preset in configs/paper."""

    source: str
    runs: dict[str, dict[str, Any]]
    """What each run changes in the preset."""
    ours: str
    """The algorithm that runs beside them, on the same problem with its own defaults."""
    panels: tuple[str, ...]
    claims: dict[str, Check]
    probe: tuple[int, int] | None = None
    """A state and action whose Q is followed, as the metric `q_probe`."""


def _at_rates(names: dict[str, str], rates: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {
        f"{name}, {speed}": {"algo": algo, **rate}
        for name, algo in names.items()
        for speed, rate in rates.items()
    }


def _of(name: str, rates: dict[str, Any]) -> list[str]:
    return [f"{name}, {speed}" for speed in rates]


# The paper does not give its slow and fast rates. These two match its success rates on Taxi.
_RATES: dict[str, dict[str, Any]] = {
    "slow": {"rate": "constant", "alpha": 0.28},
    "fast": {"rate": "constant", "alpha": 0.8},
    "adaptive": {},
}
_QGI_RATES: dict[str, dict[str, Any]] = {
    "slow": {"alpha": 0.05},
    "tuned": {},
    "fast": {"alpha": 0.8},
}


def _budgeted(kind: str) -> Experiment:
    return Experiment(
        f"Talk, Type {kind}",
        {"the talk's method": {}},
        "ma-lagrange-dqn",
        ("value", "budget_used", "price"),
        {
            "The method learns a good policy (taken as a score of 0.9)": ends_within(
                "score", 0.9, 1, "the talk's method"
            )
        },
    )


EXPERIMENTS = {
    "gridworld": Experiment(
        "MAQL Figure 1",
        _at_rates({"Q-learning": "q", "MAQL": "maql"}, _RATES)
        | {"MAQL, every 10": {"assist_every_episodes": 10}},
        "maql",
        ("q_probe", "q_error", "score"),
        {
            "MAQL has less Q error than Q-learning at every rate": lower(
                "q_error", *zip(_of("MAQL", _RATES), _of("Q-learning", _RATES), strict=True)
            ),
            "An MBUpdate every 2 episodes beats one every 10": lower(
                "q_error", ("MAQL, adaptive", "MAQL, every 10")
            ),
            "MAQL depends less on the rate": varies_less(
                "q_error", _of("MAQL", _RATES), _of("Q-learning", _RATES)
            ),
        },
        probe=(3, 0),
    ),
    "taxi": Experiment(
        "MAQL Figure 2",
        _at_rates({"Q-learning": "q"}, _RATES) | {"MAQL": {}},
        "maql",
        ("train_return", "success_rate"),
        {
            "MAQL succeeds every time after 500 episodes": ends_within(
                "success_rate", 1 - 1e-9, 1, "MAQL"
            ),
            "Q-learning succeeds in 56.5 ± 3.8% at the slow rate (chosen to fit)": ends_within(
                "success_rate", 0.5275, 0.6027, "Q-learning, slow"
            ),
            "At the fast rate, 84.9 ± 3.0% (chosen to fit)": ends_within(
                "success_rate", 0.8186, 0.879, "Q-learning, fast"
            ),
            "At the adaptive rate, 76.9 ± 2.2%": ends_within(
                "success_rate", 0.7474, 0.791, "Q-learning, adaptive"
            ),
        },
    ),
    "windy": Experiment(
        "MAQL Figure 3",
        {"DQN": {"algo": "dqn"}, "model-assisted DQN": {}},
        "madqn",
        ("score", "q_error", "q_probe"),
        {
            "The assist makes DQN learn the optimal values faster": lower(
                "q_error", ("model-assisted DQN", "DQN")
            ),
            "It lessens the overestimation of a state-action pair": lower(
                "overestimation", ("model-assisted DQN", "DQN")
            ),
        },
        probe=(0, 1),
    ),
    "rested-3": Experiment(
        "MAQL Figure 4",
        _at_rates({"QGI": "qgi", "assisted": "ma-qgi"}, _QGI_RATES),
        "ma-qgi",
        ("index_1", "index_error"),
        {
            "QGI converges at every rate (taken as an error under 0.01)": ends_within(
                "index_error", 0, 0.01, *_of("QGI", _QGI_RATES)
            ),
            "With the assist, its speed depends less on the rate": varies_less(
                "index_error", _of("assisted", _QGI_RATES), _of("QGI", _QGI_RATES)
            ),
        },
    ),
    "rested-10": Experiment(
        "MAQL Figure 5",
        {"QGI": {"algo": "qgi"}, "assisted": {}},
        "ma-qgi",
        ("index_5", "index_error", "wrong_decisions"),
        {
            "The assist lowers the variance of the indices": steadier_indices("assisted", "QGI"),
            "It puts the states in order sooner": lower("wrong_decisions", ("assisted", "QGI")),
        },
    ),
    "circular": Experiment(
        "MAQL Figure 6",
        {"QWI": {"algo": "qwi"}, "assisted": {}},
        "ma-qwi",
        ("index_2", "index_error", "wrong_decisions"),
        {
            "Assisted QWI converges faster": lower("index_error", ("assisted", "QWI")),
            "It makes fewer wrong decisions": lower("wrong_decisions", ("assisted", "QWI")),
        },
    ),
    "circulant": Experiment(
        "Talk, circulant",
        {"QWI": {}},
        "ma-qwi",
        ("index_0", "index_2", "index_error"),
        {
            "QWI converges to (-1/2, 1/2, 1, -1) (taken as an error under 0.05)": ends_within(
                "index_error", 0, 0.05, "QWI"
            )
        },
    ),
    "circulant-50": Experiment(
        "Talk, 50 states",
        {"QWI": {"algo": "qwi"}, "QWINN": {}},
        "ma-qwinn",
        ("value", "index_error"),
        {
            "A network can replace the table (taken as 90% of the gap closed)": ends_within(
                "gap_closed", 0.9, 1.1, "QWINN", "QWI"
            )
        },
    ),
    "type-a": _budgeted("A"),
    "type-b": _budgeted("B"),
}
