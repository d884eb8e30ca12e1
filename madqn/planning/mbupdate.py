"""The MBUpdate protocol, and the paper's k sweeps."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from madqn.core.formulas import bellman_target
from madqn.core.mdp import MDP
from madqn.core.pricing import Pricing


class Targets(NamedTuple):
    """What an MBUpdate asks the learner to become."""

    values: Tensor
    """[seeds, contexts, states, actions]"""
    mask: Tensor
    """[seeds, states, actions], or shaped like `values`: the pairs to fit."""
    prices: Tensor | None = None
    """[seeds, contexts, types]: new prices, if any."""


@runtime_checkable
class MBUpdate(Protocol):
    """Makes targets from the current Q and the empirical model. Any function of this form is one.

    An MBUpdate with the attribute `seen_states_only = True` is given only the states that have
    been seen, renumbered, which is far less work on a large problem.
    """

    def __call__(self, q: Tensor, model: MDP, pricing: Pricing, gamma: float) -> Targets:
        """`q` is [seeds, contexts, states, actions], on the training device like the model."""


def backup(q: Tensor, model: MDP, pricing: Pricing, gamma: float) -> Tensor:
    """One synchronous sweep of MAQL Eq. 3, 6 or 9. Pairs that were never visited keep their Q."""
    ahead = model.expect(model.best(q))
    target = bellman_target(model.rewards[:, None], pricing.charges(), gamma, ahead)
    if pricing.is_relative(gamma):
        target = target - pricing.baseline(q)
    return target.where(model.visited[:, None], q)


@dataclass(frozen=True)
class Sweeps:
    """MAQL Algorithm 2: `k` sweeps over the visited pairs."""

    k: int = 10
    seen_states_only = True

    def __call__(self, q: Tensor, model: MDP, pricing: Pricing, gamma: float) -> Targets:
        for _ in range(self.k):
            q = backup(q, model, pricing, gamma)
        return Targets(q, model.visited)
