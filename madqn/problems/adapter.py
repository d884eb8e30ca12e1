"""Any Gymnasium environment with discrete actions, as a Problem."""

import copy
import itertools
import logging
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv

from madqn.core.arms import Arms
from madqn.core.errors import InputError, did_you_mean
from madqn.core.grid import Levels, action_codec
from madqn.core.problem import Problem
from madqn.core.spaces import Codec
from madqn.problems import published
from madqn.problems.builtin import BUILDERS
from madqn.problems.masks import find_mask
from madqn.problems.stepped import checked_reset

Factory = Callable[[], gymnasium.Env]

_SUCCESSORS = {"Taxi-v3": "Taxi-v4", "CliffWalking-v0": "CliffWalking-v1"}
"""Ids that Gymnasium has dropped, and the ones with the same default dynamics."""

_VECTOR_OPTIONS = {"num_envs", "vectorization_mode", "vector_kwargs"}
"""What `gymnasium.make_vec` adds to the options in a spec."""

_ARROWS = {"FrozenLakeEnv": "←↓→↑", "CliffWalkingEnv": "↑→↓←"}

_log = logging.getLogger("madqn")


def pinned(name: str, options: Mapping[str, Any], seed: int) -> tuple[str, dict[str, Any]]:
    """An id and options that make the same environment every time."""
    if name in _SUCCESSORS:
        _log.warning("%s is no longer in Gymnasium; running %s.", name, _SUCCESSORS[name])
        name = _SUCCESSORS[name]
    if name.startswith("FrozenLake") and options.get("map_name", "") is None:
        return name, {**options, "desc": options.get("desc") or generate_random_map(seed=seed)}
    return name, dict(options)


def registered(name: str, options: Mapping[str, Any]) -> Factory:
    made = itertools.count()

    def make() -> gymnasium.Env:
        silenced = Warning if next(made) else DeprecationWarning  # Once is enough.
        try:
            with warnings.catch_warnings(action="ignore", category=silenced):
                return gymnasium.make(name, disable_env_checker=True, **options)
        except gymnasium.error.NameNotFound:
            raise InputError(
                f"{name!r} is not a built-in problem, a Gymnasium id or a file."
                f"{did_you_mean(name, [*BUILDERS, *gymnasium.registry])} "
                f"Built in: {', '.join(BUILDERS)}. An environment of your own needs an id from "
                "gymnasium.register, and is named as module:id."
            ) from None
        except (gymnasium.error.Error, ImportError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"Gymnasium cannot make {name}: {error}") from error

    return make


def copies(env: gymnasium.Env) -> Factory:
    def make() -> gymnasium.Env:
        try:
            return _equal_copy(env)
        except TypeError as error:
            raise InputError(
                f"Other seeds and evaluation need copies of the environment, but: {error}. "
                "Pass a function that makes it."
            ) from error

    return make


def _equal_copy(env: gymnasium.Env) -> gymnasium.Env:
    """An `EzPickle` is copied by constructing it again, which forgets what was changed since.

    So its attributes are carried over, but for handles on a physics engine, which has its own.
    """
    twin, base = copy.deepcopy(env), env.unwrapped
    if isinstance(base, EzPickle):

        def copied(value: Any) -> Any:
            return copy.deepcopy(value, {id(base): twin.unwrapped})

        plain = {}
        for name, value in vars(base).items():
            with suppress(TypeError):
                copied(value)
                plain[name] = value
        vars(twin.unwrapped).update(copied(plain))
    return twin


def others(first: gymnasium.Env, factory: Factory) -> Factory:
    """A factory such as `lambda: env` gives one object again and again, so that one is copied."""

    def make() -> gymnasium.Env:
        env = factory()
        return copies(env)() if env.unwrapped is first.unwrapped else env

    return make


def members(vector: VectorEnv) -> Factory:
    """Each seed has its own clock, so the members of a vector environment are stepped apart."""
    if hasattr(vector, "env_fns"):
        makers = itertools.cycle(vector.env_fns)
        return lambda: next(makers)()
    spec = vector.spec
    if spec is not None and spec.entry_point is not None and vector is vector.unwrapped:
        options = {name: spec.kwargs[name] for name in spec.kwargs.keys() - _VECTOR_OPTIONS}
        return registered(spec.id, {"max_episode_steps": spec.max_episode_steps} | options)
    raise InputError(
        f"{type(vector).__name__} cannot step one member at a time. Pass what gymnasium.make_vec "
        "gives, with any wrappers on its members, or a function that makes one member."
    )


def adapt(
    name: str, env: gymnasium.Env, spare: Factory, action_mask: bool | None, levels: Levels | None
) -> Problem:
    """The first seed trains on `env`. `spare` makes the environments for everything else.

    With no `action_mask`, masks are obeyed unless they are Gymnasium's, which are only advice.
    """
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{name} gave {type(env).__name__}, not a Gymnasium environment.")
    base: Any = env.unwrapped
    limits = [getattr(layer, "_max_episode_steps", None) for layer in published.layers(env)]
    if isinstance(getattr(base, "problem", None), Problem):
        if base.problem.arms.coupling != "none" and published.is_bare(env):
            return base.problem
        limits.append(base.problem.time_limit)
        if published.is_bare(env):
            return replace(base.problem, time_limit=min(filter(None, limits)))

    observations, actions = Codec(env.observation_space), action_codec(env.action_space, levels)
    if action_mask is None and not published.is_stock(env):
        observation, info = checked_reset(env, seed=0)
        advice = published.is_stock(base)
        action_mask = find_mask(env, observation, None if advice else info) is not None
    outcomes = None if action_mask else published.published_model(env)
    simulated = outcomes is not None and published.follows_its_table(env)
    unused = [env]
    problem = Problem(
        name,
        observations,
        actions,
        Arms.single(observations.count or 0, actions.count or 0),
        outcomes,
        make_env=None if simulated else lambda: unused.pop() if unused else spare(),
        time_limit=min(filter(None, limits), default=None),
        masked=bool(action_mask),
        stock=published.is_stock(env),
    )
    if simulated and type(base).__name__ in _ARROWS:
        grid = base.desc.shape if hasattr(base, "desc") else base.shape
        return replace(problem, grid=tuple(grid), arrows=_ARROWS[type(base).__name__])
    return problem
