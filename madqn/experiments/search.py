"""Running a sweep: every trial, and then the winner again on fresh seeds."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import joblib
import psutil

from madqn.core.errors import InputError
from madqn.core.memory import memory_limit
from madqn.experiments.cluster import ClusterExecutor
from madqn.experiments.jobs import InlineExecutor
from madqn.experiments.pool import Executor, LocalExecutor, Reply
from madqn.experiments.results import Results
from madqn.experiments.statistics import interquartile_mean
from madqn.experiments.trials import Sweep, Trial, describe
from madqn.training.settings import Config

_BYTES_A_WORKER = 500e6

_log = logging.getLogger("madqn")


class Ranking(NamedTuple):
    ranking: list[tuple[Trial, Reply]]
    """Best first, and failures last."""
    fresh_config: Config
    fresh: Reply
    """Of the winner, on seeds that played no part in choosing it."""


def make_executor(workers: int | None, scheduler: Any) -> Executor:
    if scheduler is not None:
        if workers is not None:
            raise InputError("Give only one of workers and scheduler: a cluster has its own.")
        return ClusterExecutor(scheduler)
    if workers is None:
        fitting = int(min(psutil.virtual_memory().available, memory_limit()) // _BYTES_A_WORKER)
        workers = max(min(joblib.cpu_count(), fitting), 1)
    if workers < 0:
        raise InputError(f"workers must be 0 or more, not {workers}.")
    return LocalExecutor(workers) if workers else InlineExecutor()


def unfinished(sweep: Sweep, results: Results) -> dict[str, Trial]:
    """By name. Trials that failed are among them, as the cause may have been put right."""
    return {_name(trial): trial for trial in sweep.trials if not results.succeeded(_name(trial))}


def search(sweep: Sweep, results: Results, executor: Executor, tick: Callable[[], Any]) -> Ranking:
    """`tick` is called after each trial."""
    to_do = unfinished(sweep, results)
    for name, reply in executor.run(sweep.job(name, trial.config) for name, trial in to_do.items()):
        results.record(name, reply)
        if "error" in reply:
            _log.warning(
                "Trial %s (%s) failed. %s", name, describe(to_do[name].point), reply["error"]
            )
        tick()

    ranking = [(trial, results.replies[_name(trial)]) for trial in sweep.trials]
    ranking.sort(key=lambda entry: _standing(sweep, entry[1]), reverse=True)
    winner, reply = ranking[0]
    if "error" in reply:
        raise InputError(f"Every trial failed. The first: {reply['error']}")
    name, config = f"{_name(winner)}-fresh", sweep.on_fresh_seeds(winner)
    if not results.succeeded(name):
        for _, reply in executor.run([sweep.job(name, config, keep=results.folder is not None)]):
            results.record(name, reply)
    return Ranking(ranking, config, results.replies[name])


def _name(trial: Trial) -> str:
    return str(trial.number)


def _standing(sweep: Sweep, reply: Reply) -> list[float]:
    """Higher is better, and a failure is below everything."""
    if "error" in reply:
        return []
    order = ("final", "mean") if sweep.options.objective == "final" else ("mean", "final")
    return [float(sweep.metric.merit(interquartile_mean(reply[key]))) for key in order]
