"""From what the user asks for to a trainer, new or resumed."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from madqn.core.config import LENGTHS, SCHEDULES, Config, overlaid
from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.problems.adapter import pinned
from madqn.problems.catalog import open_problem
from madqn.training.checkpoint import Checkpoint
from madqn.training.devices import gpu_fault
from madqn.training.own import split_objects
from madqn.training.presets import complete, read_settings
from madqn.training.relevance import unread_settings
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
    typed = set(given)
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
        given.get("action_mask"),
    )
    if own.env is None:
        own = own._replace(env=given["env"])
    else:
        given["env"] = f"<{problem.name}>"
    config = complete(given, problem)
    for name, reason in unread_settings(config, problem).items():
        # A saved config.toml has every setting, so there only a changed one is worth a word.
        if name in typed or (name in given and _is_changed(name, given, problem)):
            _log.warning("%s has no effect: %s.", name, reason)
    if "k" in typed and "mb_update" not in given and config.algorithm.assisted:
        _log.info("k implies mb_update=sweeps, with the paper's ordinary TD updates.")
    if typed & {*SCHEDULES} and config.algorithm.assisted:
        _log.info(
            "A schedule implies the paper's ordinary TD updates; exploration=%s, anchor=%s.",
            config.exploration,
            config.anchor,
        )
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
    if saved["mb_update"].startswith("<") and "mb_update" in given:
        # Formats 1 and 2 kept an object of ours by the name of its class.
        saved |= {name: given[name] for name in given.keys() & {"mb_update", "k", "tolerance"}}
    if given.get("env", "").endswith(f":{saved['env']}"):  # The module that registers it.
        own = own._replace(env=given.pop("env"))
    for name in given.keys() - _FREE_ON_RESUME:
        if given[name] != saved.get(name):
            raise InputError(
                f"The run has {name}={saved.get(name)!r}, which cannot change. "
                f"These can: {', '.join(sorted(_FREE_ON_RESUME))}."
            )
    if (saved | given)["device"] == "cuda" and "device" not in given and gpu_fault():
        saved["device"] = "cpu"
    if own.env is None:
        own = own._replace(env=given.get("env"))
    return checkpoint.trainer(Config(**overlaid(saved, given)), own)


def _is_changed(name: str, given: Mapping[str, Any], problem: Problem) -> bool:
    others = {other: value for other, value in given.items() if other != name}
    return given[name] != getattr(complete(others, problem), name)


def _require_given(setting: str, saved: Config, settings: Mapping[str, Any]) -> None:
    if settings.get(setting) is None:
        name = getattr(saved, setting)
        flag = f"--{setting.replace('_', '-')} {name}"
        raise InputError(
            f"This run has its own {setting}, and a checkpoint is not allowed to import code. "
            f"If you trust it, pass {f'{setting}=...' if name.startswith('<') else flag}."
        )
