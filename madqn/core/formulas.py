"""The formulas that tables, networks and planners have in common."""

from madqn.core import streams
from madqn.core.experience import Rules
from madqn.core.jit import Numbers, shared


@shared
def bellman_target(
    reward: Numbers, charge: Numbers, discount: Numbers, next_value: Numbers
) -> Numbers:
    """MAQL Eq. 1, 3, 4, 6, 7 and 9. `charge` is price * cost; `discount` is 0 after termination."""
    return reward - charge + discount * next_value


@shared
def running_mean(mean: Numbers, sample: Numbers, count: Numbers) -> Numbers:
    """The mean of `count` samples, from that of the ones before."""
    return mean + (sample - mean) / count


@shared
def price_rate(step: Numbers, log_step: Numbers, beta: Numbers) -> Numbers:
    """The slow timescale of the index learners: beta / (1 + ceil(n ln n / 5000))."""
    return beta / (1 - (-step * log_step) // 5000)


@shared
def explores(drawn: Numbers, step: Numbers, rules: Rules) -> Numbers:
    """Whether a draw falls under epsilon, which goes down in a straight line and then stays."""
    left = rules.epsilon_drop - step * rules.epsilon_slope
    return drawn < (rules.epsilon_end + left * (left > 0)) * streams.RANGE
