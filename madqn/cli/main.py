"""The `madqn` command."""

import argparse
import atexit
import gc
import importlib
import io
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from madqn.core.errors import InputError
from madqn.core.memory import explaining_shortage

COMMANDS = {
    "train": "train on a problem, or resume a run",
    "evaluate": "measure a saved run",
    "solve": "the exact answer: values and policy, indices, or bounds",
    "compare": "curves and statistics of several runs, side by side",
    "sweep": "search over settings, on all cores or a cluster",
    "reproduce": "run the experiments of the two papers, and test their claims",
    "plan": "from a log, which arms to act on next",
}


def main(words: Sequence[str] | None = None) -> None:
    words = sys.argv[1:] if words is None else words
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected on Windows, it has no arrows.
        sys.stdout.reconfigure(encoding="utf-8")
    parser = argparse.ArgumentParser("madqn", description="Model-assisted reinforcement learning.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in words[:1]:
            module = importlib.import_module(f"madqn.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(words)

    log = logging.getLogger("madqn")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    # Importing torch makes a million lasting objects, which the collector would scan many times.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.path.append(str(Path.cwd()))  # So that module:name finds the user's own files.
    try:
        with explaining_shortage():
            vars(arguments).pop("run")(arguments)
    except (InputError, OSError) as error:
        parser.exit(2, f"madqn: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "madqn: stopped.\n")
