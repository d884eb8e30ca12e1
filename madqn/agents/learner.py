"""What tables and networks have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from madqn.agents.deep.history import Episodes
from madqn.agents.settings import AgentSettings
from madqn.arms.couplings import coupling_of
from madqn.core import streams
from madqn.core.errors import InputError
from madqn.core.experience import NEVER, Actor, Experience, Rules, Timestep, Transition, Visitation
from madqn.core.pricing import Pricing
from madqn.core.problem import Problem
from madqn.core.simulator import pick
from madqn.core.trees import as_tensors

_WIDEST_PRECISE = 1_024


class Learner(ABC):
    """Learns Q[seed, context, state, action] from transitions, for all seeds at once."""

    def __init__(self, problem: Problem, settings: AgentSettings, pricing: Pricing) -> None:
        self.problem, self.settings, self.pricing = problem, settings, pricing
        self.device = pricing.prices.device
        self.coupling = coupling_of(pricing, settings.gamma)
        self.rules = _rules(problem, settings)
        with self.device:
            self.experience = _blank_experience(problem, settings)
        if problem.simulated:
            self._start_episodes()

    @abstractmethod
    def act(self) -> None:
        """Put each seed's next action in `experience.actor`."""

    @abstractmethod
    def observe(self, then_act: bool) -> None:
        """Store `experience.timestep` and learn, for the seeds that are running."""

    @abstractmethod
    def simulate(self) -> None:
        """`act`, a step of the true model and `observe`, until every seed is at a stop."""

    @abstractmethod
    def simulate_chosen(self) -> None:
        """One such step, with the actions that are in `experience.actor`."""

    @abstractmethod
    def rehearse(self, updates: int, supported: Tensor | None) -> None:
        """Learn from the stored transitions alone, as if over this many steps.

        `supported` [seeds, steps, actions] has the actions that each one's target may bootstrap
        from, where observations are vectors.
        """

    @abstractmethod
    def q_values(self, observations: Tensor) -> Tensor:
        """[seeds, contexts, observations, actions], at the same observations for every seed."""

    @abstractmethod
    def q_here(self) -> Tensor:
        """[seeds, actions] at each seed's own observation, as it is explored by."""

    @abstractmethod
    def fit(self, states: Tensor, targets: Tensor, mask: Tensor) -> None:
        """Move `values(states)` to `targets` where `mask`, of the same shape, is set."""

    def features(self, observations: Tensor) -> Tensor:
        """The states that a model is to work with, for observations [seeds, batch]."""
        return observations

    def values(self, states: Tensor) -> Tensor:
        """[seeds, contexts, states, actions], at state numbers or at each seed's own `features`."""
        return self.q_values(states)

    def undoable(self) -> Callable[[Tensor], None]:
        """A function that takes back later fits, for the seeds that it is given."""
        raise NotImplementedError

    def rely(self, seeds: Tensor, share: Tensor) -> None:  # noqa: B027
        """Hear how much of the learning can be left to the model."""

    def expect(self, steps: int) -> None:  # noqa: B027
        """Called before each stretch of steps, with about how many are still to come in all."""

    def take_in_stored(self) -> None:  # noqa: B027
        """Note what each step would have, of transitions that were put in the ring at once."""

    def all_q_values(self) -> np.ndarray:
        """[seeds, contexts, states, actions]"""
        if not self.problem.state_count:
            raise InputError("Observations are vectors here; pass those that you want values for.")
        states = torch.arange(self.problem.state_count, device=self.device)
        return self.q_values(states).numpy(force=True)

    def episodes(self) -> Episodes:
        """What gives a greedy policy the histories that it reads."""
        return Episodes(0, self.problem.action_count)

    def episode_in_training(self, observation: np.ndarray) -> Episodes:
        """Of the first seed, as it is before `observation`."""
        return self.episodes()

    def frozen_values(self) -> Callable[[np.ndarray], np.ndarray]:
        """Q as it is now, from observations [seeds, batch] to [seeds, batch, actions]."""
        q, seeds = self.all_q_values(), np.arange(self.settings.seeds)[:, None]
        return lambda observations: q[seeds, 0, observations]

    def saved(self) -> dict[str, Tensor]:
        """Views of all that changes, by their keys in a checkpoint."""
        actor, replay, _, known = self.experience
        tensors = {
            "clock.step": actor.step,
            "clock.episode": actor.episode,
            "clock.episode_step": actor.episode_step,
            "observation": actor.observation,
            "totals.episode_return": actor.episode_return,
            "totals.earned": actor.earned,
            "totals.loss": actor.loss,
            "totals.updates": actor.updates,
            "replay.observation": replay.observation,
            "replay.action": replay.action,
            "replay.reward": replay.reward,
            "replay.next_observation": replay.next_observation,
            "replay.terminated": replay.terminated,
            "replay.truncated": replay.truncated,
            "prices": self.pricing.prices,
        }
        if known:
            tensors |= {"pairs.visits": known.visits, "pairs.legal": known.legal}
            tensors |= {"pairs.sampled_q": known.sampled_q, "pairs.optimism": known.optimism}
            tensors |= {"pairs.quota": known.quota, "pairs.noisiness": known.noisiness}
            tensors["pairs.reluctance"] = known.reluctance
        return tensors

    def _completed(self, q: Tensor, states: Tensor) -> Tensor:
        """`q` [seeds, contexts, states, actions], as the coupling completes it."""
        contexts = torch.arange(q.shape[1], device=self.device).repeat_interleave(len(states))
        flat = self.coupling.completed(q.flatten(1, 2), states.repeat(q.shape[1]), contexts)
        return flat.view_as(q)

    def _start_episodes(self) -> None:
        actor, arms = self.experience.actor, self.problem.arms
        starts, types = as_tensors((self.problem.simulator.starts, arms.types), self.device)
        moment, arm = streams.moment(actor.key[:, None], -1), torch.arange(arms.count).to(types)
        draws = (streams.draw(moment, lane + arm) for lane in (streams.START, streams.START_ALIAS))
        actor.observation.copy_(pick(starts, types, *draws))


