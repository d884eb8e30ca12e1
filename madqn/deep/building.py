"""The first state of a network learner, and the setup of its step."""

import numpy as np
import torch

from madqn.core import streams
from madqn.core.arms import Arms
from madqn.core.learner import Learner, observation_shape
from madqn.core.trees import as_tensors, map_leaves
from madqn.deep import network
from madqn.deep.adam import adam
from madqn.deep.encoder import Encoder
from madqn.deep.moments import Moments
from madqn.deep.state import Coupled, NetworkState, Setup, Tuning
from madqn.planning.smoothing import positions_of

_ACTION_FEATURES = 8


def initial_state(learner: Learner, setup: Setup) -> NetworkState:
    problem, config, prices = learner.problem, learner.config, learner.pricing.prices
    states, outputs = problem.state_count, problem.action_count
    encoder = setup.encoder
    inputs = states or (encoder.width if encoder else observation_shape(problem, config)[0])
    if setup.coupled:
        inputs += prices[0].numel()
        outputs = outputs if setup.coupled.basis is None else len(setup.coupled.basis)
    keys = streams.keys(config.seed_range, stream=1).tolist()
    online = network.initial(keys, inputs, bool(states), [*config.hidden, outputs])
    online = map_leaves(lambda weights: weights.to(learner.device), online)
    online = online._replace(encoder=encoder.initial(config.seeds) if encoder else None)
    steps, ones = learner.experience.walk.step, online.layers[0].bias.new_ones(config.seeds)
    anchors = None
    if states and config.anchored:
        anchors = ones.new_full((*prices.shape[:2], states, problem.action_count), torch.nan)
    blank = torch.zeros_like(learner.experience.walk.observation) if config.standardise else None
    # On the default schedule the first MBUpdate comes so soon that TD updates wait for it.
    late_assist = config.assist_from > 0 or not config.default_schedule
    return NetworkState(
        learner.experience,
        prices,
        online,
        target=map_leaves(torch.clone, online),
        stamps=steps.new_zeros(config.seeds, inputs + 1) if states else None,
        units=network.Units(scale=ones * config.value_scale, shift=ones * 0),
        adam=adam(online),
        anchors=anchors,
        anchored_steps=torch.zeros_like(steps),
        moments=None if blank is None else Moments(blank, blank + 1),
        td_share=ones * late_assist if config.anchored and not states else None,
        frozen=encoder.frozen if encoder else (),
    )


def step_setup(learner: Learner, encoder: Encoder | None) -> Setup:
    problem, config, device = learner.problem, learner.config, learner.device
    coupled, arms = _coupled(learner), problem.arms.count
    lanes = {
        streams.EXPLORE: 1,
        streams.TIE: arms if coupled else problem.action_count,
        streams.OUTCOME: arms,
        streams.OUTCOME_ALIAS: arms,
        streams.START: 1,
        streams.START_ALIAS: 1,
        streams.REPLAY: config.batch_size,
        streams.CONTEXT: config.batch_size if coupled else 0,
    }
    knobs = Tuning(*(getattr(config, name) for name in Tuning._fields))
    tuning = as_tensors(knobs._replace(huber=knobs.huber if config.huber else None), device)
    return Setup(
        as_tensors(learner.rules, device),
        map_leaves(lambda knob: knob.float() if knob.is_floating_point() else knob, tuning),
        None if problem.make_env else as_tensors(problem.simulator, device),
        coupled,
        encoder,
        seeds=torch.arange(config.seeds, device=device)[:, None],
        lanes=torch.cat([first + torch.arange(count) for first, count in lanes.items()]).to(device),
        lane_counts=tuple(lanes.values()),
        actions=problem.action_count,
        guided=config.guided,
        double=config.double,
        masked=problem.masked or bool(problem.outcomes and not problem.outcomes.legal.all()),
    )


def _coupled(learner: Learner) -> Coupled | None:
    pricing, arms = learner.pricing, learner.problem.arms
    if pricing.rule == "none":
        return None
    return Coupled(
        pricing.rule,
        pricing.is_relative(learner.config.discount),
        int(arms.budget) if arms.is_bandit else 0,
        pricing.cost,
        pricing.state_types,
        pricing.references,
        pricing.counts,
        as_tensors(_action_basis(arms), learner.device),
    )


def _action_basis(arms: Arms) -> np.ndarray | None:
    """Chebyshev polynomials of the effort, where every type has the same grid over its range."""
    if arms.levels is None or arms.levels.shape[1] <= _ACTION_FEATURES:
        return None
    positions = 2 * positions_of(arms.levels) - 1
    if not np.allclose(positions, positions[0]):
        return None
    polynomials = np.polynomial.chebyshev.chebvander(positions[0], _ACTION_FEATURES - 1)
    # Damping the wiggly ones makes the network start smooth in the action.
    return np.ascontiguousarray((polynomials / np.arange(1, _ACTION_FEATURES + 1)).T, np.float32)
