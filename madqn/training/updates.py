"""Finding an MBUpdate by name, calling it, and checking its answer."""

import inspect
from typing import Any

import torch
from torch import Tensor

from madqn.core.config import Config
from madqn.core.errors import InputError
from madqn.core.mdp import MDP
from madqn.core.pricing import Pricing
from madqn.planning.arm_solving import SolveArms
from madqn.planning.mbupdate import MBUpdate, Sweeps, Targets
from madqn.planning.pooling import Pooled
from madqn.planning.prioritised import PrioritisedSweeping
from madqn.planning.solving import Solve
from madqn.training.own import imported

BUILT_IN_UPDATES = ("pooled", "solve", "sweeps", "prioritised")


def named_update(config: Config) -> MBUpdate:
    """The MBUpdate that the config names. A name of the form module:name is imported."""
    match config.mb_update:
        case "solve" | "pooled" if config.algorithm.coupling != "none":
            return SolveArms(config.tolerance)
        case "solve":
            return Solve(config.tolerance)
        case "pooled":
            return Pooled(config.tolerance)
        case "sweeps":
            return Sweeps(config.k or Sweeps.k)
        case "prioritised":
            return PrioritisedSweeping(config.k or PrioritisedSweeping.k)
    found = imported("mb_update", config.mb_update, f"{', '.join(BUILT_IN_UPDATES)} or module:name")
    return found() if isinstance(found, type) else found


def with_four_arguments(update: MBUpdate) -> MBUpdate:
    try:
        inspect.signature(update).bind(*range(4))
    except TypeError as error:
        raise InputError(
            f"An MBUpdate must take q, model, pricing and gamma, but: {error}."
        ) from None
    return update


def targets_of(
    update: MBUpdate, q: Tensor, model: MDP, pricing: Pricing, gamma: float, wanted: Tensor
) -> Targets:
    """Shaped as `q`, and equal to it outside the legal pairs that are `wanted` and in the mask."""
    values, mask, prices = _checked(update(q.clone(), model, pricing, gamma), q, pricing.prices)
    mask = mask & (model.legal & wanted)[:, None]
    if not values[mask].isfinite().all():
        raise InputError("The MBUpdate gave targets that are not finite, inside its mask.")
    return Targets(values.where(mask, q), mask, prices)


def _checked(answer: Any, q: Tensor, old_prices: Tensor) -> Targets:
    if not isinstance(answer, tuple) or len(answer) not in (2, 3):
        raise InputError(
            f"An MBUpdate must return Targets(values, mask), not {type(answer).__name__}."
        )
    values, mask, prices = Targets(*answer)
    mask = torch.as_tensor(mask, dtype=torch.bool, device=q.device)

    def shaped(name: str, given: Any, like: Tensor, dtype: torch.dtype) -> Tensor:
        tensor = torch.as_tensor(given, dtype=dtype, device=like.device).detach()
        try:
            return tensor.broadcast_to(like.shape)
        except RuntimeError:
            raise InputError(
                f"Targets.{name} has the shape {list(tensor.shape)}, not {list(like.shape)}."
            ) from None

    return Targets(
        shaped("values", values, q, q.dtype),
        shaped("mask", mask[:, None] if mask.dim() == 3 else mask, q, torch.bool),
        None if prices is None else shaped("prices", prices, old_prices, old_prices.dtype),
    )
