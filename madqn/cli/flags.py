"""Flags made from the fields of settings, whose docstrings are their help."""

import argparse
import typing
from collections.abc import Iterable
from typing import Any

from madqn.core.validation import Settings
from madqn.training.settings import Config, default_layers


def add_settings(parser: Any, names: Iterable[str], model: type[Settings] = Config) -> None:
    """Values stay text, for the model to check. Flags that are not given are absent."""
    defaults = default_layers()[0] if model is Config else {}
    for name in names:
        field = model.model_fields[name]
        text, default = field.description or "", defaults.get(name, field.default)
        if "efault" not in text and name != "env":
            if isinstance(default, tuple | list):
                text += f" [{','.join(map(str, default))}]"
            elif isinstance(default, int | float | str):
                text += f" [{default}]"
        options: dict[str, Any] = {"metavar": _placeholder(name, field.annotation)}
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction}
        if name == "action_mask":
            options = {"nargs": "?", "const": True, "metavar": "MODULE:NAME"}
            off = {"dest": name, "default": argparse.SUPPRESS, "help": "Ignore action masks."}
            parser.add_argument("--no-action-mask", action="store_false", **off)
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            required=field.is_required() and model is not Config,
            default=argparse.SUPPRESS,
            help=text.replace("%", "%%"),
            **options,
        )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print one JSON object, not a table.")


def _placeholder(name: str, annotation: Any) -> str:
    if name == "env_kwargs":
        return "JSON"
    if typing.get_origin(annotation) is typing.Literal:
        return "|".join(typing.get_args(annotation))
    kinds = {"dict": "A=X,B=Y", "list": "A,B", "tuple": "N,N", "float": "X", "int": "N"}
    return next((shown for kind, shown in kinds.items() if kind in str(annotation)), "NAME")
