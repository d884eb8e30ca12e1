"""Putting an agent together for a problem, on a device where it fits."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import numpy as np
import torch

from madqn.agents.agent import BatchAgent
from madqn.agents.assist import Assist
from madqn.agents.deep.building import user_modules
from madqn.agents.deep.imagining import imagined_states, kind_of
from madqn.agents.deep.learner import NetworkLearner
from madqn.agents.deep.vector_learner import VectorLearner
from madqn.agents.devices import choose_device
from madqn.agents.learner import Learner, observation_dtype
from madqn.agents.plugins import Plugins, is_own
from madqn.agents.pretraining import pretrain
from madqn.agents.repeats import Repeats
from madqn.agents.settings import SCHEDULES, AgentSettings
from madqn.agents.tabular.learner import ArmsTableLearner, TableLearner
from madqn.arms.couplings import first_prices, initial_pricing
from madqn.core.arms import Arms
from madqn.core.denormals import flushing_denormals
from madqn.core.experience import Transition
from madqn.core.memory import require_memory
from madqn.core.problem import Problem
from madqn.core.spaces import Codec
from madqn.models.vectors.model import WIDEST_MODEL

_TABLE: dict[str, dict[str, object]] = {
    "schedule": dict.fromkeys(SCHEDULES)
    | {"assist_from": 0, "assist_gap": 20, "assist_growth": 0.02},
    "assist": {"model": "counts", "memory": 0, "anchor": True},
    "table": {"rate": "constant", "alpha": 0.0},
}
"""The table of repeating observations is planned often, and makes no TD updates: those would let
the stale values of actions that do nothing rise to the top."""


def make_agent(
    problem: Problem, settings: AgentSettings, plugins: Plugins, likely_steps: int
) -> BatchAgent:
    is_network = settings.algorithm.learner == "network"
    modules = user_modules(problem, settings, plugins) if is_network else []
    weights = _weights(problem, settings, modules)
    device = choose_device(problem, settings, weights, likely_steps)
    prices = first_prices(problem, settings.gamma, settings.prices.price_levels)
    available = None if device.type == "cpu" else torch.cuda.mem_get_info(device)[1]
    require_memory(
        _bytes(problem, settings, len(prices), weights, likely_steps), "This run", available
    )
    pricing = initial_pricing(problem.arms, prices, settings.seeds, device)
    if is_network:
        network = NetworkLearner if problem.state_count else VectorLearner
        return _assisted(network(problem, settings, pricing, modules), plugins)
    table = TableLearner if problem.episodic else ArmsTableLearner
    return _assisted(table(problem, settings, pricing), plugins)


@contextmanager
def tuned_torch() -> Iterator[None]:
    """One thread is fastest for tensors this small, and denormal numbers are very slow."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with flushing_denormals(True):
            yield
    finally:
        torch.set_num_threads(threads)


def _assisted(learner: Learner, plugins: Plugins) -> BatchAgent:
    problem, settings, model = learner.problem, learner.settings, learner.settings.assist.model
    assist = repeats = None
    if settings.algorithm.assisted:
        kind, steps = kind_of(problem, settings), learner.experience.actor.step
        if kind != "dynamics":  # No plan is about to replace what TD updates learn.
            learner.rely(steps == 0, steps * 0.0)
        if problem.state_count or kind != "counts":
            assist = Assist(learner, plugins)
        # Where the true model is known, a numbered state hides nothing.
        may_hide = settings.assist.memory and problem.episodic and not problem.outcomes
        if model in ("auto", "counts") and (may_hide or not problem.state_count):
            repeats = Repeats(learner, lambda seed: partial(_table, settings, plugins, seed))
    return BatchAgent(learner, plugins, assist, repeats)


def _table(
    outer: AgentSettings,
    plugins: Plugins,
    seed: int,
    legal: np.ndarray,
    buffer_size: int,
    data: Transition | None,
    offline: bool,
) -> BatchAgent:
    """`maql`, for one seed's observations once they are numbered."""
    explores = not is_own("exploration", outer.exploring.exploration)
    changes = _TABLE | {
        "replay": {"buffer_size": buffer_size},
        "exploring": {} if explores else {"exploration": "epsilon"},
    }
    groups = {name: getattr(outer, name).model_copy(update=own) for name, own in changes.items()}
    basics = {"algo": "maql", "seed": outer.seed + seed, "seeds": 1, "device": "cpu"}
    states, actions = map(Codec.numbered, legal.shape)
    problem = Problem("repeats", states, actions, Arms.single(*legal.shape))
    agent = make_agent(problem, outer.model_copy(update=basics | groups), plugins, 0)
    agent.learner.experience.visitation.legal[0] = torch.from_numpy(legal)
    if data:
        pretrain(agent, data, offline)
    return agent


def _weights(problem: Problem, settings: AgentSettings, modules: list[torch.nn.Module]) -> int:
    sizes = [*settings.architecture.hidden, problem.action_count]
    if not modules:
        return sum(map(math.prod, pairwise([*problem.observation_shape, *sizes])))
    return sum(map(math.prod, pairwise(sizes))) + sum(map(torch.numel, modules[0].parameters()))


def _bytes(
    problem: Problem, settings: AgentSettings, contexts: int, weights: int, steps: int
) -> float:
    states, replay, hidden = problem.state_count or 0, settings.replay, settings.architecture.hidden
    observation = observation_dtype(problem, settings).itemsize * math.prod(
        problem.observation_shape
    )
    size = replay.buffer_size * (18 + 2 * observation) + states * problem.action_count * (
        17 + 16 * contexts
    )
    if settings.algorithm.learner == "network":
        size += 20 * (weights + states * hidden[0] * settings.architecture.embedding)
        size += 8 * replay.batch_size * (replay.batch_size + 2 * sum(hidden))
    size += imagined_states(problem, settings) * 8 * (observation + problem.action_count)
    if settings.algorithm.assisted and kind_of(problem, settings) == "dynamics":
        prototypes = min(settings.assist.prototypes, 2 * replay.buffer_size, 2 * steps)
        size += prototypes * problem.action_count * (500 + 4 * min(observation, 4 * WIDEST_MODEL))
    return settings.seeds * size
