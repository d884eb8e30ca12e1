"""An MDP that was estimated by counting, and so knows its own noise."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from madqn.core.mdp import MDP


@dataclass(frozen=True, eq=False, kw_only=True)
class CountedMDP(MDP):
    """A pair that was never visited has an empty row."""

    state_ids: Tensor
    """[states]: the problem's number for each state of this model."""
    rows: Tensor
    """[entries]: the row of each entry."""
    moments: Tensor
    """[entries, 3]: the count, the sum of rewards and the sum of their squares."""

    def scatter(self, values: Tensor, gamma: float) -> Tensor:
        """[seeds, states, actions]: each pair's sum of squared deviations of its sampled targets.

        `values` is [seeds, states].
        """
        count, rewards, _ = self.moments.unbind(1)
        member = self.rows // (self.states * self.actions)
        ahead = gamma * values[member, self.successors] * (self.probabilities > 0)
        means = rewards / count + ahead
        overall = self.total(count * means) / self.visits.clamp(min=1)
        between = count * (means - overall.flatten()[self.rows]) ** 2
        return self.total(between + self._reward_scatter)

    @cached_property
    def varied(self) -> Tensor:
        """[seeds, states, actions]: the pairs whose outcome was not always the same."""
        return self.total(1 + (self._reward_scatter > 0).long()) > 1

    @cached_property
    def _reward_scatter(self) -> Tensor:
        count, rewards, squares = self.moments.unbind(1)
        within = squares - rewards**2 / count
        # What is left of equal rewards after that subtraction is rounding.
        return within * (within > 1e-10 * squares)

    def total(self, entries: Tensor) -> Tensor:
        """Sum one value an entry into [seeds, states, actions]."""
        return sum_by(self.rows, entries, self.rewards.numel()).view_as(self.rewards)


def sum_by(index: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).index_add_(0, index, values)
