"""A whole run in one safetensors file: tensors, and JSON for the rest. Nothing in it is code."""

import itertools
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from madqn.agents.deep.learner import NetworkLearner
from madqn.agents.plugins import Plugins
from madqn.core.errors import InputError
from madqn.core.memory import is_out_of_memory
from madqn.core.problem import Problem
from madqn.io.writing import replacing
from madqn.nn.modules import SeedModules
from madqn.problems import storage
from madqn.training.evaluation.measures import Measures
from madqn.training.migration import migrated
from madqn.training.presets import as_json
from madqn.training.settings import Config
from madqn.training.trainer import Trainer

FORMAT = 5
FILE_NAME = "checkpoint.safetensors"

_SIGNATURE = b'{"__metadata__":{"madqn":'
_WHOLE_COLUMNS = ("seed", "step", "episode", "mb_updates", "extra_steps", "cut_at")


def located(path: Path | str) -> Path:
    """`path` is the file or the run's folder."""
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"There is no run at {path}: {file.name} does not exist.")
    return file


class Checkpoint:
    def __init__(
        self, header: dict[str, Any], tensors: dict[str, Tensor], path: Path | None = None
    ) -> None:
        self.header, self.tensors, self.path = header, tensors, path
        with self._expecting_no_damage():
            if header["format"] > FORMAT:
                raise InputError(
                    f"{path} is from a newer version of madqn (format {header['format']}; this "
                    f"one reads up to {FORMAT}). Upgrade madqn."
                )
            if header["format"] < FORMAT:
                self.header, self.tensors = migrated(header, tensors)
            self.config = Config(**self.header["config"])

    @classmethod
    def read(cls, path: Path | str) -> "Checkpoint":
        """The file is mapped, so tensors that nothing asks for cost nothing."""
        file = _open(path := located(path))
        try:
            header = json.loads(file.metadata()["madqn"])
        except (KeyError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error}") from None
        return cls(header, {key: file.get_tensor(key) for key in file.keys()}, path)  # noqa: SIM118

    @classmethod
    def of(cls, trainer: Trainer, journalled: bool = False) -> "Checkpoint":
        """It shares memory with the trainer, and so is good only until that moves on."""
        # A built-in problem can be made again from its name, unless a mask has restricted it.
        name = "" if trainer.config.action_mask else trainer.config.env
        description, arrays = storage.pack(trainer.problem, name)
        agent, driver, audit = trainer.agent, trainer.driver, trainer.driver.audit
        tensors = _fixed_size(trainer, int(trainer.learner.experience.actor.step.max())) | {
            "assists": torch.tensor(agent.assists, dtype=torch.float64),
            "played": torch.tensor([*itertools.chain(*driver.played)], dtype=torch.int64),
            "played_counts": torch.tensor([len(actions) for actions in driver.played]),
        }
        for seed, statistics in enumerate(driver.statistics):
            tensors |= {f"statistics.{seed}.{k}": torch.tensor(v) for k, v in statistics.items()}
        if audit:
            tensors |= {
                "audit.counts": torch.tensor(audit.counts),
                "audit.starts": torch.tensor(audit.starts),
            }
        if _module(trainer):
            tensors["module_probe"] = _probe(trainer)
        if agent.assist:
            tensors |= {f"model.{name}": kept for name, kept in agent.assist.model.saved().items()}
        if agent.repeats:
            tensors |= {f"repeats.{name}": kept for name, kept in agent.repeats.saved().items()}
        tensors |= {f"problem.{name}": torch.from_numpy(array) for name, array in arrays.items()}
        header: dict[str, Any] = {
            "format": FORMAT,
            "id": uuid.uuid4().hex,
            "saves": dict(trainer.saves),
            "config": trainer.config.model_dump(),
            "problem": description,
            "seconds": trainer.seconds,
            "prior_steps": agent.prior_steps,
            "own_time_limit": trainer.own_time_limit,
            "audit": audit and [audit.truncation, audit.objection, audit.objection_told],
            "journalled": journalled,
        }
        return cls(header, tensors).with_history(trainer.history)

    def with_history(self, rows: list[Measures]) -> "Checkpoint":
        columns = list(dict.fromkeys(name for row in rows for name in row))
        table = [[row.get(name, np.nan) for name in columns] for row in rows]
        self.header["columns"], self.tensors["history"] = (
            columns,
            torch.tensor(table, dtype=torch.float64),
        )
        return self

    def detached(self) -> "Checkpoint":
        return Checkpoint(
            self.header, {key: kept.to("cpu", copy=True) for key, kept in self.tensors.items()}
        )

    def write(self, path: Path) -> None:
        """The old file stays whole until the new one is."""
        tensors = {key: tensor.cpu().contiguous() for key, tensor in self.tensors.items()}
        with replacing(path) as file:
            try:
                safetensors.torch.save_file(tensors, file, {"madqn": as_json(self.header)})
            except safetensors.SafetensorError as error:
                raise OSError(error) from error

    def noted_at(self, path: Path) -> dict[str, str]:
        """As an entry of `Trainer.saves`, which does not give the path away."""
        return {uuid.uuid5(uuid.NAMESPACE_URL, path.resolve().as_uri()).hex: self.header["id"]}

    @property
    def history(self) -> list[Measures]:
        return [
            {
                name: int(value) if name in _WHOLE_COLUMNS else value
                for name, value in zip(self.header["columns"], row, strict=True)
                if not np.isnan(value)
            }
            for row in self.tensors["history"].tolist()
        ]

    @property
    def problem_arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self._group("problem.").items()}

    def problem(self, config: Config, env: Any, mask: Any = None) -> Problem:
        """`env` and the function `mask` are what the user gave for it, if anything."""
        with self._expecting_no_damage():
            limit = self.header["own_time_limit"]
            return storage.unpack(
                self.header["problem"], self.problem_arrays, config, env, mask, limit
            )

    def trainer(self, problem: Problem, config: Config, plugins: Plugins) -> Trainer:
        """The saved trainer, going on under `config`."""
        trainer = Trainer(problem, config, plugins)
        with self._expecting_no_damage():
            self._restore_tensors(trainer)
            self._restore_the_rest(trainer)
        return trainer

    def _restore_tensors(self, trainer: Trainer) -> None:
        tensors = _fixed_size(trainer, int(self.tensors["clock.step"].max()))
        if _module(trainer) and _module_shapes(tensors) != _module_shapes(self.tensors):
            raise self._other_module(trainer)
        for key, tensor in tensors.items():
            if (saved := self.tensors[key]).shape != tensor.shape:
                raise ValueError(f"{key} has the shape {list(saved.shape)}")
            tensor.copy_(saved)
        if _module(trainer) and not _is_close(_probe(trainer), self.tensors["module_probe"]):
            raise self._other_module(trainer)
        _require_in_range(trainer)

    def _restore_the_rest(self, trainer: Trainer) -> None:
        agent, header, tensors = trainer.agent, self.header, self.tensors
        if agent.assist:
            agent.assist.model.restore(self._group("model."))
        if agent.repeats and (repeats := self._group("repeats.")):
            agent.repeats.restore(repeats)
        agent.prior_steps, agent.assists = (
            header["prior_steps"],
            list(map(tuple, tensors["assists"].tolist())),
        )
        trainer.history[:], trainer.seconds = self.history, header["seconds"]
        trainer.own_time_limit = header["own_time_limit"]
        trainer.saves = header["saves"] | (self.noted_at(self.path) if self.path else {})
        played = [
            part.tolist() for part in tensors["played"].split(tensors["played_counts"].tolist())
        ]
        statistics = [
            {name: kept.numpy() for name, kept in self._group(f"statistics.{seed}.").items()}
            for seed in range(len(played))
        ]
        trainer.driver.restore(played, statistics)
        if (audit := trainer.driver.audit) and header["audit"]:
            audit.counts[:], audit.starts[:] = tensors["audit.counts"], tensors["audit.starts"]
            audit.truncation, audit.objection, audit.objection_told = header["audit"]

    def _group(self, prefix: str) -> dict[str, Tensor]:
        found = ((key, kept) for key, kept in self.tensors.items() if key.startswith(prefix))
        return {key.removeprefix(prefix): kept.clone() for key, kept in found}

    def _other_module(self, trainer: Trainer) -> InputError:
        kind = "encoder" if self.config.encoder else "network"
        return InputError(
            f"{getattr(trainer.config, kind)} is not the {kind} of {self.path}, which was trained "
            f"with {getattr(self.config, kind)}."
        )

    @contextmanager
    def _expecting_no_damage(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            raise InputError(f"{self.path} is damaged: {error}") from error


def _open(path: Path) -> Any:
    with path.open("rb") as file:
        start = file.read(8 + len(_SIGNATURE))
    if not start:
        raise InputError(f"{path} is empty.")
    if not _SIGNATURE.startswith(start[8:]):
        raise InputError(f"{path} is not a madqn checkpoint.")
    try:
        return safetensors.safe_open(path, "pt")
    except safetensors.SafetensorError:
        raise InputError(f"{path} is cut off: the file is incomplete. Copy it again.") from None


def _fixed_size(trainer: Trainer, steps: int) -> dict[str, Tensor]:
    """Views of the tensors whose size the config sets. Unused replay slots are left out."""
    agent, reporter, used = (
        trainer.agent,
        trainer.reporter,
        min(steps, trainer.learner.experience.capacity),
    )
    arrays = {
        "assist.due": agent.due,
        "assist.mb_updates": agent.mb_updates,
        "reported.step": reporter.step,
        "reported.episode": reporter.episode,
        "reported.returns": reporter.returns,
        "reported.rewards": reporter.rewards,
        "extra_steps": trainer.driver.extra_steps,
    }
    return {key: torch.from_numpy(array) for key, array in arrays.items()} | {
        key: tensor[:, :used] if key.startswith("replay.") else tensor
        for key, tensor in trainer.learner.saved().items()
    }


def _module(trainer: Trainer) -> SeedModules | None:
    return trainer.learner.network.module if isinstance(trainer.learner, NetworkLearner) else None


def _probe(trainer: Trainer) -> Tensor:
    """The module's outputs for made-up inputs. Other code gives others from the same weights."""
    module, learner = _module(trainer), trainer.learner
    assert module and isinstance(learner, NetworkLearner)
    made_up = torch.arange(4 * torch.Size(module.shape).numel(), device=learner.device).sin()
    return module(learner.state.online.module, made_up.view(1, 4, -1)).cpu()


def _is_close(first: Tensor, second: Tensor) -> bool:
    return first.allclose(
        second, atol=1e-2 * float(second.nan_to_num().abs().max()), equal_nan=True
    )


def _module_shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    keys = ("online.module", "frozen.", "online.layers.0.weight")
    return {key: tensor.shape for key, tensor in tensors.items() if key.startswith(keys)}


def _require_in_range(trainer: Trainer) -> None:
    """Compiled code indexes with these unchecked."""
    actor, replay, _, _ = trainer.learner.experience
    ranges = [(trainer.problem.action_count, [replay.action]), (2**62, [actor.step])]
    if states := trainer.problem.state_count:
        ranges.append((states, [actor.observation, replay.observation, replay.next_observation]))
    for count, tensors in ranges:
        if any(tensor.min() < 0 or tensor.max() >= count for tensor in tensors):
            raise ValueError("a state, action or step is out of range")
