"""A whole run in one safetensors file: tensors, and JSON for the rest. Nothing in it is code."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from madqn.core.config import Config
from madqn.core.errors import InputError
from madqn.core.memory import is_out_of_memory
from madqn.core.trees import as_tensors, named_tensors
from madqn.core.writing import replacing
from madqn.deep.learner import NetworkLearner
from madqn.problems import storage
from madqn.training.evaluation.measures import Measures
from madqn.training.own import Own
from madqn.training.presets import as_json
from madqn.training.trainer import Trainer

FORMAT = 3
"""Each format only adds settings and tensors."""
FILE_NAME = "checkpoint.safetensors"

_SIGNATURE = b'{"__metadata__":{"madqn":'
_WHOLE_COLUMNS = ("seed", "step", "episode", "mb_updates", "extra_steps", "cut_at")


def save(trainer: Trainer, path: Path) -> None:
    """The old file stays whole until the new one is."""
    description, arrays = storage.pack(trainer.problem, trainer.config.env)
    columns = list(dict.fromkeys(name for row in trainer.history for name in row))
    table = [[row.get(name, np.nan) for name in columns] for row in trainer.history]
    tensors = _fixed_size(trainer, int(trainer.clocks[0].max())) | {
        "history": torch.tensor(table, dtype=torch.float64),
        "assists": torch.tensor(trainer.assists, dtype=torch.float64),
        "played": torch.tensor([*itertools.chain(*trainer.driver.played)], dtype=torch.int64),
        "played_counts": torch.tensor([len(actions) for actions in trainer.driver.played]),
    }
    driver, audit = trainer.driver, trainer.driver.audit
    tensors["extra_steps"] = torch.tensor(driver.extra_steps)
    for seed, statistics in enumerate(driver.statistics):
        tensors |= {f"statistics.{seed}.{k}": torch.tensor(v) for k, v in statistics.items()}
    if audit:
        tensors |= {
            "audit.counts": torch.tensor(audit.counts),
            "audit.starts": torch.tensor(audit.starts),
        }
    if trainer.config.encoder:
        tensors["encoder_probe"] = _encoder_probe(trainer)
    if trainer.assist:
        tensors |= {f"model.{name}": kept for name, kept in trainer.assist.tensors().items()}
    tensors |= {f"problem.{name}": torch.from_numpy(array) for name, array in arrays.items()}
    header = {
        "format": FORMAT,
        "config": trainer.config.model_dump(),
        "problem": description,
        "columns": columns,
        "seconds": trainer.seconds,
        "own_time_limit": trainer.own_time_limit,
        "audit": audit and [audit.truncation, audit.objection, audit.objection_told],
    }
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as file:
        try:
            safetensors.torch.save_file(tensors, file, {"madqn": as_json(header)})
        except safetensors.SafetensorError as error:
            raise OSError(error) from error


def located(path: Path | str) -> Path:
    """`path` is the file or the run's folder."""
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"There is no run at {path}: {file.name} does not exist.")
    return file


