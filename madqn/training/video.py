"""Filming an episode."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from madqn.core.errors import InputError
from madqn.io.writing import replacing
from madqn.problems import adapter
from madqn.problems.builtin import BUILDERS
from madqn.problems.catalog import is_file
from madqn.problems.masks import find_mask
from madqn.problems.normalisers import frozen
from madqn.problems.stepped import checked_reset
from madqn.problems.storage import trusted_env
from madqn.training.trainer import Trainer

_LONGEST_FILM = 10_000
_ENDINGS = (".mp4", ".gif")
_NEEDS_PICTURES = 'To be filmed, the environment must be made with render_mode="rgb_array".'
_INSTALL = 'A video needs the extra "video", as in pip install ".[video]"'


def film(trainer: Trainer, act: Callable[..., Any], seed: int, path: Path) -> None:
    """`seed` is a position among the run's."""
    if path.suffix.lower() not in _ENDINGS:
        raise InputError(f"{path} must end in {' or '.join(_ENDINGS)}.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}.")
    try:
        import imageio.v2 as imageio

        with closing(_rendering(trainer)) as env:
            rate = env.metadata.get("render_fps", 30)
            options = {"duration": 1_000 / rate, "loop": 0}
            if path.suffix.lower() == ".mp4":
                options = {"fps": rate, "macro_block_size": 2}
            with replacing(path) as file, imageio.get_writer(file, mode="I", **options) as writer:
                for frame in _frames(trainer, env, act, seed):
                    writer.append_data(frame)
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise InputError(f"{_INSTALL}: {error}") from None


def _rendering(trainer: Trainer) -> gymnasium.Env:
    config = trainer.config
    if config.env in BUILDERS or is_file(config.env):
        raise InputError(f"{config.env} has no pictures to film.")
    match source := trusted_env(config, trainer.plugins.env):
        case str():
            try:
                env = adapter.registered(source, config.env_kwargs | {"render_mode": "rgb_array"})()
            except InputError as error:
                raise InputError(f"{_NEEDS_PICTURES} {error}") from None
        case gymnasium.Env():
            env = adapter.copies(source)()
        case gymnasium.vector.VectorEnv():
            env = adapter.members(source)()
        case _:
            env = source(**config.env_kwargs) if callable(source) else source
    if getattr(env, "render_mode", None) != "rgb_array":
        raise InputError(_NEEDS_PICTURES)
    return env


def _frames(
    trainer: Trainer, env: gymnasium.Env, act: Callable[..., Any], seed: int
) -> Iterator[np.ndarray]:
    with frozen(env, trainer.driver.statistics[seed]):
        observation, info = checked_reset(env, seed=0)
        yield np.asarray(env.render())
        for _ in range(trainer.config.time_limit or _LONGEST_FILM):
            mask = find_mask(env, observation, info) if trainer.config.action_mask is True else None
            action = act(observation, trainer.config.seed + seed, mask)
            observation, _, terminated, truncated, info = env.step(action)
            yield np.asarray(env.render())
            if terminated or truncated:
                return
