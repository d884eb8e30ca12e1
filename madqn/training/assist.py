"""Calling an MBUpdate, and bringing its answer to the learner."""

import pkgutil
from typing import Any

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.config import Config
from madqn.core.empirical import EmpiricalModel, Estimate
from madqn.core.errors import InputError
from madqn.core.learner import Learner
from madqn.planning.arm_solving import SolveArms
from madqn.planning.exploration import sample_outlook
from madqn.planning.mbupdate import MBUpdate, Sweeps, Targets
from madqn.planning.pooling import Pooled
from madqn.planning.prioritised import PrioritisedSweeping
from madqn.planning.solving import Solve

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
            return Sweeps(config.k)
        case "prioritised":
            return PrioritisedSweeping(config.k)
    try:
        found = pkgutil.resolve_name(config.mb_update)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"mb_update={config.mb_update!r} cannot be loaded: {error}. "
            f"Use {', '.join(BUILT_IN_UPDATES)} or module:name."
        ) from error
    if not callable(found):
        raise InputError(f"mb_update={config.mb_update!r} is not a function. Use module:name.")
    return found() if isinstance(found, type) else found


class Assist:
    def __init__(self, learner: Learner) -> None:
        problem, self.learner = learner.problem, learner
        assert problem.state_count
        shape = (learner.config.seeds, problem.state_count, problem.action_count)
        self.model = EmpiricalModel(*shape, learner.device)

    def count(self) -> None:
        experience = self.learner.experience
        self.model.absorb(experience.replay, experience.walk.step)

    def run(self, update: MBUpdate, due: Tensor) -> float:
        """Assist the seeds that are `due`. Returns how far their targets were from their Q."""
        learner = self.learner
        compact = getattr(update, "seen_states_only", False) and learner.pricing.rule == "none"
        model = self._estimate(compact)
        states = model.state_ids
        pricing = learner.pricing.at(states)
        q = learner.q_values(states)
        answer = update(q.clone(), model, pricing, learner.config.discount)
        values, mask, prices = _checked(answer, q, pricing.prices)
        mask = mask & model.legal[:, None] & due.view(-1, 1, 1, 1)
        if not values[mask].isfinite().all():
            raise InputError("The MBUpdate gave targets that are not finite, inside its mask.")
        values = values.where(mask, q)
        learner.fit(states, values, mask)
        if prices is not None:
            learner.pricing.prices[due] = prices[due]
        return float((values - q).abs().sum() / mask.sum().clamp(min=1))

    def guide(self, due: Tensor) -> None:
        """Give the seeds that are `due` a new outlook to explore by."""
        walk, _, _, atlas = self.learner.experience
        assert atlas is not None
        model = self._estimate(compact=True)
        old, moment = atlas.outlook[:, model.state_ids], streams.moment(walk.key, -1 - walk.step)
        outlook, optimism, quota = sample_outlook(model, old, self.learner.config.discount, moment)
        atlas.outlook[:, model.state_ids] = outlook.where(due.view(-1, 1, 1), old)
        atlas.optimism[due], atlas.quota[due] = optimism[due], quota[due]

    def _estimate(self, compact: bool) -> Estimate:
        atlas, model = self.learner.experience.atlas, self.model
        assert atlas is not None
        every = torch.arange(model.shape[1], device=self.learner.device)
        return model.estimate(model.seen_states() if compact else every, atlas.legal)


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