class Checkpoint:
    """An open file. Tensors are read when asked for."""

    def __init__(self, path: Path | str) -> None:
        self.path = located(path)
        self._file = _open(self.path)
        try:
            self.header = json.loads(self._file.metadata()["madqn"])
            if self.header["format"] > FORMAT:
                raise InputError(
                    f"{self.path} is from a newer version of madqn (format "
                    f"{self.header['format']}; this one reads up to {FORMAT}). Upgrade madqn."
                )
            self.config = Config(**self.header["config"])
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(error) from None

    @property
    def history(self) -> list[Measures]:
        return [
            {
                name: int(value) if name in _WHOLE_COLUMNS else value
                for name, value in zip(self.header["columns"], row, strict=True)
                if not np.isnan(value)
            }
            for row in self._file.get_tensor("history").tolist()
        ]

    @property
    def problem_arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self._group("problem.").items()}

    def trainer(self, config: Config, own: Own) -> Trainer:
        """The saved trainer, going on under `config`. `own.env` may be the user's name for it."""
        try:
            limit = self.header.get("own_time_limit", storage.UNKNOWN)
            problem = storage.unpack(
                self.header["problem"], self.problem_arrays, config, own.env, limit
            )
            trainer = Trainer(problem, config, own)
            trainer.own_time_limit = limit
            self._restore(trainer)
        except InputError:
            raise
        except (
            KeyError,
            RuntimeError,
            TypeError,
            ValueError,
            safetensors.SafetensorError,
        ) as error:
            if is_out_of_memory(error):
                raise
            raise self._damaged(error) from error
        return trainer

    def _restore(self, trainer: Trainer) -> None:
        read = self._file.get_tensor
        tensors = _fixed_size(trainer, int(read("experience.walk.step").max()))
        if trainer.config.encoder and _encoder_shapes(tensors) != _encoder_shapes(
            {name: read(name) for name in self._file.keys() if _of_encoder(name)}  # noqa: SIM118
        ):
            raise self._other_encoder(trainer)
        if self.header["format"] < 3:
            del tensors["ledger.reported_rewards"]
            trainer.ledger.reported_rewards[:] = read("ledger.reported_earnings").numpy()
        for name, tensor in tensors.items():
            if (saved := read(name)).shape != tensor.shape:
                raise ValueError(f"{name} has the shape {list(saved.shape)}")
            tensor.copy_(saved)
        if trainer.config.encoder and not _is_close(_encoder_probe(trainer), read("encoder_probe")):
            raise self._other_encoder(trainer)
        _require_in_range(trainer)
        if trainer.assist:
            trainer.assist.restore(self._group("model."))
        trainer.history[:], trainer.seconds = self.history, self.header["seconds"]
        trainer.assists = [tuple(pair) for pair in read("assists").tolist()]
        played = [part.tolist() for part in read("played").split(read("played_counts").tolist())]
        statistics = [
            {name: kept.numpy() for name, kept in self._group(f"statistics.{seed}.").items()}
            for seed in range(len(played))
        ]
        trainer.driver.restore(played, statistics)
        if self.header["format"] >= 3:
            trainer.driver.extra_steps[:] = read("extra_steps").numpy()
            if audit := trainer.driver.audit:
                audit.counts[:], audit.starts[:] = read("audit.counts"), read("audit.starts")
                audit.truncation, audit.objection, audit.objection_told = self.header["audit"]

    def _group(self, prefix: str) -> dict[str, Tensor]:
        names = [name for name in self._file.keys() if name.startswith(prefix)]  # noqa: SIM118
        return {name.removeprefix(prefix): self._file.get_tensor(name).clone() for name in names}

    def _other_encoder(self, trainer: Trainer) -> InputError:
        return InputError(
            f"{trainer.config.encoder} is not the encoder of {self.path}, which was trained with "
            f"{self.config.encoder}."
        )

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"{self.path} is damaged: {error}")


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
    tensors = dict(named_tensors(trainer.learner.state))
    for name, tensor in tensors.items():
        if name.startswith("experience.replay."):
            tensors[name] = tensor[:, : min(steps, tensor.shape[1] - 1)]
    return tensors | dict(named_tensors(as_tensors(trainer.ledger, torch.device("cpu")), "ledger"))


def _encoder_probe(trainer: Trainer) -> Tensor:
    """Features of made-up observations. Other code gives others from the same weights."""
    learner = trainer.learner
    assert isinstance(learner, NetworkLearner) and learner.setup.encoder
    encoder, weights = learner.setup.encoder, learner.state.online.encoder
    made_up = torch.arange(4 * encoder.inputs, device=learner.device).sin().view(1, 4, -1)
    return encoder(weights, made_up).detach().cpu()


def _is_close(first: Tensor, second: Tensor) -> bool:
    return first.allclose(
        second, atol=1e-2 * float(second.nan_to_num().abs().max()), equal_nan=True
    )


def _of_encoder(name: str) -> bool:
    return name.startswith(("online.encoder", "frozen.", "online.layers.0.weight"))


def _encoder_shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items() if _of_encoder(name)}


def _require_in_range(trainer: Trainer) -> None:
    """Compiled code indexes with these unchecked."""
    walk, replay, arrival, _ = trainer.learner.experience
    ranges = [(trainer.problem.action_count, [walk.action, replay.action]), (2**62, [walk.step])]
    if states := trainer.problem.state_count:
        seen = [walk.observation, replay.observation, replay.next_observation, arrival.restart]
        ranges.append((states, [*seen, arrival.next_observation]))
    for count, tensors in ranges:
        if any(tensor.min() < 0 or tensor.max() >= count for tensor in tensors):
            raise ValueError("a state, action or step is out of range")
