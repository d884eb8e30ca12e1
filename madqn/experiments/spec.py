"""A sweep file: the settings that all trials share, and those to search over."""

import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from madqn.core.errors import InputError, did_you_mean
from madqn.core.validation import Lower, Settings, respelt, validated
from madqn.training.presets import read_settings, read_toml
from madqn.training.settings import Config, overlaid

MOST_TRIALS = 100_000
_TABLES = ("sweep", "grid", "random")
_OPTION = "env_kwargs."


class Options(Settings):
    """The table [sweep]."""

    config: str | None = None
    """A settings file or preset, which the sweep's own settings override."""
    metric: str | None = None
    objective: Annotated[Literal["final", "mean"], Lower] = "final"
    """Rank by the metric at the end, or by its mean over the run. The other breaks ties."""
    samples: PositiveInt = 20
    """Draws from [random], for each point of [grid]."""
    sample_seed: NonNegativeInt = 0
    fresh_seeds: Annotated[int, Field(gt=0, le=100_000)] = 10
    """How many seeds the winner is run on again."""


class Range(Settings):
    low: float
    high: float
    log: bool = False
    integer: bool = False

    @model_validator(mode="after")
    def _require_sense(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("a log range must be above 0")
        if self.integer and (self.low % 1 or self.high % 1):
            raise ValueError("the ends must be whole numbers")
        return self

    def at(self, share: float) -> float:
        """The quantile. Both ends are included."""
        low, high = self.low, self.high + self.integer
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        if self.integer:
            return int(min(math.floor(value), self.high))
        # Digits beyond a ten-thousandth of the range would only make the tables hard to read.
        scale = min(value, high - low) if self.log else high - low
        return min(max(round(value, 4 - math.floor(math.log10(scale))), low), high)


class Spec(NamedTuple):
    options: Options
    shared: dict[str, Any]
    grid: dict[str, list[Any]]
    random: dict[str, list[Any] | Range]

    def points(self) -> Iterator[dict[str, Any]]:
        """The searched settings of each trial. Every point of the grid gets the same draws."""
        generator = np.random.default_rng(self.options.sample_seed)
        draws = [
            {name: _draw(self.random[name], generator.random()) for name in sorted(self.random)}
            for _ in range(self.options.samples if self.random else 1)
        ]
        names = sorted(self.grid)
        for values in itertools.product(*(self.grid[name] for name in names)):
            for drawn in draws:
                yield dict(zip(names, values, strict=True)) | drawn


def read_spec(source: Path | str | Mapping[str, Any]) -> Spec:
    """`source` is a file, a preset, or what such a file would hold."""
    shared = respelt(source if isinstance(source, Mapping) else read_toml(source))
    given, grid, random = (_table(name, shared.pop(name, {})) for name in _TABLES)
    for name in sorted(shared.keys() - Config.model_fields.keys()):
        hint = did_you_mean(name, [*Config.model_fields, *_TABLES])
        hint = " It belongs in the table [sweep]." if name in Options.model_fields else hint
        raise InputError(f"There is no setting {name!r}.{hint}")
    options = validated(Options, given, "[sweep]")
    if options.config:
        shared = overlaid(read_settings(options.config), shared)
    grid, random = _by_option(grid), _by_option(random)
    for name in sorted(grid.keys() & random.keys()):
        raise InputError(f"{name} is in both [grid] and [random]. Keep one.")
    if not grid and not random:
        raise InputError("There is nothing to search. Add a table [grid] or [random].")
    if "samples" in given and not random:
        raise InputError("samples counts draws from [random], and there is no such table.")
    spec = Spec(
        options,
        shared,
        {name: _choices(f"[grid] {name}", values) for name, values in grid.items()},
        {name: _distribution(name, values) for name, values in random.items()},
    )
    count = math.prod(map(len, spec.grid.values())) * (options.samples if random else 1)
    if count > MOST_TRIALS:
        raise InputError(f"That is {count:,} trials, and the most is {MOST_TRIALS:,}.")
    return spec


def split_point(point: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings, and the single options of the environment."""
    return (
        {name: value for name, value in point.items() if not name.startswith(_OPTION)},
        {name[len(_OPTION) :]: value for name, value in point.items() if name.startswith(_OPTION)},
    )


def _table(name: str, table: Any) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise InputError(f"{name} must be a table, headed [{name}], not {table!r}.")
    return respelt(table)


def _by_option(table: dict[str, Any]) -> dict[str, Any]:
    """TOML reads `env_kwargs.size = ...` as a table within the table."""
    if not isinstance(table.get("env_kwargs"), Mapping):
        return table
    options = {_OPTION + name: values for name, values in table.pop("env_kwargs").items()}
    return table | options


def _choices(where: str, values: Any) -> list[Any]:
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if not isinstance(values, list | tuple | range) or not values:
        raise InputError(
            f"{where} must be a list of values, not {values!r}. A range belongs in [random], "
            "and a setting that all trials share above the first table."
        )
    return list(values)


def _distribution(name: str, values: Any) -> list[Any] | Range:
    if not isinstance(values, Mapping):
        return _choices(f"[random] {name}", values)
    ends = respelt(values)
    if field := Config.model_fields.get(name):
        whole = "int" in str(field.annotation)
    else:
        whole = all(isinstance(ends.get(end), int) for end in ("low", "high"))
    return validated(Range, {"integer": whole} | ends, f"[random] {name}")


def _draw(distribution: list[Any] | Range, share: float) -> Any:
    if isinstance(distribution, Range):
        return distribution.at(share)
    return distribution[int(share * len(distribution))]
