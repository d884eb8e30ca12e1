"""Filling in what the user left unsaid, and refusing what makes no sense together."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from madqn.agents.algorithms import ALGORITHMS, Algorithm
from madqn.agents.deep.imagining import model_kind
from madqn.agents.plugins import is_own
from madqn.agents.settings import BUILT_IN, SCHEDULES, SOLVERS
from madqn.core.errors import InputError
from madqn.core.problem import DEFAULT_TIME_LIMIT, Problem
from madqn.core.validation import listed
from madqn.nn.convolution import picture_shape
from madqn.planning import policy_values
from madqn.training.settings import Config, default_layers, overlaid

_EPSILONS = {"epsilon", "epsilon_start", "epsilon_end", "epsilon_steps"}
_MOST_EMBEDDED = 4_096
_ROWS_A_RUN = 50
_ROWS_PLAYED = 10
"""With vectors, each row costs whole episodes of asking a network."""
_OUTCOMES_MEASURED_A_RUN = 2e7
"""An exact measurement reads the whole model, so a large one gets fewer rows."""


def complete(given: Mapping[str, Any], problem: Problem, stored: int = 0) -> Config:
    """The config for settings that have been `checked`, and a start from `stored` transitions."""
    algo = given.get("algo") or _default_algorithm(problem)
    _require_fit(algo, problem)
    settings: dict[str, Any] = {
        "env": given.get("env", problem.name),
        "algo": algo,
        "gamma": problem.gamma,
        "time_limit": _time_limit(problem),
        "action_mask": problem.masked,
    }
    for layer in default_layers():
        traits = _traits(problem, {**settings, **given}, given.get("network"))
        if all(
            traits.get(name) in listed(values) for name, values in layer.get("when", {}).items()
        ):
            settings = overlaid(settings, {name: layer[name] for name in layer.keys() - {"when"}})
    if any(given[name] != settings.get(name) for name in given.keys() & _EPSILONS):
        settings |= {"exploration": "epsilon", "epsilon": None}
    settings["buffer_size"] += stored
    settings = overlaid(settings, {"mb_update": settings["mb_update"], "eval_every": 1, **given})
    config = Config(**settings)
    if "eval_every" not in given:
        config = config.model_copy(update={"eval_every": _row_gap(config, problem)})
    _require_sense(config, problem, stored)
    return config


def _traits(problem: Problem, settings: Mapping[str, Any], network: str | None) -> dict[str, Any]:
    """What a layer of the defaults may ask about. `network` is the user's choice, if any."""
    algorithm, scheduled = ALGORITHMS[settings["algo"]], any(name in settings for name in SCHEDULES)
    chosen = settings.get("model", "auto"), settings.get("encoder"), network
    return {
        **settings,
        **algorithm._asdict(),
        "problem": problem.name,
        "stock": problem.stock or problem.simulated,
        "vectors": not problem.state_count,
        "parts": problem.has_parts,
        "many_states": (problem.state_count or 0) > _MOST_EMBEDDED,
        "pictures": _has_pictures(problem),
        "learns": model_kind(problem, *chosen) if algorithm.assisted else "nothing",
        "encoded": "encoder" in settings,
        "own_network": is_own("network", settings.get("network")),
        "sweeping": "k" in settings,
        "scheduled": scheduled,
        "planned": algorithm.assisted and not scheduled and settings.get("mb_update") in SOLVERS,
    }


def _time_limit(problem: Problem) -> int | None:
    """An environment ends its own episodes. A model is restarted, once all of it could be seen."""
    if problem.time_limit or not (problem.episodic and problem.simulated):
        return problem.time_limit
    assert problem.outcomes is not None
    if 10 * problem.outcomes.states <= DEFAULT_TIME_LIMIT:
        return DEFAULT_TIME_LIMIT
    return max(DEFAULT_TIME_LIMIT, 10 * policy_values.depth(problem.outcomes))


def _row_gap(config: Config, problem: Problem) -> int:
    """1, 2 or 5 times a power of ten."""
    size = len(problem.outcomes.reward) if problem.outcomes else 1
    rows = min(
        max(_OUTCOMES_MEASURED_A_RUN / size, 2),
        _ROWS_A_RUN if problem.state_count else _ROWS_PLAYED,
    )
    gap = max((config.likely_steps or default_layers()[0]["steps"]) / rows, 1)
    power = 10 ** int(math.log10(gap))
    return max((digit * power for digit in (2, 5) if digit * power <= gap), default=power)


