"""From what the user asks for to a trainer, new or resumed."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from madqn.agents.devices import gpu_fault
from madqn.agents.plugins import UPDATE_NAMES, Plugins, is_own
from madqn.agents.settings import BUILT_IN, SCHEDULES
from madqn.core.errors import InputError
from madqn.core.experience import Transition
from madqn.core.fields import LeftOut
from madqn.core.problem import Problem
from madqn.problems.adapter import pinned
from madqn.problems.catalog import mask_function, open_problem
from madqn.training import own_loop
from madqn.training.checkpoint import FILE_NAME, Checkpoint
from madqn.training.defaults import complete
from madqn.training.folder import BEST
from madqn.training.journal import Journal
from madqn.training.presets import read_settings
from madqn.training.relevance import unread_settings
from madqn.training.settings import LENGTHS, Config, checked, overlaid
from madqn.training.trainer import Trainer

_FREE_ON_RESUME = {
    *(*LENGTHS, "eval_every", "eval_episodes", "checkpoint_every", "device", "compile"),
    *("stop_at", "keep_best", "monitor"),
}
"""The settings that do not change what is learned."""
_NEEDED_TO_OPEN = ("network", "encoder")

_log = logging.getLogger("madqn")


def split_objects(settings: Mapping[str, Any]) -> tuple[Plugins, dict[str, Any]]:
    """The objects, and the checked settings."""
    named = {
        name: str(value) if isinstance(value, Path) else value for name, value in settings.items()
    }
    if (name := UPDATE_NAMES.get(type(named.get("mb_update")))) is not None:
        named |= {"mb_update": name} | vars(named["mb_update"])
    objects = {
        name: named.pop(name, None)
        for name in Plugins._fields
        if not isinstance(named.get(name), str)
        and (name != "action_mask" or callable(named.get(name)))
    }
    for name, given in objects.items():
        if given is not None and name != "env":
            if name != "data" and not (callable(given) or name == "model"):
                raise InputError(
                    f"{name} must be a name or your own code, not {type(given).__name__}."
                )
            named[name] = f"<{getattr(given, '__name__', type(given).__name__).strip('<>')}>"
    given = checked(named)
    return _with_mask(Plugins(**objects), given), given


def _with_mask(plugins: Plugins, given: Mapping[str, Any]) -> Plugins:
    if plugins.action_mask is None and isinstance(name := given.get("action_mask"), str):
        return plugins._replace(action_mask=mask_function(name))
    return plugins


def start(settings: Mapping[str, Any], config_file: Path | str | None = None) -> Trainer:
    """The settings in `Plugins` may be objects; all others are as in `Config`."""
    plugins, given = split_objects(settings)
    typed = set(given)
    if config_file is not None:
        given = overlaid(read_settings(config_file), given)
    problem, plugins = None, _with_mask(plugins, given)
    mask, levels = plugins.action_mask or given.get("action_mask"), given.get("action_levels")
    if plugins.env is not None:
        if isinstance(plugins.env, VectorEnv):
            given.setdefault("seeds", plugins.env.num_envs)
        problem = open_problem(plugins.env, given.get("env_kwargs", {}), mask, levels)
        given["env"] = f"<{problem.name}>"
    elif given.get("env", "<data>") != "<data>":
        given["env"], given["env_kwargs"] = pinned(
            given["env"], given.get("env_kwargs", {}), given.get("seed", 0)
        )
        problem = open_problem(given["env"], given["env_kwargs"], mask, levels)
        plugins = plugins._replace(env=given["env"])
    elif "data" in given and given.setdefault("steps", 0) == 0:
        given["env"] = "<data>"
    else:
        raise InputError("Name a problem, as in --env windy. With none, data alone needs steps=0.")
    data, problem = stored_data(given, plugins, problem)
    config = complete(given, problem, data.reward.size if data else 0)
    _explain(config, problem, given, typed)
    return Trainer(problem, config, plugins._replace(data=None), data)


def stored_data(
    given: Mapping[str, Any], plugins: Plugins, problem: Problem | None
) -> tuple[Transition | None, Problem]:
    if "data" not in given:
        assert problem is not None
        return None, problem
    from madqn.training.data import read_data  # pandas is slow to import

    source = given["data"] if plugins.data is None else plugins.data
    if plugins.data is None and source.startswith("<"):
        raise InputError(f"data was the object {source}. From Python, pass data= again.")
    trainer = getattr(source, "trainer", None)  # A run, or an agent.
    source = Checkpoint.of(trainer) if isinstance(trainer, Trainer) else source
    return read_data(source, problem, plugins.action_mask, given.get("action_levels"))


def resume(saved: Checkpoint | Trainer, settings: Mapping[str, Any]) -> Trainer:
    """A trainer in memory stays as it is, but hands its environments over."""
    if isinstance(saved, Trainer):
        trainer = revive(Checkpoint.of(saved), saved, settings)
        if trainer.problem.make_env is saved.problem.make_env:
            trainer.driver.take_over(saved.driver)
    else:
        trainer = reopen(saved, settings, needed=BUILT_IN)
    is_longer = any(settings.get(name) is not None for name in LENGTHS)
    if is_longer and settings.get("stop_at") is None and trainer.has_arrived:
        _log.warning("Every seed has reached stop_at, so the run goes on without it.")
        trainer.config = trainer.config.model_copy(update={"stop_at": None})
    if trainer.problem.external:
        raise InputError("This run has no environment. Give env, or go on with madqn.Agent.load.")
    if trainer.config.steps is None and trainer.config.episodes is None:
        raise InputError("This run has no length of its own. Give steps or episodes, in all.")
    for name, done in zip(LENGTHS, reversed(trainer.clocks), strict=True):
        if settings.get(name) is not None and getattr(trainer.config, name) < done.min():
            raise InputError(f"The run already has {done.min():,} {name}; {name} counts them all.")
    return trainer


def reopen(
    saved: Checkpoint, settings: Mapping[str, Any], needed: Iterable[str] = _NEEDED_TO_OPEN
) -> Trainer:
    """A saved trainer, with any steps that an agent observed after the checkpoint."""
    plugins, given = split_objects(settings)
    _require_given(saved.config, given, needed)
    if given.get("env", "").endswith(f":{saved.config.env}"):  # The module that registers it.
        plugins = plugins._replace(env=given.pop("env"))
    elif plugins.env is None:
        stored = saved.header["problem"].get("external")
        plugins = plugins._replace(env=given.pop("env", None) if stored else given.get("env"))
    config = _continued(saved.config, given)
    problem = saved.problem(config, plugins.env, plugins.action_mask)
    config = _attached(config, saved, problem, plugins.env)
    assert saved.path is not None
    journal = Journal(saved.path.parent, problem.as_spaces_only(bool(config.action_mask)))
    later = (
        list(journal.steps(int(saved.tensors["clock.step"][0])))
        if saved.header["journalled"]
        else []
    )
    if later:
        _require_given(saved.config, given, BUILT_IN)
    trainer = saved.trainer(problem, config, plugins)
    if later:
        trainer = _caught_up(saved, trainer, later)
    if (best := saved.path.parent / BEST / FILE_NAME).is_file() and saved.config.keep_best:
        trainer.best = Checkpoint.read(best).detached()
    return trainer


def revive(saved: Checkpoint, like: Trainer, settings: Mapping[str, Any]) -> Trainer:
    """From a checkpoint in memory, with the problem and the user's code of the trainer `like`."""
    objects, given = split_objects(settings)
    env = given.pop("env", None) if like.problem.external and objects.env is None else objects.env
    config, problem = _continued(saved.config, given), like.problem
    plugins = like.plugins._replace(
        **{name: own for name, own in objects._asdict().items() if own is not None}
    )
    if env is not None and env is not like.plugins.env:
        problem, plugins = (
            saved.problem(config, env, plugins.action_mask),
            plugins._replace(env=env),
        )
        config = _attached(config, saved, problem, env)
    trainer = saved.trainer(problem, config, plugins)
    trainer.best = like.best
    return trainer


