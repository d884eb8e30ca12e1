"""`madqn train`"""

import argparse
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from madqn.agents.algorithms import ALGORITHMS
from madqn.agents.settings import BUILT_IN
from madqn.cli import flags
from madqn.cli.evaluate import print_model
from madqn.training.settings import Config

if TYPE_CHECKING:
    from madqn.api.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "madqn train (--env ENV | --data FILE | --config FILE | --resume DIR) [options]"
    parser.epilog = (
        f"Algorithms: {', '.join(ALGORITHMS)}. Some have other defaults than those in brackets; "
        "a run's config.toml shows what it used."
    )
    parser.add_argument(
        "--config", metavar="FILE", help="A TOML file or preset. Flags override it."
    )
    parser.add_argument(
        "--resume", metavar="DIR", help="Go on with a run, to --steps or --episodes in all."
    )
    parser.add_argument(
        "--out", metavar="DIR", help="The run's folder. Default: a new one under runs/."
    )
    for group in reversed(Config.__bases__):
        flags.add_settings(parser.add_argument_group(group.__doc__), group.__annotations__)


def run(arguments: argparse.Namespace) -> None:
    from madqn.api import training
    from madqn.reports.answers import of_run

    settings = vars(arguments) | {"out": arguments.out or training.NEW_FOLDER}
    named = _naming(settings, "env", "action_mask", *BUILT_IN)
    try:
        trained = training.train(progress=True, **settings)
    except training.Interrupted as stop:
        command = _command("train", "--resume", stop.folder, *named)
        print(f"{stop} To go on:\n  {command}", file=sys.stderr)
        sys.exit(128 + stop.number)

    folder, config = trained.folder, trained.config
    assert folder is not None
    longer = (
        ("--episodes", 2 * config.episodes)
        if config.episodes
        else ("--steps", 2 * (config.steps or 5_000))
    )
    print(of_run(trained.trainer.problem, _summary(trained)))
    print_model(trained)
    print(f"\nSaved in {folder}; the curves are in {folder / 'report.png'}. Next:")
    if trained.trainer.problem.external:
        print(f"  {_command('evaluate', folder, '--env', 'ENV')}")
        return
    needed = _naming(settings, "env", "action_mask", "encoder", "network")
    print(f"  {_command('evaluate', folder, *needed)}")
    print(f"  {shlex.join(['tensorboard', '--logdir', str(folder.parent)])}")
    print(f"  {_command('train', '--resume', folder, *longer, *named)}")


def _summary(trained: "Run") -> dict[str, Any]:
    """It plays no episode that was not asked for."""
    measures = trained.evaluate(episodes=None if trained.config.eval_episodes else 0)
    measures.pop("evaluation_steps", None)
    if "value" not in measures:
        for name in ("train_return", "train_reward"):
            latest = {row["seed"]: row[name] for row in trained.trainer.history if name in row}
            if len(latest) == trained.config.seeds:
                measures[name] = [latest[seed] for seed in measures["seeds"]]
    return measures | ({"extra_steps": trained.extra_steps} if any(trained.extra_steps) else {})


def _naming(settings: dict[str, Any], *names: str) -> list[str]:
    """The flags that named the user's own code, which a checkpoint may not import by itself."""
    own = [name for name in names if ":" in str(settings.get(name))]
    return [word for name in own for word in (f"--{name.replace('_', '-')}", settings[name])]


def _command(name: str, *words: object) -> str:
    """Spelt the way that this one was."""
    start = ["python", f"{name}.py"] if Path(sys.argv[0]).name == "train.py" else ["madqn", name]
    return shlex.join([*start, *map(str, words)])
