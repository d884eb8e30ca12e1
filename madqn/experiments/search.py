"""Running a sweep: every trial, and then the winner again on fresh seeds."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import joblib
import psutil

from madqn.core.config import Config
from madqn.core.errors import InputError
from madqn.core.memory import memory_limit
from madqn.experiments.cluster import ClusterRunner
from madqn.experiments.crew import LocalRunner, Reply, Runner
from madqn.experiments.jobs import InlineRunner
from madqn.experiments.journal import Journal
from madqn.experiments.plan import Plan, Trial, describe
from madqn.experiments.statistics import interquartile_mean

_BYTES_A_WORKER = 500e6

_log = logging.getLogger("madqn")


class Outcome(NamedTuple):
    ranking: list[tuple[Trial, Reply]]
    """Best first, and failures last."""
    fresh_config: Config
    fresh: Reply
    """Of the winner, on seeds that played no part in choosing it."""


def make_runner(workers: int | None, scheduler: Any) -> Runner:
    if scheduler is not None:
        if workers is not None:
            raise InputError("Give only one of workers and scheduler: a cluster has its own.")
        return ClusterRunner(scheduler)
    if workers is None:
        fitting = int(min(psutil.virtual_memory().available, memory_limit()) // _BYTES_A_WORKER)
        workers = max(min(joblib.cpu_count(), fitting), 1)
    if workers < 0:
        raise InputError(f"workers must be 0 or more, not {workers}.")
    return LocalRunner(workers) if workers else InlineRunner()


def unfinished(plan: Plan, journal: Journal) -> dict[str, Trial]:
    """By name. Trials that failed are among them, as the cause may have been put right."""
    return {_name(trial): trial for trial in plan.trials if not journal.succeeded(_name(trial))}


def search(plan: Plan, journal: Journal, runner: Runner, tick: Callable[[], Any]) -> Outcome:
    """`tick` is called after each trial."""
    to_do = unfinished(plan, journal)
    for name, reply in runner.run(plan.job(name, trial.config) for name, trial in to_do.items()):
        journal.record(name, reply)
        if "error" in reply:
            _log.warning(
                "Trial %s (%s) failed. %s", name, describe(to_do[name].point), reply["error"]
            )
        tick()

    ranking = [(trial, journal.replies[_name(trial)]) for trial in plan.trials]
    ranking.sort(key=lambda entry: _standing(plan, entry[1]), reverse=True)
    winner, reply = ranking[0]
    if "error" in reply:
        raise InputError(f"Every trial failed. The first: {reply['error']}")
    name, config = f"{_name(winner)}-fresh", plan.on_fresh_seeds(winner)
    if not journal.succeeded(name):
        for _, reply in runner.run([plan.job(name, config, keep=journal.folder is not None)]):
            journal.record(name, reply)
    return Outcome(ranking, config, journal.replies[name])


def _name(trial: Trial) -> str:
    return str(trial.number)


def _standing(plan: Plan, reply: Reply) -> list[float]:
    """Higher is better, and a failure is below everything."""
    if "error" in reply:
        return []
    order = ("final", "mean") if plan.options.objective == "final" else ("mean", "final")
    return [float(plan.metric.merit(interquartile_mean(reply[key]))) for key in order]
