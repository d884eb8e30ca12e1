"""What it means, in floating point, for costs to be within a budget."""

from madqn.core.errors import InputError
from madqn.core.jit import shared

ROUNDING = 1e-13


def require_affordable(least: float, budget: float) -> None:
    """Refuse a budget that is below `least`, the cost of every arm's cheapest action."""
    if not least <= allowance(float(budget)):
        raise InputError(
            f"No choice of actions meets a budget of {budget:.15g}: the cheapest ones cost "
            f"{least:.15g} together. Raise the budget, or give the arms a cheaper action."
        )


@shared
def allowance(budget: float) -> float:
    """The most that costs may sum to. In floating point 0.1 + 0.2 exceeds 0.3, yet it must fit."""
    return budget * (1 + ROUNDING)


@shared
def add(total: float, lost: float, term: float) -> tuple[float, float]:
    """A step of Kahan's sum, so that a million costs of 0.1 add up to what they should."""
    term -= lost
    return total + term, (total + term - total) - term
