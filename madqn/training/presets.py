"""Settings files, and filling in what the user left unsaid."""

import json
import math
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w

from madqn.core.algorithms import ALGORITHMS, Algorithm
from madqn.core.config import (
    SCHEDULES,
    SOLVERS,
    USUAL_EPISODES,
    WIDEST_MODEL,
    Config,
    checked,
    overlaid,
)
from madqn.core.errors import InputError, did_you_mean
from madqn.core.problem import DEFAULT_TIME_LIMIT, Problem
from madqn.core.validation import listed, respelt
from madqn.io.text import in_utf8
from madqn.planning import policies

_PACKAGE = Path(__file__).parents[1]
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
"""Inside the package in a wheel, beside it in a checkout."""

_EPSILONS = {"epsilon", "epsilon_start", "epsilon_end", "epsilon_steps"}
_ROWS_A_RUN = 50
_ROWS_PLAYED = 10
"""With vectors, each row costs whole episodes of asking a network."""
_OUTCOMES_MEASURED_A_RUN = 2e7
"""An exact measurement reads the whole model, so a large one gets fewer rows."""


def read_toml(path: Path | str) -> dict[str, Any]:
    """`path` is a file, or a preset such as `paper/taxi` or `configs/paper/taxi.toml`."""
    name = Path(path).as_posix().removeprefix("configs/").removesuffix(".toml")
    found = Path(path) if Path(path).is_file() else PRESETS / f"{name}.toml"
    if not found.is_file():
        known = [file.relative_to(PRESETS).as_posix()[:-5] for file in PRESETS.glob("*/*.toml")]
        raise InputError(f"{path} is neither a file nor a preset.{did_you_mean(name, known)}")
    try:
        return tomllib.loads(b"\n".join(in_utf8(found.read_bytes()).splitlines()).decode())
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML: {error}") from None


def read_settings(path: Path | str) -> dict[str, Any]:
    try:
        return checked(respelt(read_toml(path)))
    except InputError as error:
        raise InputError(error if str(path) in str(error) else f"{path}: {error}") from None


def as_toml(config: Config) -> str:
    """The options of the environment are JSON, because TOML has no None."""
    settings = config.model_dump(exclude_none=True) | {"env_kwargs": as_json(config.env_kwargs)}
    return tomli_w.dumps(dict(sorted(settings.items())))


def as_json(value: Any) -> str:
    return json.dumps(
        value, default=lambda item: item.tolist() if hasattr(item, "tolist") else repr(item)
    )


def complete(given: Mapping[str, Any], problem: Problem) -> Config:
    """The config for settings that have been `checked`."""
    algo = given.get("algo") or _default_algorithm(problem, given)
    _require_fit(algo, problem)
    algorithm = ALGORITHMS[algo]
    solver = "pooled" if algorithm.coupling == "none" and problem.state_count else "solve"
    update = given.get("mb_update", "sweeps" if "k" in given else solver)
    scheduled = any(name in given for name in SCHEDULES)
    traits = algorithm._asdict() | {
        "algo": algo,
        "problem": problem.name,
        "vectors": not problem.state_count,
        "encoded": "encoder" in given,
        "scheduled": scheduled,
        "planned": algorithm.assisted and not scheduled and update in SOLVERS,
    }
    settings: dict[str, Any] = {
        "algo": algo,
        "gamma": problem.gamma,
        "time_limit": _time_limit(problem),
        "action_mask": problem.masked,
        "eval_episodes": USUAL_EPISODES if problem.stock or not problem.make_env else None,
    }
    for layer in _default_layers():
        wanted = layer.get("when", {})
        if all(traits[name] in listed(values) for name, values in wanted.items()):
            settings = overlaid(settings, {name: layer[name] for name in layer.keys() - {"when"}})
    settings["mb_update"] = update
    usual = Config(**settings)
    if any(given[name] != getattr(usual, name) for name in given.keys() & _EPSILONS):
        settings["exploration"] = "epsilon"
        settings.pop("epsilon", None)
    settings = overlaid(settings, given)
    length = Config(**settings).likely_steps
    size = len(problem.outcomes.reward) if problem.outcomes else 1
    rows = min(
        max(_OUTCOMES_MEASURED_A_RUN / size, 2),
        _ROWS_A_RUN if problem.state_count else _ROWS_PLAYED,
    )
    settings.setdefault("eval_every", _round_down(length / rows))
    config = Config(**settings)
    _require_sense(config, problem)
    return config


