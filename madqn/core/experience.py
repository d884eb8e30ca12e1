"""What a learner has seen and where each seed stands. Tensors, or NumPy views of them."""

from typing import Any, NamedTuple

from madqn.core.jit import Numbers

NEVER = 2**62


class Actor(NamedTuple):
    """One entry a seed. Each has its own clock, and waits once it reaches a stop."""

    key: Numbers
    step: Numbers
    """The steps that it has seen, those of stored data included."""
    episode: Numbers
    """Episodes finished."""
    episode_step: Numbers
    until_step: Numbers
    until_episode: Numbers
    observation: Numbers
    """[seeds, arms] of state numbers, or [seeds, 1, width] of vectors."""
    action: Numbers
    """[seeds, arms]"""
    episode_return: Numbers
    earned: Numbers
    """The returns of all finished episodes, summed."""
    loss: Numbers
    """Squared TD errors, summed since the last report."""
    updates: Numbers
    """How many terms `loss` has."""


class Transition(NamedTuple):
    """One, or many along the leading axes. Gymnasium's meanings hold."""

    observation: Numbers
    action: Numbers
    reward: Numbers
    next_observation: Numbers
    terminated: Numbers
    truncated: Numbers


class Timestep(NamedTuple):
    """[seeds, arms]: what came of the last actions."""

    next_observation: Numbers
    reward: Numbers
    terminated: Numbers
    ended: Numbers
    """[seeds]: terminated or truncated."""
    restart: Numbers
    """The first observation of the next episode, where one ended."""


class Visitation(NamedTuple):
    """[seeds, states, actions]: what is known of each pair, where there are finitely many."""

    visits: Numbers
    legal: Numbers
    sampled_q: Numbers
    """Of one plausible model, to explore by. The planner draws it; visits wear it down.

    A row of NaN is a state that no plan covers."""
    optimism: Numbers
    """[seeds]: the value of a pair that is not known."""
    quota: Numbers
    """[seeds]: the visits after which it is. With 0, `sampled_q` alone is followed."""
    noisiness: Numbers
    """[seeds, actions]: the share of its pairs that are noisy. Certain ones wear at once."""
    reluctance: Numbers
    """[seeds, actions]: what an action loses of the optimism, by so often doing nothing."""


class Rules(NamedTuple):
    """The numbers that both learners act by."""

    gamma: Numbers
    time_limit: Numbers
    epsilon_end: Numbers
    epsilon_drop: Numbers
    epsilon_slope: Numbers
    beta: Numbers
    price_every: Numbers


class Experience(NamedTuple):
    actor: Actor
    replay: Transition
    """[seeds, capacity + 1, arms]. Step `t` is in slot `t % capacity`.

    The extra slot takes the writes of waiting seeds. Of rested arms, only active ones are kept.
    """
    timestep: Timestep
    visitation: Visitation | Any
    """None where observations are vectors."""

    @property
    def capacity(self) -> int:
        return self.replay.reward.shape[1] - 1


def running(actor: Actor) -> Numbers:
    return (actor.step < actor.until_step) & (actor.episode < actor.until_episode)
