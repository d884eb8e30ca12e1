"""Checking what users type against a pydantic model."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from madqn.core.errors import InputError, did_you_mean

_KEYS_LISTED = 12


class Settings(BaseModel):
    """The docstring of a field is the help of its flag."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )


Model = TypeVar("Model", bound=Settings)


def listed(given: Any) -> list[Any]:
    """From `a,b`, from anything with items, or from one item."""
    if isinstance(given, str):
        return [word.strip() for word in given.split(",") if word.strip()]
    return list(given) if hasattr(given, "__iter__") else [given]


def paired(given: Any) -> Any:
    """`a=1,b=2` as a dict."""
    if isinstance(given, str) and "=" in given:
        pairs = [word.rpartition("=") for word in listed(given)]
        if all(name for name, _, _ in pairs):
            return {name.strip(): value.strip() for name, _, value in pairs}
    return dict(given) if hasattr(given, "keys") else given


Listed = BeforeValidator(listed)
Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


def validated(model: type[Model], given: Mapping[str, Any], where: str = "") -> Model:
    """Or an error that names the first bad setting, after `where`."""
    fields, where = model.model_fields, where and f"{where}: "
    for name in sorted(given.keys() - fields.keys()):
        known = f" There are: {', '.join(fields)}." * (len(fields) <= _KEYS_LISTED)
        raise InputError(f"{where}There is no setting {name!r}.{did_you_mean(name, fields)}{known}")
    try:
        return model(**given)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        if not first["loc"]:
            raise InputError(f"{where}{reason}.") from None
        name = str(first["loc"][0])
        meaning = " ".join((fields[name].description or "").split())
        problem = (
            f"{name}={given[name]!r} is not valid: {reason}"
            if name in given
            else f"{name} is needed"
        )
        raise InputError(f"{where}{problem}. {meaning}".rstrip()) from None


def respelt(table: Mapping[str, Any]) -> dict[str, Any]:
    """Keys may be spelt as the flags are. What follows a dot is an environment's, and is left."""
    result = {}
    for key, value in table.items():
        head, dot, option = str(key).partition(".")
        if (name := head.lower().replace("-", "_") + dot + option) in result:
            raise InputError(f"{name} is given twice.")
        result[name] = value
    return result