@cache
def _default_layers() -> list[dict[str, Any]]:
    return read_toml(PRESETS / "defaults.toml")["layer"]


def _time_limit(problem: Problem) -> int | None:
    """An environment ends its own episodes. A model is restarted, once all of it could be seen."""
    if problem.time_limit or problem.make_env or not (problem.episodic and problem.outcomes):
        return problem.time_limit
    outcomes = problem.outcomes
    if 10 * outcomes.states <= DEFAULT_TIME_LIMIT:
        return DEFAULT_TIME_LIMIT
    return max(DEFAULT_TIME_LIMIT, 10 * policies.depth(outcomes))


def _round_down(number: float) -> int:
    """To 1, 2 or 5 times a power of ten."""
    power = 10 ** int(math.log10(max(number, 1)))
    return max((digit * power for digit in (2, 5) if digit * power <= number), default=power)


def _fitting(problem: Problem) -> list[str]:
    return [
        name
        for name, algorithm in ALGORITHMS.items()
        if algorithm.coupling == problem.arms.coupling
        and (problem.state_count or algorithm.learner == "network")
    ]


def _default_algorithm(problem: Problem, given: Mapping[str, Any]) -> str:
    too_wide = not problem.state_count and problem.observations.width > WIDEST_MODEL
    if too_wide and "encoder" not in given:
        return "dqn"
    wanted = Algorithm("network", problem.arms.coupling, assisted=True)
    return next(name for name, algorithm in ALGORITHMS.items() if algorithm == wanted)


def _require_fit(algo: str, problem: Problem) -> None:
    if algo not in _fitting(problem):
        cause = "" if problem.state_count else ", whose observations are continuous or too many"
        raise InputError(
            f"{algo} does not fit {problem.name}{cause}. Use {', '.join(_fitting(problem))}."
        )


def _require_sense(config: Config, problem: Problem) -> None:
    coupling = problem.arms.coupling
    if coupling != "none":
        for name in ("episodes", "switch", "assist_every_episodes", "time_limit", "action_mask"):
            if getattr(config, name):
                raise InputError(f"{name} does not apply to {problem.name}, which has no episodes.")
    if problem.make_env and problem.time_limit and problem.time_limit < (config.time_limit or 0):
        raise InputError(
            f"{problem.name} truncates at {problem.time_limit:,} steps by itself, so time_limit "
            "cannot be higher. For a Gymnasium id, set max_episode_steps in env_kwargs."
        )
    if problem.arms.is_bandit and config.anchored and config.mb_update in ("sweeps", "prioritised"):
        raise InputError("anchor holds the indices, which sweeps do not move. Use --no-anchor.")
    for name in ("encoder", "standardise") if problem.state_count else ():
        if getattr(config, name):
            raise InputError(f"{name} is for vectors, and {problem.name} has numbered states.")
    if config.algorithm.assisted and not (problem.state_count or config.fit_epochs):
        raise InputError("With vectors only Adam fits the targets, so fit_epochs must be above 0.")
    if config.encoder and config.standardise:
        raise InputError("standardise does not apply with an encoder, which scales its own input.")
    if config.encoder and config.compile == "on":
        raise InputError("A step with an encoder is not compiled. Use --compile auto.")
    if config.gamma == 1 and coupling in ("rested", "budget"):
        raise InputError(f"{config.algo} needs a gamma below 1.")
    if config.action_mask and problem.make_env is None:
        raise InputError(f"action_mask is for Gymnasium environments; {problem.name} has no masks.")
