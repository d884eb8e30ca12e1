"""The second half of a step: a TD update from replay, and the slow update of the indices."""

from contextlib import nullcontext

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.experience import Replay
from madqn.core.formulas import bellman_target, price_rate
from madqn.core.trees import leaves, map_leaves
from madqn.deep import queries
from madqn.deep.acting import only_legal
from madqn.deep.adam import descend
from madqn.deep.network import Network, backward, forward, product
from madqn.deep.state import Coupled, Draws, NetworkState, Setup
from madqn.deep.target import ask_target, catch_up


def td_update(state: NetworkState, setup: Setup, draws: Draws, active: Tensor) -> None:
    """MAQL Algorithm 3's gradient step, for the seeds whose turn it is."""
    walk, replay, _, _ = state.experience
    tuning, coupled = setup.tuning, setup.coupled
    due = active & (walk.step > tuning.learning_starts) & (walk.step % tuning.train_every == 0)
    if state.td_share is not None:
        due = due & (state.td_share > 0)
    capacity, width = replay.reward.shape[1] - 1, replay.reward.shape[2]
    steps = walk.step[:, None]
    drawn = streams.below(draws.replay, steps.clamp(max=capacity) * width)
    taken_at = (steps - 1 - drawn // width).clamp(min=0)
    place = (setup.seeds, taken_at % capacity, drawn % width)
    batch = Replay(*(column[place] for column in replay))
    context = torch.zeros_like(drawn)
    if coupled:
        context = streams.below(
            draws.context, coupled.counts[coupled.state_types[batch.observation]]
        )

    target = _td_target(state, setup, batch, context)
    if state.anchors is not None:
        anchor = state.anchors[setup.seeds, context, batch.observation, batch.action]
        target = anchor.where((taken_at < state.anchored_steps[:, None]) & ~anchor.isnan(), target)
    error = _descend(state, setup, batch, context, target, due)
    walk.loss.add_((error * state.units.scale[:, None]).double().square().sum(1) * due)
    walk.updates.add_(due * error.shape[1])

    if coupled and coupled.rule != "lagrange":
        turn = due & (walk.step % setup.rules.price_every < tuning.train_every)
        _move_prices(state, setup, coupled, coupled.state_types[batch.observation], context, turn)


def _td_target(state: NetworkState, setup: Setup, batch: Replay, context: Tensor) -> Tensor:
    observation, coupled = batch.next_observation, setup.coupled
    ahead = ask_target(state, setup, observation, context)
    ranking = queries.ask(state, setup, observation, context) if setup.double else ahead
    if coupled and coupled.rule == "gittins":
        best = ahead[..., 1]
    else:
        chosen = only_legal(ranking, observation, state, setup).argmax(2, keepdim=True)
        best = ahead.gather(2, chosen)[..., 0]
    best, charge = state.units.q(best), torch.zeros_like(batch.reward)
    if coupled:
        kind = coupled.state_types[observation]
        price = state.prices[setup.seeds, context, kind]
        charge = price * coupled.cost[kind, batch.action]
        if coupled.rule == "gittins":
            best = best.maximum(price)
        if coupled.relative:
            own = state.units.q(
                ask_target(state, setup, coupled.references[context, kind], context)
            )
            charge = charge + (own[..., 0] + own[..., 1]) * 0.5
    return bellman_target(batch.reward, charge, setup.rules.gamma * ~batch.terminated, best).float()


def _descend(
    state: NetworkState, setup: Setup, batch: Replay, context: Tensor, target: Tensor, due: Tensor
) -> Tensor:
    """One step of Adam towards `target`. Returns the errors, in the network's units."""
    online, tuning, coupled = state.online, setup.tuning, setup.coupled
    trained = None if online.encoder is None else online.encoder.detach().requires_grad_()
    with nullcontext() if trained is None else torch.enable_grad():
        inputs = queries.inputs(
            state, setup, online._replace(encoder=trained), batch.observation, context
        )
    values, chosen = forward(online, inputs), batch.action[..., None]
    error = queries.by_action(coupled, values[-1]).gather(2, chosen)[..., 0] - state.units.output(
        target
    )
    pull = error if tuning.huber is None else error.clamp(-tuning.huber, tuning.huber)
    is_chosen = chosen == torch.arange(setup.actions, device=chosen.device)
    slope = (pull * (1 / pull.shape[1]))[..., None] * is_chosen
    layers, into = backward(online, values, queries.by_output(coupled, slope))

    rows = (setup.seeds, queries.row_numbers(coupled, batch.observation, context))
    gradient = by_use = Network(layers, None)
    if trained is not None:
        gradient = by_use = Network(layers, None, *torch.autograd.grad(inputs, trained, into))
    elif into is not None:
        uses, same = queries.unsummed(coupled, into), rows[1][:, :, None] == rows[1][:, None]
        gradient, by_use = Network(layers, product(same.float(), uses)), Network(layers, uses)
        catch_up(state, setup, rows, due)
    if tuning.max_grad_norm is not None:
        gradient = _clipped(gradient, by_use, tuning.max_grad_norm)
    lr = tuning.lr if state.td_share is None else tuning.lr * state.td_share
    descend(online, state.adam, gradient, rows, lr, due)
    return error


def _clipped(gradient: Network, by_use: Network, limit: Tensor) -> Network:
    """Multiplying by `by_use`, where repeats are not yet summed, counts each embedding row once."""
    pairs = zip(leaves(gradient), leaves(by_use), strict=True)
    square = torch.stack([(a * b).sum((1, 2), dtype=torch.float64) for a, b in pairs]).sum(0)
    factor = (limit * square.float().clamp(min=1e-30).rsqrt()).clamp(max=1).view(-1, 1, 1)
    return map_leaves(factor.mul, gradient)


def _move_prices(
    state: NetworkState, setup: Setup, coupled: Coupled, kind: Tensor, context: Tensor, turn: Tensor
) -> None:
    """The talk's Eq. 10, for the reference states that the batch drew."""
    reference, place = coupled.references[context, kind], (setup.seeds, context, kind)
    q = state.units.q(queries.ask(state, setup, reference, context))
    resting = state.prices[place] if coupled.rule == "gittins" else q[..., 0]
    step = state.experience.walk.step.clamp(min=1).double()
    rate = price_rate(step, step.log(), setup.rules.beta) * turn
    state.prices[place] = state.prices[place] + rate[:, None] * (q[..., 1] - resting)
