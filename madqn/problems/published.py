"""Reading the `P` table of a Gymnasium environment, where it is the truth."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Discrete

from madqn.core.outcomes import Outcomes

_TRANSPARENT = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_PROBE_STEPS, _PROBE_RESETS = 5_000, 500

_log = logging.getLogger("madqn")


def layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """The wrappers from the outside in, then the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def is_bare(env: gymnasium.Env) -> bool:
    """Whether no wrapper changes what the environment does, but for a time limit."""
    return all(type(layer) in _TRANSPARENT for layer in layers(env)[:-1])


def follows_its_table(env: gymnasium.Env) -> bool:
    """Whether this is one of Gymnasium's own environments that only sample from `P`."""
    base = env.unwrapped
    return (
        hasattr(base, "P")
        and all(_from_toy_text(method) for method in (base.step, base.reset))
        and not getattr(base, "fickle_passenger", False)
    )


def published_model(
    env: gymnasium.Env, spare: Callable[[], gymnasium.Env]
) -> tuple[Outcomes | None, int | None]:
    """The model in `P`, unless it may not be what `step` does; and any time limit that was seen.

    An environment from elsewhere is believed if a random walk through a `spare` one agrees.
    """
    base: Any = env.unwrapped
    states, actions = env.observation_space, env.action_space
    if not (hasattr(base, "P") and is_bare(env)):
        return None, None
    if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
        return None, None
    if follows_its_table(env):
        return _read(base.P, states, actions, base.initial_state_distrib), None
    if any(_from_toy_text(parent) for parent in type(base).__mro__):
        return None, None  # Its `step` was changed, perhaps where no random walk goes.
    probe = spare()
    if (start := _start(probe, states)) is None:
        return None, None
    try:
        outcomes = _read(base.P, states, actions, start)
    except (LookupError, TypeError, ValueError) as error:
        _log.warning("The environment's P is not used: %s", error)
        return None, None
    seen, limits = _random_walk(probe)
    if len(limits) > 1 or not _agrees(seen, base.P):
        _log.warning("The environment's P is not used: step() does something else.")
        return None, None
    return outcomes, min(limits, default=None)


def _from_toy_text(thing: Any) -> bool:
    return thing.__module__.startswith("gymnasium.envs.toy_text")


def _read(P: Any, states: Discrete, actions: Discrete, start: np.ndarray) -> Outcomes:
    first_state, first_action = int(states.start), int(actions.start)
    entries = [
        (state, action, next_state - first_state, probability, reward, terminated)
        for state in range(states.n)
        for action in range(actions.n)
        for probability, next_state, reward, terminated in P[state + first_state][
            action + first_action
        ]
    ]
    state, action, next_state, probability, reward, terminated = np.array(entries, float).T
    shape = (int(states.n), int(actions.n))
    return Outcomes.collect(
        shape, state, action, next_state, probability, reward, terminated, start
    )


def _start(env: gymnasium.Env, states: Discrete) -> np.ndarray | None:
    """The distribution that the environment declares, or the one state that it starts in."""
    seen = np.unique([env.reset(seed=seed)[0] for seed in range(_PROBE_RESETS)]) - states.start
    declared = getattr(env.unwrapped, "initial_state_distrib", None)
    if declared is not None:
        return declared if np.asarray(declared)[seen].all() else None
    return np.eye(1, int(states.n), seen[0])[0] if len(seen) == 1 else None


def _random_walk(env: gymnasium.Env) -> tuple[dict[tuple[int, int], Counter], set[int]]:
    """The outcomes of each pair, and the lengths at which episodes were truncated."""
    seen: dict[tuple[int, int], Counter] = defaultdict(Counter)
    state, length, limits = env.reset(seed=0)[0], 0, set()
    env.action_space.seed(1)
    for _ in range(_PROBE_STEPS):
        action = int(env.action_space.sample())
        next_state, reward, terminated, truncated, _ = env.step(action)
        seen[int(state), action][int(next_state), float(reward), bool(terminated)] += 1
        state, length = next_state, length + 1
        if truncated:
            limits.add(length)
        if terminated or truncated:
            state, length = env.reset()[0], 0
    return seen, limits


def _agrees(seen: dict[tuple[int, int], Counter], P: Any) -> bool:
    for (state, action), counts in seen.items():
        chances: dict[Any, float] = defaultdict(float)
        for probability, next_state, reward, terminated in P[state][action]:
            chances[int(next_state), float(reward), bool(terminated)] += probability
        for outcome in counts.keys() | chances.keys():
            expected = counts.total() * chances[outcome]
            if abs(counts[outcome] - expected) > 6 * expected**0.5 + 6 * (expected > 0):
                return False
    return True
