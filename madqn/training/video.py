"""Filming an episode."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from madqn.core.errors import InputError
from madqn.core.writing import replacing
from madqn.problems import adapter
from madqn.problems.builtin import BUILDERS
from madqn.problems.catalog import is_file
from madqn.problems.storage import trusted_env
from madqn.training.trainer import Trainer

_ENDINGS = (".mp4", ".gif")
_NEEDS_PICTURES = 'To be filmed, the environment must be made with render_mode="rgb_array".'
_INSTALL = 'A video needs the extra "video", as in pip install ".[video]"'


def film(trainer: Trainer, act: Callable[..., Any], path: Path) -> None:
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
                for frame in _frames(trainer, env, act):
                    writer.append_data(frame)
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise InputError(f"{_INSTALL}: {error}") from None


def _rendering(trainer: Trainer) -> gymnasium.Env:
    config = trainer.config
    if config.env in BUILDERS or is_file(config.env):
        raise InputError(f"{config.env} has no pictures to film.")
    match source := trusted_env(config, trainer.own.env):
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


def _frames(trainer: Trainer, env: gymnasium.Env, act: Callable[..., Any]) -> Iterator[np.ndarray]:
    observation, info = env.reset(seed=0)
    yield np.asarray(env.render())
    for _ in range(trainer.config.time_limit or 0):
        mask = info["action_mask"] if trainer.config.action_mask else None
        observation, _, terminated, truncated, info = env.step(act(observation, action_mask=mask))
        yield np.asarray(env.render())
        if terminated or truncated:
            return
