"""What makes two problems the same one: their content, where it is known, and not their names."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from madqn.training.presets import as_json
from madqn.training.settings import Config

Identity = dict[str, Any]
"""JSON. Problems are the same where these are equal."""

_STRUCTURE = ("observations", "actions", "arms.coupling", "arms.budget")


def content(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Identity:
    """From what `storage.pack` gives. A grid over real actions is a choice of the method's."""
    match description.get("actions"):
        case ["Grid", box, _]:
            description, arrays = {**description, "actions": box}, {}
    structure = as_json([description.get(name) for name in _STRUCTURE])
    digest = hashlib.sha256(structure.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].shape}".encode())
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return {"model": digest.hexdigest(), "known": "outcomes.reward" in arrays}


def identify(config: Config, contents: Identity) -> Identity:
    """Where the true model is not at hand, the name and the options stand in for it."""
    identity = {name: getattr(config, name) for name in ("gamma", "time_limit", "action_mask")}
    if not contents["known"]:
        name = config.env.strip("<>").rpartition(":")[2]
        registered = gymnasium.registry[name].kwargs if name in gymnasium.registry else {}
        options = registered | config.env_kwargs | {"render_mode": None}
        identity |= {"env": name, "env_kwargs": json.loads(as_json(options))}
    return identity | contents


def difference(first: tuple[Config, Identity], second: tuple[Config, Identity]) -> str:
    """In words, for problems that are not the same."""
    (ours, our_identity), (theirs, their_identity) = first, second
    same_model = all(
        our_identity.get(name) == their_identity.get(name)
        for name in ("model", "env", "env_kwargs")
    )
    names = ["gamma", "time_limit", "action_mask"]
    for name in names if same_model else ["env", "env_kwargs", *names]:
        if (one := as_json(getattr(ours, name))) != (other := as_json(getattr(theirs, name))):
            return f"{name} is {one} in one and {other} in the other"
    return f"both are called {ours.env}, but their transitions, rewards or spaces differ"
