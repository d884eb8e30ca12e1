"""Reading checkpoints of formats 1 to 4 as format 5. Nothing else knows of them."""

import re
from typing import Any

import torch
from torch import Tensor

from madqn.problems.storage import UNKNOWN

_SETTINGS = {
    "assist_gap": 20,
    "assist_growth": 0.05,
    "prototypes": 32_768,
    "standardise": False,
    "gradient_steps": 1,
    "model": "auto",
    "network": "mlp",
    "layer_norm": False,
    "dueling": False,
    "n_step": 1,
    "prioritised": False,
    "keep_best": False,
}
"""What runs did before there was a setting for it."""

_KEYS = {
    r"experience\.walk\.(step|episode|episode_step)": r"clock.\1",
    r"experience\.walk\.observation": "observation",
    r"experience\.walk\.(\w+)": r"totals.\1",
    r"experience\.replay\.(\w+)": r"replay.\1",
    r"experience\.atlas\.outlook": "pairs.sampled_q",
    r"experience\.atlas\.(\w+)": r"pairs.\1",
    r"(.+)\.encoder": r"\1.module",
    "encoder_probe": "module_probe",
    "stamps": "target.stamps",
    "anchors": "fitted.q",
    "anchored_steps": "fitted.step",
    r"ledger\.(due|mb_updates)": r"assist.\1",
    r"ledger\.reported_earnings": "reported.returns",
    r"ledger\.reported_(\w+)": r"reported.\1",
}


Saved = tuple[dict[str, Any], dict[str, Tensor]]


def migrated(header: dict[str, Any], tensors: dict[str, Tensor]) -> Saved:
    if header["format"] < 3:
        header, tensors = _as_format_3(header, tensors)
    if header["format"] < 4:
        header, tensors = _as_format_4(header, tensors)
    return _as_format_5(header, tensors)


def _as_format_5(header: dict[str, Any], tensors: dict[str, Tensor]) -> Saved:
    """The run goes on with no imagined states. Its dynamics were of another form, and the next
    MBUpdate learns them anew from the replay buffer."""
    if "model.trust" in tensors:
        blank = torch.zeros_like(tensors["clock.step"])
        record = {"trust": tensors["model.trust"].float(), "failures": blank, "tried_at": blank}
        tensors |= {f"model.record.{name}": kept for name, kept in record.items()}
    return header | {"config": header["config"] | {"imagined": 0, "convolutions": 1}}, tensors


def _as_format_4(header: dict[str, Any], tensors: dict[str, Tensor]) -> Saved:
    """`auto` went by the type of the space, and the run goes on with the model that it had."""
    config = header["config"] | {"embedding": True, "memory": 0}
    if config["model"] == "auto" and {"model.keys", "model.trust"} & tensors.keys():
        config["model"] = "counts" if "model.keys" in tensors else "dynamics"
    if "pairs.quota" in tensors:
        blank = torch.zeros(tensors["pairs.visits"].shape[::2], dtype=torch.float64)
        tensors |= {"pairs.noisiness": blank + 1, "pairs.reluctance": blank}
    for name in ("changed_at", "changes") if "model.keys" in tensors else ():
        tensors[f"model.{name}"] = torch.zeros_like(tensors["model.counted"])
    return header | {"config": config}, tensors


def _as_format_3(header: dict[str, Any], old: dict[str, Tensor]) -> Saved:
    tensors = {_renamed(key): tensor for key, tensor in old.items()}
    tensors["reported.rewards"] = tensors["reported.returns"]
    tensors["extra_steps"] = torch.zeros_like(tensors["clock.step"])
    tensors["replay.truncated"] = _truncated(tensors)
    config = _SETTINGS | header["config"] | {"huber": header["config"].get("huber") or 0}
    added = {"id": str(header["seconds"]), "own_time_limit": UNKNOWN, "prior_steps": 0, "saves": {}}
    return header | added | {"config": config, "audit": None, "journalled": False}, tensors


def _renamed(key: str) -> str:
    for pattern, new in _KEYS.items():
        if match := re.fullmatch(pattern, key):
            return match.expand(new)
    return key


def _truncated(tensors: dict[str, Tensor]) -> Tensor:
    """Where the next stored step does not start from this one's end."""
    here, there, ended = (
        tensors[f"replay.{name}"] for name in ("observation", "next_observation", "terminated")
    )
    jumps = here.roll(-1, 1) != there
    return (jumps.any(3) if jumps.dim() == 4 else jumps) & ~ended
