"""The metric that `stop_at` and `keep_best` go by."""

from collections.abc import Collection

from madqn.core.errors import InputError, did_you_mean
from madqn.training.evaluation.measures import LOWER_IS_BETTER, Measures

_PREFERRED = ("score", "index_error", "return", "value", "train_return", "train_reward")


class Goal:
    def __init__(self, name: str | None, measured: Collection[str]) -> None:
        if name is not None and name not in measured:
            raise InputError(
                f"This run does not measure {name}.{did_you_mean(name, measured)} Choose from "
                f"{', '.join(sorted(measured))}; eval_episodes adds the greedy return."
            )
        self.name = name or next(name for name in _PREFERRED if name in measured)
        self.sign = -1 if self.name in LOWER_IS_BETTER else 1

    def merit(self, row: Measures) -> float | None:
        """Higher is better."""
        return self.sign * row[self.name] if self.name in row else None

    def is_met(self, row: Measures, threshold: float) -> bool:
        return self.name in row and self.sign * row[self.name] >= self.sign * threshold
