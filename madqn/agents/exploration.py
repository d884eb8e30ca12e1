"""Exploration rules. Each gives a score to every action, and the best legal one is taken."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.experience import Experience, Rules, Visitation
from madqn.core.formulas import bellman_target, explores, running_mean
from madqn.core.mdp import MDP


@dataclass(frozen=True)
class Situation:
    """Where the seeds stand as they choose. Nothing is computed until it is asked for."""

    experience: Experience
    rules: Rules
    estimate: Callable[[], MDP | None] = lambda: None

    @property
    def observation(self) -> Tensor:
        """[seeds] of state numbers, or [seeds, width] of flat vectors."""
        return self.experience.actor.observation[:, 0]

    @property
    def step(self) -> Tensor:
        """[seeds, 1]"""
        return self.experience.actor.step[:, None]

    @property
    def visits(self) -> Tensor | None:
        """[seeds, actions]: how often each was taken in this state. None for vectors."""
        visitation = self.experience.visitation
        return self.here(visitation.visits) if visitation else None

    @property
    def model(self) -> MDP | None:
        """The assist's model over all states, as of this step. None for vectors."""
        return self.estimate()

    def uniform(self, count: int) -> Tensor:
        """[seeds, count]: random numbers between 0 and 1, which depend only on seed and step."""
        lanes = streams.NOISE + torch.arange(count, device=self.step.device)
        return (streams.draw(self.moment, lanes).double() + 0.5) / streams.RANGE

    @property
    def moment(self) -> Tensor:
        return streams.moment(self.experience.actor.key[:, None], self.step)

    def here(self, table: Tensor) -> Tensor:
        """[seeds, actions], from [seeds, states, actions]."""
        return table[torch.arange(len(table), device=table.device), self.observation]


class Exploration(Protocol):
    def __call__(self, q: Tensor, situation: Situation) -> Tensor:
        """Scores [seeds, actions], from Q of that shape."""


def epsilon_greedy(q: Tensor, situation: Situation, luck: Tensor) -> Tensor:
    """Exploring makes all actions tie. `luck` is the step's draw for it."""
    return q.masked_fill(explores(luck, situation.step, situation.rules), 0)


def posterior_sampling(known: Visitation, seeds: Tensor, state: Tensor) -> Tensor:
    """[seeds, 1, actions]: the Q of one plausible model, with optimism for what is not known."""
    tried = known.visits[seeds, state] >= known.quota[seeds, None]
    hope = known.optimism[seeds, None] - known.reluctance[seeds]
    return known.sampled_q[seeds, state].where(tried, hope)


def worn_q(
    known: Visitation,
    seeds: Tensor,
    pair: tuple[Tensor, ...],
    reward: Tensor,
    discount: Tensor,
    next_state: Tensor,
) -> Tensor:
    """The sampled Q of a pair after one more visit, so that a hope that fails is given up.

    A next state that no plan covers, whose Q is NaN, says nothing.
    """
    ahead = posterior_sampling(known, seeds, next_state)
    best = ahead.where(known.legal[seeds, next_state], -torch.inf).amax(-1).where(discount > 0, 0)
    target, old = bellman_target(reward, 0.0, discount, best), known.sampled_q[pair]
    samples = known.visits[pair] * known.noisiness[seeds, pair[2]]
    return running_mean(old, target, samples + 1).where(~best.isnan(), old)


def only_legal(q: Tensor, observation: Tensor, experience: Experience) -> Tensor:
    """`q` [seeds, batch, actions] with -inf for the actions that `observation` forbids."""
    if not experience.visitation:
        return q.where(observation[..., -q.shape[2] :] > 0, -torch.inf)
    seeds = torch.arange(len(q), device=q.device)[:, None]
    return q.where(experience.visitation.legal[seeds, observation], -torch.inf)
