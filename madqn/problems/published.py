"""Reading the `P` table of a Gymnasium environment, where it is the truth."""

import logging
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Discrete

from madqn.core.outcomes import Outcomes
from madqn.core.spaces import Codec
from madqn.problems.stepped import checked_reset

_TRANSPARENT = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_PROBE_RESETS = 20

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


def is_stock(env: gymnasium.Env) -> bool:
    """Whether it is one of Gymnasium's own simulators, in none but Gymnasium's wrappers."""
    return all(type(layer).__module__.startswith(("gymnasium.", "madqn.")) for layer in layers(env))


def published_model(env: gymnasium.Env) -> Outcomes | None:
    """The model in `P`. Unless the environment `follows_its_table`, that is only a claim."""
    base: Any = env.unwrapped
    states, actions = env.observation_space, env.action_space
    if not (hasattr(base, "P") and is_bare(env)):
        return None
    if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
        return None
    if not follows_its_table(env) and any(map(_from_toy_text, type(base).__mro__)):
        return None  # Its `step` was changed, perhaps where training never goes.
    if (start := _start(env, states)) is None:
        return None
    try:
        return _read(base.P, states, actions, start)
    except (LookupError, TypeError, ValueError) as error:
        _log.warning("The environment's P is not used: %s", error)
        return None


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
    if (declared := getattr(env.unwrapped, "initial_state_distrib", None)) is not None:
        return declared
    starts = (Codec(states).encode(checked_reset(env, seed)[0]) for seed in range(_PROBE_RESETS))
    first = next(starts)
    return np.eye(1, int(states.n), first)[0] if all(start == first for start in starts) else None
