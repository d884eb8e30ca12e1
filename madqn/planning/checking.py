"""Calling an MBUpdate, and checking its answer."""

from typing import Any

import torch
from torch import Tensor

from madqn.core.errors import InputError
from madqn.core.mdp import MDP
from madqn.core.pricing import Pricing
from madqn.planning.mbupdate import MBUpdate, Targets


def targets_of(
    update: MBUpdate, q: Tensor, model: MDP, pricing: Pricing, gamma: float, due: Tensor
) -> Targets:
    """Shaped as `q`, and equal to it but for the `due` seeds' legal pairs in the mask."""
    values, mask, prices = _checked(update(q.clone(), model, pricing, gamma), q, pricing.prices)
    mask = mask & (model.legal & due.view(-1, 1, 1))[:, None]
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
