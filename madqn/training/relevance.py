"""Which settings a run reads, so that it can say when one that was given does nothing."""

from collections.abc import Iterable, Iterator

from madqn.core import config as settings
from madqn.core.config import SOLVERS, Config
from madqn.core.problem import Problem

_EPSILONS = ("epsilon_start", "epsilon_end", "epsilon_steps")
_FITTING = ("fit_newton", "fit_epochs", "fit_lr", "rescale")


def unread_settings(config: Config, problem: Problem) -> dict[str, str]:
    """For each, the reason."""
    return {
        name: reason
        for applies, names, reason in reversed(list(_rules(config, problem)))
        if applies
        for name in names
    }


def _rules(config: Config, problem: Problem) -> Iterator[tuple[bool, Iterable[str], str]]:
    algo, (learner, coupling, assisted) = config.algo, config.algorithm
    counted, update = bool(problem.state_count), config.mb_update
    yield not assisted, settings.AssistSettings.model_fields, f"{algo} has no MBUpdate"
    networks = [*settings.NetworkSettings.model_fields.keys() - {"buffer_size"}, *_FITTING]
    yield learner == "table", [*networks, "compile"], f"{algo} has no network"
    yield learner == "table" and config.device == "cuda", ["device"], "tables run on the CPU"
    yield learner == "network", settings.TableSettings.model_fields, f"{algo} has no table"
    yield algo != "dyna", ["dyna_updates"], "it is for dyna"
    yield algo != "dyna" and learner == "table", ["buffer_size"], f"{algo} replays nothing"
    yield config.rate != "polynomial", ["power"], f"the rate is {config.rate}"
    yield config.rate not in ("horizon", "staircase"), ["horizon"], f"the rate is {config.rate}"
    yield config.rate == "constant", ["clock"], "the rate is constant"
    yield coupling != "budget", ["price_levels", "add_back"], f"{algo} has no budget"
    yield not problem.arms.is_bandit, ["beta", "price_every"], f"{algo} learns no indices"
    yield config.anchored, ["beta", "price_every"], "anchor holds the indices"
    yield not config.default_schedule, ["assist_gap", "assist_growth"], "there is a schedule"
    yield counted, ["prototypes", "trust"], "observations are not vectors"
    yield not counted, ["fit_newton", "rescale"], "observations are vectors"
    yield coupling != "none", ["fit_newton"], "networks for arms are fitted by Adam"
    yield update not in ("sweeps", "prioritised"), ["k"], f"mb_update is {update}"
    yield update not in SOLVERS, ["tolerance"], f"mb_update is {update}"
    unguided = config.exploration == "model" and not config.guided
    cause = "epsilon is set" if config.epsilon is not None else f"{algo} has no model to explore by"
    yield unguided, ["exploration"], cause
    yield config.epsilon is not None, _EPSILONS, "epsilon is constant"
    yield config.guided and counted, _EPSILONS, "the model guides exploration"
    exact = problem.outcomes is not None and problem.make_env is None
    yield exact, ["eval_episodes"], "the figures come from the true model"