def _attached(config: Config, saved: Checkpoint, problem: Problem, env: Any) -> Config:
    """A run that had no environment takes on the name and the time limit of one that is given."""
    if problem.external or not saved.header["problem"].get("external"):
        return config
    saved.header["own_time_limit"], usual = (
        problem.time_limit,
        complete({"algo": config.algo}, problem),
    )
    name = env if isinstance(env, str) else f"<{problem.name}>"
    episodes = usual.eval_episodes if config.eval_episodes is None else config.eval_episodes
    return config.model_copy(
        update={"env": name, "time_limit": usual.time_limit, "eval_episodes": episodes}
    )


def _caught_up(saved: Checkpoint, trainer: Trainer, steps: list[own_loop.Step]) -> Trainer:
    """The steps are observed as they were: with no length to stop at, and no environment."""
    problem = trainer.problem.as_spaces_only(trainer.problem.masked)
    agent = saved.trainer(
        problem, trainer.config.model_copy(update=dict.fromkeys(LENGTHS)), trainer.plugins
    )
    for step in steps:
        own_loop.observe(agent, step)
    return Checkpoint.of(agent).trainer(trainer.problem, trainer.config, trainer.plugins)


def _continued(config: Config, given: Mapping[str, Any]) -> Config:
    """A run that was made on a GPU goes on where there is none."""
    saved = config.model_dump(exclude_none=True)
    for name in given.keys() & BUILT_IN.keys():
        if is_own(name, saved.get(name)):  # Any name will do for the same code.
            saved |= {other: given[other] for other in given.keys() & {name, "k", "tolerance"}}
    if isinstance(saved["action_mask"], str) and isinstance(given.get("action_mask"), str):
        saved["action_mask"] = given["action_mask"]
    for name in given.keys() - _FREE_ON_RESUME:
        if given[name] != saved.get(name):
            raise InputError(
                f"The run has {name}={saved.get(name)!r}, which cannot change. "
                f"These can: {', '.join(sorted(_FREE_ON_RESUME))}."
            )
    if saved["device"] == "cuda" and "device" not in given and gpu_fault():
        saved["device"] = "cpu"
    return Config(**overlaid(saved, given))


