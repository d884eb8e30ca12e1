"""From what the user asks for to a trainer, new or resumed."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from madqn.core.config import SCHEDULES, Config, checked, overlaid
from madqn.core.errors import InputError
from madqn.planning.mbupdate import MBUpdate
from madqn.problems.adapter import pinned
from madqn.problems.catalog import open_problem
from madqn.training.assist import BUILT_IN_UPDATES, named_update
from madqn.training.checkpoint import Checkpoint
from madqn.training.presets import complete, read_settings
from madqn.training.trainer import Trainer

_FREE_ON_RESUME = {
    *("steps", "episodes", "eval_every", "eval_episodes", "checkpoint_every", "device", "compile")
}
"""The settings that do not change what is learned."""

_log = logging.getLogger("madqn")


def start(
    settings: Mapping[str, Any], config_file: Path | str | None = None
) -> tuple[Trainer, MBUpdate | None]:
    """`env` and `mb_update` may be objects; all other settings are as in `Config`."""
    env, update, given = split_objects(settings)
    if config_file is not None:
        given = overlaid(read_settings(config_file), given)
    if env is None:
        if "env" not in given:
            raise InputError("Name a problem, as in --env windy.")
        options = given.get("env_kwargs", {})
        given["env"], given["env_kwargs"] = pinned(given["env"], options, given.get("seed", 0))
    problem = open_problem(
        given["env"] if env is None else env,
        given.get("env_kwargs", {}),
        given.get("action_mask", False),
    )
    if env is not None:
        given["env"] = f"<{problem.name}>"
    config = complete(given, problem)
    if not config.algorithm.assisted:
        for name in settings.keys() & given.keys() & {*SCHEDULES, "k", "mb_update"}:
            _log.warning("%s has no MBUpdate, so %s does nothing.", config.algo, name)
    trainer = Trainer(replace(problem, time_limit=config.time_limit), config)
    return trainer, _update(config, update)


def resume(path: Path | str, settings: Mapping[str, Any]) -> tuple[Trainer, MBUpdate | None]:
    _, update, given = split_objects(settings)
    trainer = reopen(path, settings)
    config = trainer.config
    for name, done in zip(("steps", "episodes"), trainer.clocks, strict=True):
        if given.get(name, done.min()) < done.min():
            raise InputError(f"The run already has {done.min():,} {name}; {name} counts them all.")
    if config.algorithm.assisted and config.mb_update not in (
        *BUILT_IN_UPDATES,
        given.get("mb_update"),
    ):
        how = (
            "mb_update=..."
            if config.mb_update.startswith("<")
            else f"--mb-update {config.mb_update}"
        )
        raise InputError(
            f"This run has its own MBUpdate, and a checkpoint is not allowed to import code. "
            f"If you trust it, pass {how}."
        )
    return trainer, _update(config, update)


def reopen(path: Path | str, settings: Mapping[str, Any]) -> Trainer:
    """A saved trainer. A run that was made on a GPU opens on a machine with none."""
    env, _, given = split_objects(settings)
    checkpoint = Checkpoint(path)
    saved = checkpoint.config.model_dump(exclude_none=True)
    if given.get("env", "").endswith(f":{saved['env']}"):  # The module that registers it.
        env = given.pop("env")
    for name in given.keys() - _FREE_ON_RESUME:
        if given[name] != saved.get(name):
            raise InputError(
                f"The run has {name}={saved.get(name)!r}, which cannot change. "
                f"These can: {', '.join(sorted(_FREE_ON_RESUME))}."
            )
    if saved["device"] == "cuda" and not torch.cuda.is_available():
        saved["device"] = "cpu"
    return checkpoint.trainer(
        Config(**overlaid(saved, given)), given.get("env") if env is None else env
    )


def split_objects(settings: Mapping[str, Any]) -> tuple[Any, MBUpdate | None, dict[str, Any]]:
    """The environment and the MBUpdate where they are objects, and the checked settings."""
    named = dict(settings)
    if isinstance(named.get("env"), Path):
        named["env"] = str(named["env"])
    env, update = (
        None if isinstance(named.get(name), str) else named.pop(name, None)
        for name in ("env", "mb_update")
    )
    if update is not None:
        if not callable(update):
            raise InputError(
                f"mb_update must be a name or a function, not {type(update).__name__}."
            )
        named["mb_update"] = f"<{getattr(update, '__name__', type(update).__name__)}>"
    return env, update, checked(named)


def _update(config: Config, given: MBUpdate | None) -> MBUpdate | None:
    if not config.algorithm.assisted:
        return None
    return named_update(config) if given is None else given
