"""From what the user asks for to a trainer, new or resumed."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from gymnasium.vector import VectorEnv

from madqn.core.config import LENGTHS, SCHEDULES, Config, overlaid
from madqn.core.errors import InputError
from madqn.problems.adapter import pinned
from madqn.problems.catalog import open_problem
from madqn.training.checkpoint import Checkpoint
from madqn.training.own import split_objects
from madqn.training.presets import complete, read_settings
from madqn.training.trainer import Trainer
from madqn.training.updates import BUILT_IN_UPDATES

_FREE_ON_RESUME = {
    *("steps", "episodes", "eval_every", "eval_episodes", "checkpoint_every", "device", "compile")
}
"""The settings that do not change what is learned."""

_log = logging.getLogger("madqn")


def start(settings: Mapping[str, Any], config_file: Path | str | None = None) -> Trainer:
    """The settings in `Own` may be objects; all others are as in `Config`."""
    own, given = split_objects(settings)
    if config_file is not None:
        given = overlaid(read_settings(config_file), given)
    if own.env is None:
        if "env" not in given:
            raise InputError("Name a problem, as in --env windy.")
        options = given.get("env_kwargs", {})
        given["env"], given["env_kwargs"] = pinned(given["env"], options, given.get("seed", 0))
    elif isinstance(own.env, VectorEnv):
        given.setdefault("seeds", own.env.num_envs)
    problem = open_problem(
        given["env"] if own.env is None else own.env,
        given.get("env_kwargs", {}),
        given.get("action_mask", False),
    )
    if own.env is None:
        own = own._replace(env=given["env"])
    else:
        given["env"] = f"<{problem.name}>"
    config = complete(given, problem)
    if not config.algorithm.assisted:
        for name in settings.keys() & given.keys() & {*SCHEDULES, "k", "mb_update"}:
            _log.warning("%s has no MBUpdate, so %s does nothing.", config.algo, name)
    return Trainer(problem, config, own)


def resume(checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Trainer:
    saved = checkpoint.config
    if saved.algorithm.assisted and saved.mb_update not in BUILT_IN_UPDATES:
        _require_given("mb_update", saved, settings)
    trainer = reopen(checkpoint, settings)
    for name, done in zip(LENGTHS, reversed(trainer.clocks), strict=True):
        if settings.get(name) is not None and getattr(trainer.config, name) < done.min():
            raise InputError(f"The run already has {done.min():,} {name}; {name} counts them all.")
    return trainer


def reopen(checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Trainer:
    """A saved trainer. A run that was made on a GPU opens on a machine with none."""
    own, given = split_objects(settings)
    saved = checkpoint.config.model_dump(exclude_none=True)
    if "encoder" in saved:
        _require_given("encoder", checkpoint.config, settings)
        saved["encoder"] = given["encoder"]  # Any name will do for the same module.
    if given.get("env", "").endswith(f":{saved['env']}"):  # The module that registers it.
        own = own._replace(env=given.pop("env"))
    for name in given.keys() - _FREE_ON_RESUME:
        if given[name] != saved.get(name):
            raise InputError(
                f"The run has {name}={saved.get(name)!r}, which cannot change. "
                f"These can: {', '.join(sorted(_FREE_ON_RESUME))}."
            )
    if saved["device"] == "cuda" and not torch.cuda.is_available():
        saved["device"] = "cpu"
    if own.env is None:
        own = own._replace(env=given.get("env"))
    return checkpoint.trainer(Config(**overlaid(saved, given)), own)


def _require_given(setting: str, saved: Config, settings: Mapping[str, Any]) -> None:
    if settings.get(setting) is None:
        name = getattr(saved, setting)
        flag = f"--{setting.replace('_', '-')} {name}"
        raise InputError(
            f"This run has its own {setting}, and a checkpoint is not allowed to import code. "
            f"If you trust it, pass {f'{setting}=...' if name.startswith('<') else flag}."
        )
