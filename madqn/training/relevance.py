"""Which settings a run reads, so that it can say when one that was given does nothing."""

from collections.abc import Iterable, Iterator

from madqn.agents import settings
from madqn.agents.deep.imagining import history_length, imagined_states, model_kind
from madqn.agents.plugins import is_own
from madqn.core.problem import Problem
from madqn.core.validation import Settings
from madqn.training.settings import Config

_EPSILONS = ("epsilon_start", "epsilon_end", "epsilon_steps")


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
    agent, own_network = config.agent, is_own("network", config.network)
    assist = _names(settings.ScheduleSettings, settings.AssistSettings, settings.FitSettings)
    yield not assisted, assist, f"{algo} has no MBUpdate"
    networks = _names(settings.NetworkSettings, settings.TDSettings, settings.FitSettings)
    networks += ["batch_size", "n_step", "prioritised", "compile"]
    yield learner == "table", networks, f"{algo} has no network"
    yield own_network, ["hidden", "layer_norm", "dueling", "fit_newton"], "the network is your own"
    yield config.network != "cnn", ["convolutions"], "the network is not a cnn"
    yield learner == "table" and config.device == "cuda", ["device"], "tables run on the CPU"
    yield learner == "network", settings.TableSettings.model_fields, f"{algo} has no table"
    yield algo != "dyna", ["dyna_updates"], "it is for dyna"
    yield algo != "dyna" and learner == "table", ["buffer_size"], f"{algo} replays nothing"
    yield config.rate != "polynomial", ["power"], f"the rate is {config.rate}"
    yield config.rate not in ("horizon", "staircase"), ["horizon"], f"the rate is {config.rate}"
    yield config.rate == "constant", ["clock"], "the rate is constant"
    yield coupling != "budget", ["price_levels", "add_back"], f"{algo} has no budget"
    yield not problem.arms.is_bandit, ["beta", "price_every"], f"{algo} learns no indices"
    yield agent.anchored, ["beta", "price_every"], "anchor holds the indices"
    yield not config.default_schedule, ["assist_gap", "assist_growth"], "there is a schedule"
    yield not problem.actions.levels, ["action_levels"], "the actions are discrete"
    yield counted, ["prototypes", "trust"], "observations are not vectors"
    kind = model_kind(problem, config.model, config.encoder, config.network)
    yield kind != "dynamics", ["prototypes", "trust"], "there is no model of dynamics"
    unimagined = config.imagined > 0 and not imagined_states(problem, agent)
    yield unimagined, ["imagined"], "its states cannot be imagined"
    forgetful = config.model not in ("auto", "counts") and not history_length(problem, agent)
    yield forgetful and config.memory > 0, ["memory"], f"the model is {config.model}"
    yield bool(problem.outcomes) or not problem.episodic, ["memory"], "the state is not hidden"
    yield not (counted or own_network), ["fit_newton", "rescale"], "observations are vectors"
    reads_parts = counted and not (config.embedding or own_network)
    yield reads_parts, ["fit_newton", "rescale"], "the network reads the parts of a state"
    yield not counted, ["embedding"], "observations are vectors"
    yield coupling != "none", ["fit_newton"], "networks for arms are fitted by Adam"
    yield update not in ("sweeps", "prioritised"), ["k"], f"mb_update is {update}"
    yield update not in settings.SOLVERS, ["tolerance"], f"mb_update is {update}"
    unguided = config.exploration == "model" and not agent.guided
    cause = "epsilon is set" if config.epsilon is not None else f"{algo} has no model to explore by"
    yield unguided, ["exploration"], cause
    yield config.epsilon is not None, _EPSILONS, "epsilon is constant"
    yield agent.guided and counted, _EPSILONS, "the model guides exploration"
    yield is_own("exploration", config.exploration), ["epsilon", *_EPSILONS], "the rule is your own"
    yield problem.simulated, ["eval_episodes"], "the figures come from the true model"
    lengths = ["steps"] * bool(config.steps) + [
        "episodes",
        "time_limit",
        "eval_episodes",
        "stop_at",
    ]
    yield problem.external, lengths, "there is no environment"
    yield (
        config.stop_at is None and not config.keep_best,
        ["monitor"],
        "it is for stop_at and keep_best",
    )


def _names(*groups: type[Settings]) -> list[str]:
    return [name for group in groups for name in group.model_fields]
