"""The formulas that tables, networks and planners have in common."""

from madqn.core.jit import Numbers, shared


@shared
def bellman_target(
    reward: Numbers, charge: Numbers, discount: Numbers, next_value: Numbers
) -> Numbers:
    """MAQL Eq. 1, 3, 4, 6, 7 and 9. `charge` is price * cost; `discount` is 0 after termination."""
    return reward - charge + discount * next_value


@shared
def linear_decay(step: Numbers, end: Numbers, drop: Numbers, slope: Numbers) -> Numbers:
    """Start at `end + drop`, fall by `slope` a step, and stay at `end`."""
    left = drop - step * slope
    return end + left * (left > 0)


@shared
def running_mean(mean: Numbers, sample: Numbers, count: Numbers) -> Numbers:
    """The mean of `count` samples, from that of the ones before."""
    return mean + (sample - mean) / count