def observation_dtype(problem: Problem, settings: AgentSettings) -> torch.dtype:
    if problem.state_count:
        return torch.int64
    if settings.architecture.standardise:
        # 32 bits would round away a small signal on a large offset, before it is standardised.
        return torch.float64 if problem.observations.width <= _WIDEST_PRECISE else torch.float32
    is_bytes = problem.observations.space.dtype in (np.uint8, np.bool_)
    return torch.uint8 if is_bytes and settings.architecture.network == "cnn" else torch.float32


def _blank_experience(problem: Problem, settings: AgentSettings) -> Experience:
    seeds, arms, kept = settings.seeds, problem.arms.count, problem.arms.informative
    ring = (seeds, max(settings.replay.buffer_size // kept, 1) + 1, kept)

    def observations(*size: int) -> Tensor:
        dtype = observation_dtype(problem, settings)
        return torch.zeros(*size, *problem.observation_shape, dtype=dtype)

    def counts(*size: int) -> Tensor:
        return torch.zeros(size, dtype=torch.int64)

    def reals(*size: int) -> Tensor:
        return torch.zeros(size, dtype=torch.float64)

    def flags(*size: int) -> Tensor:
        return torch.zeros(size, dtype=torch.bool)

    actor = Actor(
        key=torch.tensor(streams.keys(settings.seed_range)),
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
    replay = Transition(
        observations(*ring),
        counts(*ring),
        reals(*ring),
        observations(*ring),
        flags(*ring),
        flags(*ring),
    )
    timestep = Timestep(
        observations(seeds, arms),
        reals(seeds, arms),
        flags(seeds, arms),
        flags(seeds),
        observations(seeds, arms),
    )
    visitation = None
    if problem.state_count:
        pairs = (seeds, problem.state_count, problem.action_count)
        legal = ~flags(*pairs) & torch.tensor(problem.legal)
        guided = pairs if settings.guided else (seeds, 0, problem.action_count)
        visitation = Visitation(
            counts(*pairs),
            legal,
            sampled_q=reals(*guided),
            optimism=reals(seeds),
            quota=counts(seeds) + 1,
            noisiness=reals(seeds, problem.action_count) + 1,
            reluctance=reals(seeds, problem.action_count),
        )
    return Experience(actor, replay, timestep, visitation)


def _rules(problem: Problem, settings: AgentSettings) -> Rules:
    exploring = settings.exploring
    start, end = exploring.epsilon_start, exploring.epsilon_end
    if exploring.epsilon is not None:
        start = end = exploring.epsilon
    return Rules(
        gamma=settings.gamma,
        time_limit=problem.time_limit or NEVER,
        epsilon_end=end,
        epsilon_drop=start - end,
        epsilon_slope=(start - end) / exploring.epsilon_steps,
        beta=0.0 if settings.anchored else settings.prices.beta,
        price_every=settings.prices.price_every,
    )
