"""Checking the options of built-in problems against their annotations."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError, validate_call

from madqn.core.errors import InputError, did_you_mean
from madqn.core.problem import Problem
from madqn.core.validation import paired

Probability = Annotated[float, Field(ge=0, le=1)]
Columns = Annotated[dict[str, str], BeforeValidator(paired)]
TwoOrMore = Annotated[int, Field(ge=2)]


def build(name: str, builder: Callable[..., Problem], options: Mapping[str, Any]) -> Problem:
    known = inspect.signature(builder).parameters
    for option in options.keys() - known.keys():
        raise InputError(
            f"{name} has no option {option!r}.{did_you_mean(option, known)} "
            f"Its options: {', '.join(known) or 'none'}."
        )
    try:
        return validate_call(builder)(**options)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{name}: {problem['loc'][0]}={problem['input']!r}: {problem['msg']}."
        ) from None
