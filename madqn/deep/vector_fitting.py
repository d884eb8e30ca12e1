"""Fitting the network to targets at vectors, with most care for the gaps between actions."""

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.config import Config
from madqn.core.trees import replace_seeds
from madqn.deep import queries
from madqn.deep.moments import Moments, masked_mean
from madqn.deep.network import Layer, Network, outputs
from madqn.deep.regression import regressed
from madqn.deep.state import NetworkState, Setup
from madqn.deep.target import copy_online

_BATCH = 256
_FEWEST_BATCHES = 12
_GAP_IN_UNITS = 0.5
"""What the network's advantage outputs show for a gap of the mean size."""
_HUBER = 0.1


def fit_vectors(
    state: NetworkState,
    setup: Setup,
    config: Config,
    features: Tensor,
    targets: Tensor,
    counts: Tensor,
) -> None:
    """Fit the layers after the encoder to each seed's first `counts` `targets` [seeds, items,
    actions], and copy them to the target network.

    Gaps can be a thousandth of the values' range. So the last layer is split into a value and
    advantages, each at its own scale, and joined again afterwards.
    """
    walk, inputs = state.experience.walk, queries.standardised(state, features)
    counted = torch.arange(targets.shape[1], device=counts.device) < counts[:, None]
    value, advantages = _split(targets, 2)
    gap = advantages.abs().amax(2, keepdim=True)
    values, mean_gap = Moments.of(value, counted), masked_mean(gap, counted)
    scale = values.variance.sqrt().maximum(mean_gap).maximum(1e-4 * values.mean.abs()) + 1e-20
    mean_gap = mean_gap.maximum(1e-5 * scale)
    goals = torch.cat([(value - values.mean) / scale, advantages * _GAP_IN_UNITS / mean_gap], 2)
    # Large gaps are easy to get the right way round, so each counts for less.
    care = 1 / (gap / mean_gap + 1)
    care = care / masked_mean(care, counted).clamp(min=1e-9)
    weights = torch.cat([torch.ones_like(value), care.expand_as(advantages)], 2)

    updates = config.fit_epochs * (counts // _BATCH).clamp(min=_FEWEST_BATCHES) * (counts > 0)
    lanes = torch.arange(int(updates.max()) * _BATCH, device=counts.device)
    drawn = streams.draw(streams.moment(walk.key, -walk.step)[:, None], lanes)
    batches = streams.below(drawn, counts[:, None]).view(len(counts), -1, _BATCH)
    start = _with_split_head(state.online, inputs, goals.float(), counted)
    items = (inputs, goals, weights)
    *body, head = regressed(start, items, batches, _slope, updates, config.fit_lr).layers
    # The units keep their scale, so TD updates go on as they would with no model.
    sizes = ((size / config.value_scale).float() for size in (scale, mean_gap / _GAP_IN_UNITS))
    joined = _joined(head, *sizes)
    fitted = (*body, joined, values.mean.flatten().float())
    replace_seeds((state.online.layers, state.units.shift), fitted, counts > 0)
    copy_online(state, counts > 0)


def _slope(output: Tensor, goal: Tensor, weight: Tensor) -> Tensor:
    return (output - goal).clamp_(-_HUBER, _HUBER).mul_(weight)


def _split(by_action: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    mean = by_action.mean(axis, keepdim=True)
    return mean, by_action - mean


def _joined(head: Layer, value_size: Tensor, gap_size: Tensor) -> Layer:
    def join(split: Tensor, axis: int) -> Tensor:
        value, advantages = split.tensor_split([1], axis)
        return value_size * value + gap_size * _split(advantages, axis)[1]

    return Layer(join(head.weight, 1), join(head.bias, 2))


def _with_split_head(online: Network, inputs: Tensor, goals: Tensor, counted: Tensor) -> Network:
    """The network with outputs laid out as `goals`, and scaled to agree with them best."""
    *body, head = online.layers
    split = Layer(torch.cat(_split(head.weight, 1), 1), torch.cat(_split(head.bias, 2), 2))
    now = outputs(Network((*body, split), None), inputs)
    centre = masked_mean(now, counted) * (torch.arange(goals.shape[2]) == 0).to(goals)
    sizes = (masked_mean(part.abs(), counted) for part in (goals, now - centre))
    factor = torch.div(*sizes).nan_to_num(1, 1).clamp(min=1e-3)
    return Network((*body, Layer(split.weight * factor.mT, (split.bias - centre) * factor)), None)
