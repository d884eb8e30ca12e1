"""`madqn reproduce`"""

import argparse
from pathlib import Path

from madqn.cli import flags
from madqn.core.errors import InputError, did_you_mean
from madqn.training.settings import checked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="Presets of configs/paper. Default: all."
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="Default: a new folder under runs/."
    )
    parser.add_argument("--seeds", metavar="N", help="Instead of the presets' 20.")
    flags.add_settings(parser, ["steps"])


def run(arguments: argparse.Namespace) -> None:
    import joblib
    from tqdm import tqdm

    from madqn.experiments import reproduction
    from madqn.experiments.papers import EXPERIMENTS
    from madqn.reports.reproduction import figure, markdown
    from madqn.training.folder import new_folder

    names = list(dict.fromkeys(name.lower() for name in arguments.names) or EXPERIMENTS)
    for name in set(names) - EXPERIMENTS.keys():
        raise InputError(
            f"There is no experiment {name!r}.{did_you_mean(name, EXPERIMENTS)} "
            f"There are: {', '.join(EXPERIMENTS)}."
        )
    changes = checked({name: getattr(arguments, name, None) for name in ("seeds", "steps")})
    if changes.get("seeds") == 1:
        raise InputError("A verdict needs an interval, and so at least 2 seeds.")
    folder = arguments.out or new_folder("reproduce")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)

    labels = {name: list(reproduction.settings_of(name, changes)) for name in names}
    outcomes: dict[str, dict] = {name: {} for name in names}
    finished = reproduction.run_all(names, changes, joblib.cpu_count())
    for name, label, outcome in tqdm(finished, "runs", sum(map(len, labels.values()))):
        outcomes[name][label] = outcome
        if len(outcomes[name]) == len(labels[name]):
            ordered = {label: outcomes[name][label] for label in labels[name]}
            figure(name, EXPERIMENTS[name], ordered).savefig(folder / f"{name}.png")
    table = markdown(
        (EXPERIMENTS[name].source, claim, check(outcomes[name]))
        for name in names
        for claim, check in EXPERIMENTS[name].claims.items()
    )
    (folder / "claims.md").write_text(table, encoding="utf-8")
    print(f"{table}\nThe figures and this table are in {folder}.")
