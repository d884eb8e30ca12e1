"""What tables and networks have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.config import WIDEST_MODEL, Config
from madqn.core.errors import InputError
from madqn.core.experience import Arrival, Atlas, Experience, Replay, Rules, Walk
from madqn.core.pricing import Pricing
from madqn.core.problem import Problem
from madqn.core.simulator import pick
from madqn.core.trees import as_tensors

NEVER = 2**62


class Learner(ABC):
    """Learns Q[seed, context, state, action] from transitions, for all seeds at once."""

    state: Any
    """A tree of all the tensors that change, `experience` and the prices among them."""

    def __init__(
        self, problem: Problem, config: Config, pricing: Pricing, device: torch.device
    ) -> None:
        self.problem, self.config, self.pricing, self.device = problem, config, pricing, device
        with device:
            self.experience = _blank_experience(problem, config)
        self.rules = _rules(problem, config)
        if problem.make_env is None:
            self._start_episodes()

    def expect(self, steps: int) -> None:  # noqa: B027
        """Hear that about this many steps are still to come."""

    @abstractmethod
    def simulate(self) -> None:
        """Act, step and learn until every seed has reached a stop of `experience.walk`."""

    @abstractmethod
    def choose(self) -> None:
        """Put the next actions in `experience.walk`, for an environment that Python steps."""

    @abstractmethod
    def absorb(self) -> None:
        """Learn from `experience.arrival`, then choose again."""

    @abstractmethod
    def q_values(self, observations: Tensor) -> Tensor:
        """[seeds, contexts, observations, actions], at the same observations for every seed."""

    def all_q_values(self) -> np.ndarray:
        """[seeds, contexts, states, actions]"""
        if not self.problem.state_count:
            raise InputError("Observations are vectors here; pass those that you want values for.")
        states = torch.arange(self.problem.state_count, device=self.device)
        return self.q_values(states).numpy(force=True)

    def frozen_values(self) -> Callable[[np.ndarray], np.ndarray]:
        """Q as it is now, from observations [seeds, batch] to [seeds, batch, actions]."""
        q, seeds = self.all_q_values(), np.arange(self.config.seeds)[:, None]
        return lambda observations: q[seeds, 0, observations]

    @abstractmethod
    def fit(self, states: Tensor, targets: Tensor, mask: Tensor) -> None:
        """Move `q_values(states)` to `targets` where `mask`, of the same shape, is set."""

    def _with_known(self, q: Tensor, states: Tensor) -> Tensor:
        """Retiring a rested arm is worth the price, which need not be learned."""
        if self.pricing.rule == "gittins":
            q[..., 0] = self.pricing.prices[:, :, self.pricing.state_types[states]]
        return q

    def _start_episodes(self) -> None:
        walk, arms = self.experience.walk, self.problem.arms
        starts, types = as_tensors((self.problem.simulator.starts, arms.types), self.device)
        moment, arm = streams.moment(walk.key[:, None], -1), torch.arange(arms.count).to(types)
        draws = (streams.draw(moment, lane + arm) for lane in (streams.START, streams.START_ALIAS))
        walk.observation.copy_(pick(starts, types, *draws))


def replay_shape(problem: Problem, config: Config) -> tuple[int, int]:
    """The steps that the ring holds, and the transitions in each."""
    arms = problem.arms
    width = int(arms.budget) if arms.coupling == "rested" else arms.count
    return max(config.buffer_size // width, 1), width


def observation_shape(problem: Problem, config: Config) -> tuple[int, ...]:
    if problem.state_count:
        return ()
    return (problem.observations.width + problem.masked * problem.action_count,)


def observation_dtype(problem: Problem, config: Config) -> torch.dtype:
    """32 bits would round away a small signal on a large offset, before it is standardised."""
    if problem.state_count:
        return torch.int64
    is_picture = problem.observations.width > WIDEST_MODEL
    return torch.float64 if config.standardise and not is_picture else torch.float32


def _blank_experience(problem: Problem, config: Config) -> Experience:
    seeds, arms, shape = config.seeds, problem.arms.count, observation_shape(problem, config)
    capacity, width = replay_shape(problem, config)
    ring = (seeds, capacity + 1, width)

    def observations(*size: int) -> Tensor:
        return torch.zeros(*size, *shape, dtype=observation_dtype(problem, config))

    def counts(*size: int) -> Tensor:
        return torch.zeros(size, dtype=torch.int64)

    def reals(*size: int) -> Tensor:
        return torch.zeros(size, dtype=torch.float64)

    def flags(*size: int) -> Tensor:
        return torch.zeros(size, dtype=torch.bool)

    walk = Walk(
        key=torch.tensor(streams.keys(config.seed_range)),
        step=counts(seeds),
        episode=counts(seeds),
        episode_step=counts(seeds),
        until_step=counts(seeds),
        until_episode=counts(seeds),
        observation=observations(seeds, arms),
        action=counts(seeds, arms),
        episode_return=reals(seeds),
        earned=reals(seeds),
        loss=reals(seeds),
        updates=counts(seeds),
    )
    replay = Replay(
        observations(*ring), counts(*ring), reals(*ring), observations(*ring), flags(*ring)
    )
    arrival = Arrival(
        observations(seeds, arms),
        reals(seeds, arms),
        flags(seeds, arms),
        flags(seeds),
        observations(seeds, arms),
    )
    atlas = None
    if problem.state_count:
        pairs = (seeds, problem.state_count, problem.action_count)
        legal = ~flags(*pairs)
        if problem.outcomes:
            legal &= torch.tensor(problem.outcomes.legal)
        guided = pairs if config.guided else (seeds, 0, problem.action_count)
        atlas = Atlas(counts(*pairs), legal, reals(*guided), reals(seeds), counts(seeds) + 1)
    return Experience(walk, replay, arrival, atlas)


def _rules(problem: Problem, config: Config) -> Rules:
    start, end = config.epsilon_start, config.epsilon_end
    if config.epsilon is not None or (config.guided and problem.state_count):
        start = end = config.epsilon or 0.0
    return Rules(
        gamma=config.discount,
        time_limit=problem.time_limit or NEVER,
        epsilon_end=end,
        epsilon_drop=start - end,
        epsilon_slope=(start - end) / config.epsilon_steps,
        beta=0.0 if config.anchored else config.beta,
        price_every=config.price_every,
    )
