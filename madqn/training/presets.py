"""Files of settings."""

import json
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from madqn.core.errors import InputError, did_you_mean
from madqn.core.validation import respelt
from madqn.io.text import in_utf8
from madqn.training.settings import (
    PRESETS,
    Config,
    checked,
)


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
