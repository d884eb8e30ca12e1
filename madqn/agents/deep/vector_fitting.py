"""Fitting the network to targets at vectors, with most care for the gaps between actions."""

from functools import partial

import torch
from torch import Tensor

from madqn.agents.deep.network import Network
from madqn.agents.deep.state import NetworkState, standardised
from madqn.agents.settings import FitSettings
from madqn.core import streams
from madqn.core.trees import replace_seeds
from madqn.nn.layers import Layer, Layers, huber, in_pieces, mlp
from madqn.nn.moments import Moments, masked_mean
from madqn.nn.regression import regressed

_BATCH = 256
_FEWEST_BATCHES = 12
_GAP_IN_UNITS = 0.5
"""What the network's advantage outputs show for a gap of the mean size."""
_HUBER = 0.1


def fit_vectors(
    state: NetworkState,
    network: Network,
    settings: FitSettings,
    features: Tensor,
    targets: Tensor,
    counted: Tensor,
) -> None:
    """Fit the layers after the encoder to `targets` [seeds, items, actions], at the items that
    are `counted`. Each seed's come first.

    Gaps can be a thousandth of the values' range. So the last layer is split into a value and
    advantages, each at its own scale, and joined again afterwards.
    """
    actor, inputs, counts = state.experience.actor, standardised(state, features), counted.sum(1)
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

    updates = settings.fit_epochs * (counts // _BATCH).clamp(min=_FEWEST_BATCHES) * (counts > 0)
    lanes = torch.arange(int(updates.max()) * _BATCH, device=counts.device)
    drawn = streams.draw(streams.moment(actor.key, -actor.step)[:, None], lanes)
    batches = streams.below(drawn, counts[:, None]).view(len(counts), -1, _BATCH)
    forward, dueling = partial(mlp, layer_norm=network.layer_norm), network.head is not None
    *body, head = state.online.layers
    if not dueling:
        head = Layer(torch.cat(_split(head.weight, 1), 1), torch.cat(_split(head.bias, 2), 2))
    now = in_pieces(partial(forward, (*body, head)), inputs)
    start: Layers = (*body, _matched(head, now, goals.float(), counted))

    def loss(layers: Layers, inputs: Tensor, goals: Tensor, weights: Tensor) -> Tensor:
        return weights * huber(forward(layers, inputs) - goals, _HUBER)

    items = (inputs, goals.float(), weights.float())
    *body, head = regressed(start, loss, items, batches, updates, settings.fit_lr)
    # The units keep their scale, so TD updates go on as they would with no model.
    unit = state.units.scale.view(-1, 1, 1)
    value_size, gap_size = ((size / unit).float() for size in (scale, mean_gap / _GAP_IN_UNITS))
    fitted = (
        *body,
        _scaled_back(head, value_size, gap_size, dueling),
        values.mean.flatten().float(),
    )
    replace_seeds((state.online.layers, state.units.shift), fitted, counts > 0)


def _split(by_action: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    mean = by_action.mean(axis, keepdim=True)
    return mean, by_action - mean


def _scaled_back(head: Layer, value_size: Tensor, gap_size: Tensor, dueling: bool) -> Layer:
    def join(split: Tensor, axis: int) -> Tensor:
        value, advantages = split.tensor_split([1], axis)
        parts = [value_size * value, gap_size * _split(advantages, axis)[1]]
        return torch.cat(parts, axis) if dueling else parts[0] + parts[1]

    return Layer(join(head.weight, 1), join(head.bias, 2))


def _matched(head: Layer, outputs: Tensor, goals: Tensor, counted: Tensor) -> Layer:
    """The head, scaled by regressing `goals` on its `outputs`.

    An output that has not been learned shrinks. Scaled up, its errors would kill hidden units.
    """
    centre = masked_mean(outputs, counted) * (torch.arange(goals.shape[2]) == 0).to(goals)
    products = (
        masked_mean(part * (outputs - centre), counted) for part in (goals, outputs - centre)
    )
    factor = torch.div(*products).nan_to_num(1, 1, 1)
    return Layer(head.weight * factor.mT, (head.bias - centre) * factor)
