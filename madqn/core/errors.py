"""The error for mistakes that the user can fix."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause; the command line prints it and exits with 2."""


class Unbounded(InputError):
    """At gamma 1, the total reward is infinite or undefined."""


class Diverged(InputError):
    """The learner's values are no longer finite, so its state is not worth keeping."""


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no known word is close."""
    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]}?" if close else ""
