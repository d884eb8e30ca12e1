"""Putting a learner together for a problem, on a device where it fits."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch

from madqn.core.config import WIDEST_MODEL, Config
from madqn.core.learner import NEVER, Learner, observation_dtype, observation_shape
from madqn.core.memory import require_memory
from madqn.core.pricing import RULES, Pricing
from madqn.core.problem import Problem
from madqn.core.trees import as_tensors
from madqn.deep.encoder import Encoder
from madqn.deep.learner import NetworkLearner
from madqn.planning.dual import price_grid
from madqn.tabular.learner import TableLearner
from madqn.training.counted_assist import CountedAssist
from madqn.training.devices import choose_device
from madqn.training.own import Own, encoder_module
from madqn.training.vector_assist import VectorAssist


def make_learner(problem: Problem, config: Config, own: Own) -> Learner:
    module = None if config.encoder is None else encoder_module(config.encoder, own.encoder)
    weights = _weights(problem, config, module)
    device, prices = choose_device(problem, config, weights), _prices(problem, config)
    config = config.model_copy(update={"device": "cpu" if device.type == "cpu" else "cuda"})
    available = None if device.type == "cpu" else torch.cuda.mem_get_info(device)[1]
    require_memory(_bytes(problem, config, len(prices), weights), "This run", available)
    parts = (problem, config, _pricing(problem, config, prices, device), device)
    if config.algorithm.learner == "table":
        return TableLearner(*parts)
    encoder = None if module is None else Encoder(module, problem.observations, device)
    return NetworkLearner(*parts, encoder)


def make_assist(learner: Learner) -> CountedAssist | VectorAssist | None:
    if not learner.config.algorithm.assisted:
        return None
    if learner.problem.state_count:
        return CountedAssist(learner)
    assert isinstance(learner, NetworkLearner)
    return VectorAssist(learner)


@contextmanager
def tuned_torch() -> Iterator[None]:
    """One thread is fastest for tensors this small, and denormal numbers are very slow."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def _prices(problem: Problem, config: Config) -> np.ndarray:
    """The first price of each context."""
    if problem.arms.coupling == "none":
        return np.zeros(1)
    if problem.arms.is_bandit:
        return np.zeros(problem.arms.sizes.max())
    assert problem.outcomes is not None
    # The range of rewards is part of the problem's statement, as its costs and budget are.
    span = float(np.ptp(problem.outcomes.reward)) or 1.0
    return price_grid(problem.arms, config.discount, span, config.price_levels)


def _pricing(problem: Problem, config: Config, prices: np.ndarray, device: torch.device) -> Pricing:
    arms, rule = problem.arms, RULES[problem.arms.coupling]
    cost = np.tile([-1.0, 0.0], (len(arms.sizes), 1)) if arms.is_bandit else arms.cost
    references = arms.first_states[:-1] + np.minimum(
        np.arange(len(prices))[:, None], arms.sizes - 1
    )
    counts = arms.sizes if arms.is_bandit else np.full(len(arms.sizes), len(prices))
    prices = np.tile(prices[:, None], (config.seeds, 1, len(arms.sizes)))
    parts = as_tensors((prices, cost, arms.state_types, references, counts), device)
    return Pricing(rule, arms, *parts)


def _weights(problem: Problem, config: Config, encoder: torch.nn.Module | None) -> int:
    sizes = [*config.hidden, problem.action_count]
    if encoder is None:
        return sum(map(math.prod, pairwise([*observation_shape(problem, config), *sizes])))
    return sum(map(math.prod, pairwise(sizes))) + sum(map(torch.numel, encoder.parameters()))


def _bytes(problem: Problem, config: Config, contexts: int, weights: int) -> float:
    states = problem.state_count or 0
    pairs = states * problem.action_count
    observation = observation_dtype(problem, config).itemsize * math.prod(
        observation_shape(problem, config)
    )
    size = config.buffer_size * (17 + 2 * observation) + pairs * (17 + 16 * contexts)
    if config.algorithm.learner == "network":
        size += 20 * (weights + states * config.hidden[0])
        size += 8 * config.batch_size * (config.batch_size + 2 * sum(config.hidden))
    if config.algorithm.assisted and not states:
        prototypes = min(config.prototypes, 2 * config.buffer_size, 2 * (config.steps or NEVER))
        size += prototypes * problem.action_count * (500 + 4 * min(observation, 4 * WIDEST_MODEL))
    return config.seeds * size