def _has_pictures(problem: Problem) -> bool:
    return not problem.state_count and picture_shape(problem.observations.space) is not None


def _fitting(problem: Problem) -> list[str]:
    return [
        name
        for name, algorithm in ALGORITHMS.items()
        if algorithm.coupling == problem.arms.coupling
        and (problem.state_count or algorithm.learner == "network")
    ]


def _default_algorithm(problem: Problem) -> str:
    wanted = Algorithm("network", problem.arms.coupling, assisted=True)
    return next(name for name, algorithm in ALGORITHMS.items() if algorithm == wanted)


def _require_fit(algo: str, problem: Problem) -> None:
    if algo not in _fitting(problem):
        cause = "" if problem.state_count else ", whose observations are continuous or too many"
        raise InputError(
            f"{algo} does not fit {problem.name}{cause}. Use {', '.join(_fitting(problem))}."
        )


def _require_sense(config: Config, problem: Problem, stored: int) -> None:
    for wrong, message in _conflicts(config, problem, stored):
        if wrong:
            raise InputError(message)


def _conflicts(config: Config, problem: Problem, stored: int) -> Iterator[tuple[Any, str]]:
    name, numbered, assisted = problem.name, bool(problem.state_count), config.algorithm.assisted
    own = {setting: is_own(setting, getattr(config, setting)) for setting in BUILT_IN}
    for setting in ("episodes", "switch", "assist_every_episodes", "time_limit", "action_mask"):
        wrong = getattr(config, setting) and not problem.episodic
        yield wrong, f"{setting} does not apply to {name}, which has no episodes."
    for setting, wanted in (
        ("n_step", config.n_step > 1),
        ("prioritised", config.prioritised),
        ("Your own network", own["network"]),
        ("Your own exploration", own["exploration"]),
    ):
        yield wanted and not problem.episodic, f"{setting} is for one MDP, and {name} has arms."
    yield (
        problem.make_env and problem.time_limit and problem.time_limit < (config.time_limit or 0),
        f"{name} truncates at {problem.time_limit or 0:,} steps by itself, so time_limit cannot "
        "be higher. For a Gymnasium id, set max_episode_steps in env_kwargs.",
    )
    yield (
        problem.arms.is_bandit
        and assisted
        and config.anchor
        and config.mb_update in ("sweeps", "prioritised"),
        "anchor holds the indices, which sweeps do not move. Use --no-anchor.",
    )
    for setting in ("encoder", "standardise"):
        wrong = numbered and getattr(config, setting)
        yield wrong, f"{setting} is for vectors, and {name} has numbered states."
    yield (
        numbered and not (config.embedding or problem.has_parts),
        f"The states of {name} have no parts for a network to read, so it needs an embedding.",
    )
    yield (
        numbered and config.model == "parts" and not problem.has_parts,
        f"The states of {name} have no parts. Use model=counts.",
    )
    yield numbered and config.model == "dynamics", f"{name} has numbered states. Use model=counts."
    yield (
        config.network == "cnn" and not _has_pictures(problem),
        f"cnn is for pictures of 5 x 5 or more, and {name} has {problem.observations.space}.",
    )
    yield (
        assisted and not (numbered or config.fit_epochs),
        "With vectors only Adam fits the targets, so fit_epochs must be above 0.",
    )
    encoded = config.encoder or config.network == "cnn"
    yield (
        config.encoder and config.network != "mlp",
        "An encoder feeds an mlp. Drop one of the two.",
    )
    yield (
        encoded and config.standardise,
        "standardise does not apply with an encoder, which scales its own input.",
    )
    yield (
        encoded and own["model"],
        "Your own model takes observations, so it needs --network mlp with no encoder.",
    )
    yield (
        (encoded or own["network"]) and config.compile == "on",
        "A step with an encoder, a cnn or your own network is not compiled. Use --compile auto.",
    )
    yield (
        config.gamma == 1 and problem.arms.coupling in ("rested", "budget"),
        f"{config.algo} needs a gamma below 1.",
    )
    yield (
        config.action_mask is True and problem.simulated,
        f"action_mask is for Gymnasium environments; {name} has no masks.",
    )
    yield (
        config.steps == 0 and not stored,
        "steps=0 learns from stored transitions alone. Give data.",
    )
    yield (
        config.buffer_size < stored,
        f"buffer_size must hold all {stored:,} transitions of the data.",
    )
