"""Every setting of a run in one flat list, as flags, keywords and config.toml have them."""

import json
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat

from madqn.agents.settings import (
    SCHEDULES,
    SOLVERS,
    AgentSettings,
    AssistSettings,
    BasicSettings,
    Count,
    ExplorationSettings,
    FitSettings,
    NetworkSettings,
    PriceSettings,
    ReplaySettings,
    ScheduleSettings,
    TableSettings,
    TDSettings,
)
from madqn.core.errors import InputError
from madqn.core.validation import Lower, Settings, listed, validated

_PACKAGE = Path(__file__).parents[1]
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
"""Inside the package in a wheel, beside it in a checkout."""

USUAL_EPISODES = 10
LENGTHS = ("episodes", "steps")
_STEPS_AN_EPISODE = 50


def _from_json(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


def _levels(value: Any) -> list[Any]:
    return listed(json.loads(value) if isinstance(value, str) and "[" in value else value)


class ProblemSettings(Settings):
    """the problem"""

    env: str
    """A built-in name, a Gymnasium id (also module:id), or a file."""
    env_kwargs: Annotated[dict[str, Any], BeforeValidator(_from_json)]
    """Its options as JSON, such as '{"size": 30}'."""
    time_limit: Count | None = None
    """Steps after which an episode is cut off. Default: the problem's own, if it has one."""
    action_mask: Annotated[bool | str, Field(union_mode="left_to_right")]
    """Obey the environment's action masks, or those of a function of the observation, given as
    module:name. Default: if it has any, and is not Gymnasium's own."""
    action_levels: Annotated[list[float] | list[list[float]], BeforeValidator(_levels)] | None = (
        None
    )
    """The grid over real-valued actions: how many values each dimension has (5, or 5,3), or the
    values themselves ('[[-1, 0, 1]]'). Default: 5 for one dimension, and otherwise 3 each."""
    data: str | None = None
    """Transitions to start from: a table, an .npz file, a run's folder or a Minari id."""


class RunSettings(Settings):
    """the run"""

    episodes: Count | None = None
    """The length in episodes, per seed."""
    steps: Annotated[int, Field(ge=0, le=10**15)] | None = None
    """The length in steps, per seed; 0 learns from --data alone. For arms, a step is one decision
    over all of them. Default: 20,000, or 10,000 for arms."""
    eval_every: Count
    """Steps between rows of metrics.csv. Default: up to 100 rows a run, fewer if they are dear."""
    eval_episodes: NonNegativeInt | None = None
    """Greedy episodes behind each row, where there is no true model; the last row has ten times
    more. Default: 10 on Gymnasium's own simulators, and none on any other environment."""
    checkpoint_every: PositiveFloat
    """Seconds between checkpoints."""
    stop_at: float | None = None
    """A seed stops at its first row in which the metric is this good."""
    keep_best: bool
    """Also keep the checkpoint at which the metric's mean was best, in the folder best/."""
    monitor: Annotated[str, Lower] | None = None
    """Their metric. Default: the first of score, index_error, return and train_return."""

    @property
    def likely_steps(self) -> int:
        return self.steps or (self.episodes or 0) * _STEPS_AN_EPISODE


class Config(
    PriceSettings,
    TDSettings,
    ReplaySettings,
    NetworkSettings,
    TableSettings,
    ExplorationSettings,
    FitSettings,
    AssistSettings,
    ScheduleSettings,
    RunSettings,
    BasicSettings,
    ProblemSettings,
):
    @property
    def agent(self) -> AgentSettings:
        """The nested form, which is all that an agent sees."""

        def nested(kind: Any) -> Any:
            fields = {name: field.annotation for name, field in kind.model_fields.items()}
            flat = {name: getattr(self, name) for name in fields.keys() & Config.model_fields}
            return kind.model_construct(
                **flat, **{n: nested(fields[n]) for n in fields.keys() - flat}
            )

        return nested(AgentSettings)


@cache
def default_layers() -> list[dict[str, Any]]:
    """The first applies to every run."""
    return tomllib.loads((PRESETS / "defaults.toml").read_text("utf-8"))["layer"]


def checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are given, each converted to its type; or an error naming the bad one."""
    given = {name: value for name, value in settings.items() if value is not None}
    for rivals in (LENGTHS, SCHEDULES):
        if len(both := [name for name in rivals if name in given]) > 1:
            raise InputError(f"Give only one of {' and '.join(both)}.")
    of_a_problem = {"env": "", "algo": "q", "gamma": 0, "action_mask": False, "eval_every": 1}
    config = validated(Config, default_layers()[0] | of_a_problem | given)
    return {name: getattr(config, name) for name in given}


def overlaid(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """`top` over `base`. A length or schedule in `top` replaces that of `base`, of any kind."""
    replaced = {name for rivals in (LENGTHS, SCHEDULES) if top.keys() & rivals for name in rivals}
    if "k" in top and base.get("mb_update") in SOLVERS:
        replaced.add("mb_update")
    if top.get("env", base.get("env")) != base.get("env", top.get("env")):
        replaced.add("env_kwargs")
    return {name: value for name, value in base.items() if name not in replaced} | dict(top)
