"""Exploring by the model of parts: going where an action may do what it does not expect."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.mdp import MDP
from madqn.core.trees import as_tensors
from madqn.models.parts.model import PartsModel
from madqn.models.parts.novelty import novelty
from madqn.models.parts.plan import PartsMDP
from madqn.planning.model_solving import Solve, ordered_sum

_SOLVE = Solve(tolerance=1e-2)
_HOPE = 200
"""The least that an exception is taken to be worth, in ranges of the reward."""
_GREEDY_SHARE, _NOISY = 0.5, 0.3
"""Of the time, that goes to the plain plan in a world that takes over so many nats a step."""
_WORK_A_STEP = 10_000
"""Entries of the MDP, and numbers in the data. A larger model is followed for longer."""


def replan(model: PartsModel, seeds: np.ndarray) -> np.ndarray:
    """Give the seeds a Q to explore by. Returns the steps for which each should keep it."""
    (actor, _, _, known), gamma = model.experience, model.gamma
    batch, steps = model.batch(seeds), np.zeros(len(seeds), np.int64)
    mdp, states = batch.mdp(model.frontier_values(batch), gamma), batch.observations
    chance, hope, starts = (
        np.zeros(mdp.rewards.shape),
        np.zeros(len(seeds)),
        np.zeros(mdp.rewards.shape[:2]),
    )
    for seed, own in batch.mdps.items():
        at, verdict = batch.places[seed], model.verdict(seed)
        key, step = int(actor.key[seed]), int(actor.step[seed])
        if not _is_greedy_spell(verdict.noise, key, step):
            chance[seed, at] = novelty(own.data, own.states[: own.planned], verdict)
        hope[seed] = _hope(own, gamma, key, step)
        np.add.at(starts[seed], at[own.starts], own.data.ended.any() / max(len(own.starts), 1))
        steps[seed] = (own.transitions.nnz + 10 * own.data.rows.size) // _WORK_A_STEP

    q = _hopeful_q(
        mdp,
        known.sampled_q[:, None, states].nan_to_num(),
        gamma,
        *as_tensors((chance, hope, starts), states.device),
    )
    q = q.where(mdp.visited.any(2, keepdim=True), torch.nan)
    for seed in batch.mdps:
        known.sampled_q[seed] = torch.nan
        known.sampled_q[seed, states], known.quota[seed] = q[seed], 0
    return steps


def _hopeful_q(
    mdp: MDP, q: Tensor, gamma: float, chance: Tensor, hope: Tensor, starts: Tensor
) -> Tensor:
    """Where each pair has a `chance` to end in an exception that is worth `hope`."""
    hopeful = replace(
        mdp,
        rewards=mdp.rewards.lerp(hope.view(-1, 1, 1), chance),
        probabilities=mdp.probabilities
        * (1 - chance).flatten().repeat_interleave(mdp.offsets.diff()),
    )
    q = _SOLVE.q_values(q, hopeful, gamma)
    if starts.any():  # The end of an episode is not the end of exploring.
        gains = (mdp.best(q) - mdp.best(_SOLVE.q_values(q, mdp, gamma)))[:, 0]
        ending = (1 - chance) * (1 - mdp.survival) * ordered_sum(gains * starts).view(-1, 1, 1)
        q = _SOLVE.q_values(q, replace(hopeful, rewards=hopeful.rewards + gamma * ending), gamma)
    return q[:, 0]


def _is_greedy_spell(noise: float, key: int, step: int) -> bool:
    """In noise, the laws that the best policy meets need samples too, however familiar."""
    luck = streams.draw(streams.moment(key, math.isqrt(step)), streams.TIE) / streams.RANGE
    return noise > _NOISY and luck < _GREEDY_SHARE


def _hope(mdp: PartsMDP, gamma: float, key: int, step: int) -> float:
    """Beyond the best reward for ever, by an amount whose prior has no scale.

    So no reward or cost that has been seen can end exploring. A draw lasts for many steps.
    """
    rewards, horizon = mdp.rewards[mdp.visits > 0], 1 / max(1 - gamma, 1 / step)
    best = rewards.max(initial=0 if mdp.data.ended.any() else -np.inf) * horizon
    spell = math.isqrt(step // 8)
    luck = (streams.draw(streams.moment(key, spell), streams.NOISE) + 1) / streams.RANGE
    return best + _HOPE / luck * (np.ptp(rewards) or abs(rewards).max() or 1.0)
