"""Flags made from the fields of the config, whose docstrings are their help."""

import argparse
import typing
from collections.abc import Iterable
from typing import Any

from madqn.core.config import Config


def add_settings(parser: Any, names: Iterable[str]) -> None:
    """Values stay text, for the config to check. Flags that are not given are absent."""
    for name in names:
        field = Config.model_fields[name]
        text = field.description or ""
        if "efault" not in text and field.default not in (None, {}) and name != "env":
            shown = ",".join(map(str, field.default)) if name == "hidden" else field.default
            text += f" [{shown}]"
        options: dict[str, Any] = {"metavar": _placeholder(field.annotation)}
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction}
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(
            flag, default=argparse.SUPPRESS, help=text.replace("%", "%%"), **options
        )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print one JSON object, not a table.")


def _placeholder(annotation: Any) -> str:
    if typing.get_origin(annotation) is typing.Literal:
        return "|".join(typing.get_args(annotation))
    kinds = {"dict": "JSON", "tuple": "N,N", "float": "X", "int": "N"}
    return next((shown for kind, shown in kinds.items() if kind in str(annotation)), "NAME")
