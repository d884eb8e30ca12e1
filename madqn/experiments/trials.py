"""From a sweep's spec to its trials, each checked before any is run."""

import hashlib
import logging
import pickle
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import gymnasium

from madqn.agents.assembly import tuned_torch
from madqn.agents.plugins import Plugins, imported, is_own
from madqn.agents.settings import BUILT_IN
from madqn.core.errors import InputError
from madqn.core.experience import Transition
from madqn.core.mdp import MDP
from madqn.core.problem import Problem
from madqn.experiments.code_digest import code_digest
from madqn.experiments.identity import Identity, content, identify
from madqn.experiments.jobs import File, Task
from madqn.experiments.metrics import Metric, choose_metric
from madqn.experiments.pool import Job
from madqn.experiments.spec import Spec, split_point
from madqn.problems import storage
from madqn.problems.adapter import pinned
from madqn.problems.catalog import is_file, open_problem
from madqn.problems.published import layers
from madqn.training.defaults import complete
from madqn.training.launch import split_objects, stored_data
from madqn.training.presets import as_json
from madqn.training.settings import USUAL_EPISODES, Config, checked, overlaid
from madqn.training.trainer import Trainer

DEFAULT_SEEDS = 5

_SHARED = {"seeds": DEFAULT_SEEDS, "device": "cpu", "eval_episodes": USUAL_EPISODES}
"""Workers must not all open one GPU, and ranking trials calls for evaluating them."""

_log = logging.getLogger("madqn")


class Trial(NamedTuple):
    number: int
    point: dict[str, Any]
    """The settings that are searched over."""
    config: Config
    problem: Identity


class _Opened(NamedTuple):
    key: str
    names: dict[str, Any]
    """`env` and `env_kwargs`, as a config has them."""
    problem: Problem
    contents: Identity
    data: Transition | None


class Sweep:
    def __init__(self, spec: Spec) -> None:
        self.options = spec.options
        self._own, shared = split_objects(spec.shared)
        self._payload: dict[str, bytes] = {}
        self._code: list[Any] = []
        self._measured: list[set[str]] = []
        self._opened: _Opened | None = None
        distinct: dict[str, Trial] = {}
        for point in spec.points():
            try:
                trial = self._trial(len(distinct) + 1, point, _SHARED | shared)
            except InputError as error:
                raise InputError(f"In the trial with {describe(point)}: {error}") from None
            distinct.setdefault(as_json(trial.config.model_dump()), trial)
        self.trials = list(distinct.values())
        self.metric = self._metric()
        self._code += [
            own
            for own in self._own._replace(data=None)
            if not isinstance(own, MDP | Problem | None)
        ]
        self.code = code_digest(self._code) if self._code else ""
        """Changes with the user's own code, of which there may be none."""

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that changes the results, but not with the file's layout."""
        aims = [self.metric.name, self.options.objective, self.options.fresh_seeds]
        digest = hashlib.sha256(as_json(aims).encode())
        for trial in self.trials:
            digest.update(as_json([trial.config.model_dump(), trial.problem]).encode())
        return digest.hexdigest()

    def job(self, name: str, config: Config, keep: bool = False) -> Job:
        task = Task(config, self.metric.name, keep)
        return Job(name, pickle.dumps(task), self._payload[_payload_key(config)])

    def on_fresh_seeds(self, trial: Trial) -> Config:
        """No trial has seen these seeds, so they played no part in choosing the winner."""
        first = max(each.config.seed_range.stop for each in self.trials)
        return trial.config.model_copy(update={"seed": first, "seeds": self.options.fresh_seeds})

    def _trial(self, number: int, point: dict[str, Any], shared: Mapping[str, Any]) -> Trial:
        searched, options = split_point(point)
        given = overlaid(shared, checked(searched))
        given["env_kwargs"] = given.get("env_kwargs", {}) | options
        opened = self._open(given, shared.get("seed", 0))
        config = complete(
            given | opened.names, opened.problem, opened.data.reward.size if opened.data else 0
        )
        for name in BUILT_IN:
            if getattr(self._own, name) is not None and name in searched:
                raise InputError(f"{name} is both an object and searched over. Keep one.")
            if getattr(self._own, name) is None and is_own(name, given.get(name)):
                self._code.append(imported(name, given[name]))
        if (key := _payload_key(config)) not in self._payload:
            self._payload[key] = self._packed(config.env, opened.data)
            self._measured.append(_measured(opened.problem, config, self._own))
        return Trial(number, point, config, identify(config, opened.contents))

    def _open(self, given: Mapping[str, Any], seed: int) -> _Opened:
        """Only the last problem is kept, because a sweep may be over many large ones."""
        name, options, masked = given.get("env"), given["env_kwargs"], given.get("action_mask")
        if (name is None) == (self._own.env is None):
            raise InputError('Name the problem once, as in env = "windy".')
        levels = given.get("action_levels")
        key = as_json([name, options, masked, levels, given.get("data")])
        if self._opened is None or self._opened.key != key:
            if name is not None:
                # One seed for all, so that a random map is the same for the winner's fresh seeds.
                name, options = pinned(name, options, seed)
            source = self._own.env if name is None else name
            problem = open_problem(source, options, self._own.action_mask or masked, levels)
            names = {"env": name or f"<{problem.name}>", "env_kwargs": options}
            if problem.make_env and not problem.stock:
                self._code += [type(layer) for layer in layers(problem.make_env())]
                if name and (spec := gymnasium.registry.get(name.rpartition(":")[2])):
                    self._code += [spec.kwargs, spec.max_episode_steps, spec.entry_point]
                    self._code.append(sys.modules.get(name.rpartition(":")[0]))
            data, _ = stored_data(given, self._own, problem)
            self._code += data or ()
            contents = content(*storage.pack(problem, name or ""))
            self._opened = _Opened(key, names, problem, contents, data)
        return self._opened

    def _packed(self, name: str, data: Transition | None) -> bytes:
        env = name if self._own.env is None else self._own.env
        if self._own.env is None and is_file(name):
            env = File(Path(name).name, Path(name).read_bytes())
        try:
            return cloudpickle.dumps(self._own._replace(env=env, data=data))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"Your own objects must travel to other processes, but: {error}. "
                "Pass a function that makes the environment, or module:name."
            ) from None

    def _metric(self) -> Metric:
        measured = set.intersection(*self._measured)
        name, first = self.options.metric, self.trials[0].problem
        varied = {
            key for each in self.trials for key in first if each.problem.get(key) != first[key]
        }
        if varied == {"gamma"} and name is None and "return" in measured:
            name = "return"  # The others are measured under each trial's own discount.
        metric = choose_metric(name, measured)
        if varied and (varied, metric.name) != ({"gamma"}, "return"):
            _log.warning("These trials are on different problems, so the easiest may win.")
        return metric


def describe(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {as_json(value)}" for name, value in point.items())


def _payload_key(config: Config) -> str:
    return as_json([config.env, config.data])


def _measured(problem: Problem, config: Config, plugins: Plugins) -> set[str]:
    """The columns that a run will have, from measuring an agent that has learned nothing."""
    with tuned_torch():
        trainer = Trainer(problem, config.model_copy(update={"seeds": 1, "device": "cpu"}), plugins)
        trainer.agent.prepare()
        return trainer.evaluation.measured()
