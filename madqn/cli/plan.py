"""`madqn plan`"""

import argparse
import logging
from pathlib import Path
from typing import Any

from madqn.cli import flags
from madqn.core.validation import validated
from madqn.io.writing import replacing
from madqn.offline.options import LogOptions, PlanOptions

_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "log",
        type=Path,
        metavar="LOG",
        help="CSV or Parquet with arm, time, state, action, reward.",
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="Write every arm: .csv, .tsv, .xlsx or .parquet."
    )
    parser.add_argument(
        "--report", type=Path, metavar="FILE.html", help="Write a page that explains the plan."
    )
    parser.add_argument(
        "--exclude-file", type=Path, metavar="FILE", help="A table of arms that get no action."
    )
    flags.add_settings(
        parser.add_argument_group("the decision"), PlanOptions.__annotations__, PlanOptions
    )
    add_log_options(parser)


def add_log_options(parser: argparse.ArgumentParser) -> None:
    """The flags that `solve` shares."""
    flags.add_settings(
        parser.add_argument_group("reading a log"), LogOptions.model_fields, LogOptions
    )


def given_options(
    arguments: argparse.Namespace, kind: type[LogOptions] = LogOptions
) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in kind.model_fields}


def run(arguments: argparse.Namespace) -> None:
    from madqn.io import parsing, tables
    from madqn.offline import saving
    from madqn.offline.plan import make_plan
    from madqn.reports import plan_page

    options = validated(PlanOptions, given_options(arguments, PlanOptions))
    inputs = [path for path in (arguments.log, arguments.exclude_file) if path]
    for path, suffixes in ((arguments.out, saving.PLAN_SUFFIXES), (arguments.report, [".html"])):
        if path:
            saving.check_destination(path, suffixes, inputs)
    if arguments.exclude_file:
        column = options.columns.get("arm", "arm")
        _, arms = parsing.labels(tables.read_table(arguments.exclude_file, [column])[column])
        options = options.model_copy(update={"exclude": [*options.exclude, *arms]})

    plan = make_plan(arguments.log, options)
    if arguments.out:
        saving.save_plan(plan.table, arguments.out)
    if arguments.report:
        with replacing(arguments.report) as file:
            file.write_text(plan_page.render(plan, arguments.log.name), encoding="utf-8")
    print(plan_page.summary(plan, _SHOWN if arguments.out else max(plan.chosen, _SHOWN)))
    for path in filter(None, (arguments.out, arguments.report)):
        logging.getLogger("madqn").info(f"Wrote {path}.")
