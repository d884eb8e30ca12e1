"""`madqn evaluate`"""

import argparse
import re
import sys
from collections import Counter
from typing import TYPE_CHECKING

from madqn.cli import flags

if TYPE_CHECKING:
    from madqn.api.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="A run's folder.")
    parser.add_argument(
        "--env",
        metavar="MODULE:ID",
        help="Allow the run's own environment to be imported, or give it one.",
    )
    parser.add_argument(
        "--encoder", metavar="MODULE:NAME", help="Allow the run's own encoder to be imported."
    )
    parser.add_argument(
        "--network", metavar="MODULE:NAME", help="Allow the run's own network to be imported."
    )
    parser.add_argument(
        "--action-mask", metavar="MODULE:NAME", help="Allow the run's own mask to be imported."
    )
    parser.add_argument(
        "--video",
        metavar="FILE",
        nargs="?",
        const="",
        help="Film a greedy episode, as .mp4 or .gif. Default: video.mp4 in the run's folder.",
    )
    parser.add_argument(
        "--seed", type=int, metavar="N", help="The one to film. Default: the first."
    )
    flags.add_settings(parser, ["eval_episodes"])
    flags.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from madqn.api.training import load
    from madqn.reports.answers import of_run
    from madqn.reports.terminal import strict_json

    episodes = getattr(arguments, "eval_episodes", None)
    own = {name: getattr(arguments, name) for name in ("encoder", "network", "action_mask")}
    saved = load(arguments.folder, arguments.env, eval_episodes=episodes, **own)
    if arguments.video is not None:
        assert saved.folder is not None
        path = arguments.video or saved.folder / "video.mp4"
        saved.video(path, arguments.seed)
        print(f"The video is in {path}.", file=sys.stderr)
    measures = saved.evaluate()
    print(strict_json(measures) if arguments.json else of_run(saved.trainer.problem, measures))
    if not arguments.json:
        print_model(saved)


def print_model(trained: "Run") -> None:
    """Which model an assisted run believes."""
    config = trained.config
    if not (config.algorithm.assisted and trained.trainer.problem.episodic):
        return
    if config.seeds == 1:
        print(f"\nModel: {trained.model()}")
        return
    kinds = Counter(re.split(r":?[\s,]", trained.model(seed))[0] for seed in config.seed_range)
    shares = ", ".join(f"{kind} for {count}" for kind, count in kinds.most_common())
    print(f"\nModel: {shares} of {config.seeds} seeds. Seed {config.seed}: {trained.model()}")