def _explain(config: Config, problem: Problem, given: Mapping[str, Any], typed: set[str]) -> None:
    """Say which fields and settings do nothing, and what the shorthands imply."""

    def without(*names: str) -> Config:
        rest = {name: value for name, value in given.items() if name not in names}
        return complete(rest | {"steps": 1}, problem)

    for name, field in problem.observations.stand_ins.items():
        if isinstance(field, LeftOut):
            _log.info("The observation's field %s cannot be encoded, and is left out.", name)
    for name, reason in unread_settings(config, problem).items():
        # A saved config.toml has every setting, so there only a changed one is worth a word.
        if name in typed or (name in given and given[name] != getattr(without(name), name)):
            _log.warning("%s has no effect: %s.", name, reason)
    if config.algorithm.assisted and (shorthands := sorted(typed & {"k", *SCHEDULES})):
        plain, own = without(*shorthands).model_dump(), without().model_dump()
        implied = own.keys() - given.keys() - unread_settings(config, problem).keys()
        if changed := [
            f"{name}={own[name]}" for name in sorted(implied) if own[name] != plain[name]
        ]:
            _log.info("%s implies %s.", " with ".join(shorthands), ", ".join(changed))


def _require_given(saved: Config, given: Mapping[str, Any], settings: Iterable[str]) -> None:
    learner, _, assisted = saved.algorithm
    used = {"mb_update": assisted, "model": assisted, "exploration": True}
    for setting in settings:
        name = getattr(saved, setting)
        if (
            is_own(setting, name)
            and setting not in given
            and used.get(setting, learner == "network")
        ):
            flag = f"--{setting.replace('_', '-')} {name}"
            raise InputError(
                f"This run has its own {setting}, and a checkpoint is not allowed to import code. "
                f"If you trust it, pass {f'{setting}=...' if name.startswith('<') else flag}."
            )
