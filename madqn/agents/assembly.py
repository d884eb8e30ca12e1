"""Putting an agent together for a problem, on a device where it fits."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch

from madqn.agents.agent import BatchAgent
from madqn.agents.deep.building import user_modules
from madqn.agents.deep.learner import NetworkLearner
from madqn.agents.devices import choose_device
from madqn.agents.learner import observation_dtype
from madqn.agents.plugins import Plugins
from madqn.agents.settings import AgentSettings
from madqn.agents.tabular.learner import ArmsTableLearner, TableLearner
from madqn.arms.couplings import first_prices, initial_pricing
from madqn.core.denormals import flushing_denormals
from madqn.core.memory import require_memory
from madqn.core.problem import Problem
from madqn.models.vectors.model import WIDEST_MODEL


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
        return BatchAgent(NetworkLearner(problem, settings, pricing, modules), plugins)
    table = TableLearner if problem.episodic else ArmsTableLearner
    return BatchAgent(table(problem, settings, pricing), plugins)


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
    if settings.algorithm.assisted and not states:
        prototypes = min(settings.assist.prototypes, 2 * replay.buffer_size, 2 * steps)
        size += prototypes * problem.action_count * (500 + 4 * min(observation, 4 * WIDEST_MODEL))
    return settings.seeds * size
