"""A network learner's architecture and first state, and the setup of its step."""

from collections.abc import Sequence

import torch
from gymnasium import spaces

from madqn.agents.deep.imagining import history_length, imagined_states
from madqn.agents.deep.network import Network, OwnNetwork, Units, Weights, dueling_head
from madqn.agents.deep.state import Adam, Hyperparameters, NetworkState, Setup
from madqn.agents.learner import Learner
from madqn.agents.plugins import Plugins, is_own, modules_for_each
from madqn.agents.replay import Priorities
from madqn.agents.settings import AgentSettings
from madqn.arms.couplings import action_basis
from madqn.core import streams
from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.core.trees import as_tensors, map_leaves
from madqn.models.model import Imagined
from madqn.nn.convolution import Convolution
from madqn.nn.layers import Layer, initial_layers, uniform
from madqn.nn.modules import SeedModules
from madqn.nn.moments import Moments
from madqn.nn.thermometer import Thermometer

_WEIGHTS_STREAM = 1


def user_modules(
    problem: Problem, settings: AgentSettings, plugins: Plugins
) -> list[torch.nn.Module]:
    """Each seed's encoder or own network, if there is one."""
    chosen, keys = settings.architecture, _keys(settings)
    if is_own("network", chosen.network):
        return modules_for_each("network", plugins.find("network", chosen.network), problem, keys)
    if chosen.encoder:  # All seeds start from one encoder, as they do from a pretrained one.
        found = plugins.find("encoder", chosen.encoder)
        return modules_for_each("encoder", found, problem, [0]) * settings.seeds
    if chosen.network == "cnn":
        depth = chosen.convolutions
        return modules_for_each("network", lambda seen, _: Convolution(seen, depth), problem, keys)
    return []


def architecture(learner: Learner, modules: Sequence[torch.nn.Module]) -> Network:
    problem, chosen, codec = (
        learner.problem,
        learner.settings.architecture,
        learner.problem.observations,
    )
    shape = codec.space.shape if isinstance(codec.space, spaces.Box) else (codec.width,)
    if is_own("network", chosen.network):
        own = SeedModules(modules, shape, "network", learner.device)
        if own.width != problem.action_count or own.initial is None:
            raise InputError(
                f"The network must have weights to train, and give one value for each of the "
                f"{problem.action_count} actions; it gives {own.width}."
            )
        return OwnNetwork(False, None, None, None, own, codec)
    basis = action_basis(problem.arms)
    head = None if basis is None else torch.from_numpy(basis)
    if chosen.dueling and head is None:  # The first polynomial of an effort is a value already.
        head = dueling_head(problem.action_count)
    fixed = (
        None
        if head is None
        else Layer(head.T.contiguous()[None], head.new_zeros(1, 1, head.shape[1]))
    )
    encoder = SeedModules(modules, shape, "encoder", learner.device) if modules else None
    reads_parts = problem.state_count and not chosen.embedding
    thermometer = Thermometer.of([size for _, size in codec.ranges]) if reads_parts else None
    fixed, thermometer = map_leaves(lambda part: part.to(learner.device), (fixed, thermometer))
    return Network(chosen.layer_norm, fixed, encoder, thermometer)


def initial_state(learner: Learner, network: Network) -> NetworkState:
    settings, experience, prices = learner.settings, learner.experience, learner.pricing.prices
    online = map_leaves(
        lambda weights: weights.to(learner.device), _initial_weights(learner, network)
    )
    states, steps = learner.problem.state_count, experience.actor.step
    ones = torch.ones_like(steps, dtype=torch.float32)
    mean, square = (map_leaves(torch.zeros_like, online) for _ in range(2))
    blank = torch.zeros_like(experience.actor.observation)
    with learner.device:
        priorities = (
            Priorities.blank(settings.seeds, experience.capacity)
            if settings.replay.prioritised
            else None
        )
    fitted_q = None
    if states and settings.anchored:
        fitted_q = ones.new_full(
            (*prices.shape[:2], states, learner.problem.action_count), torch.nan
        )
    imagined, history = None, _history_width(learner)
    if count := imagined_states(learner.problem, settings):
        imagined = Imagined(
            blank.new_zeros(settings.seeds, count, blank.shape[2] + history),
            ones.new_zeros(settings.seeds, count, learner.problem.action_count),
            ones.new_zeros(settings.seeds, count),
            ones.new_zeros(settings.seeds, count),
        )
    # On the default schedule the first MBUpdate comes so soon that TD updates wait for it.
    late_assist = settings.schedule.assist_from > 0 or not settings.schedule.default_schedule
    return NetworkState(
        experience,
        priorities,
        learner.coupling,
        online,
        target=map_leaves(torch.clone, online),
        stamps=None if online.embedding is None else steps.new_zeros(online.embedding.shape[:2]),
        units=Units(scale=ones * settings.architecture.value_scale, shift=ones * 0),
        adam=Adam(mean, square, ones.new_ones(settings.seeds, 2)),
        moments=Moments(blank, blank + 1) if settings.architecture.standardise else None,
        fitted_q=fitted_q,
        fitted_at=torch.zeros_like(steps),
        td_share=ones * late_assist if settings.anchored and not states else None,
        history_scale=ones.new_zeros(settings.seeds, 1, history) if history else None,
        imagined=imagined,
    )


def step_setup(learner: Learner, network: Network) -> Setup:
    problem, settings, device = learner.problem, learner.settings, learner.device
    arms, batch = problem.arms.count, settings.replay.batch_size
    imagines = bool(imagined_states(problem, settings))
    lanes = {
        streams.EXPLORE: 1,
        streams.TIE: problem.action_count if problem.episodic else arms,
        streams.OUTCOME: arms,
        streams.OUTCOME_ALIAS: arms,
        streams.START: 1,
        streams.START_ALIAS: 1,
        streams.REPLAY: batch,
        streams.CONTEXT: 1 if problem.episodic else batch,
        streams.NETWORK_NOISE: 4,
        streams.IMAGINED: settings.assist.imagined if imagines else 1,
    }
    td = Hyperparameters(*(getattr(settings.td, name) for name in Hyperparameters._fields))
    td = as_tensors(td._replace(huber=td.huber if settings.td.huber else None), device)
    discounts = [settings.gamma**power for power in range(settings.replay.n_step + 1)]
    return Setup(
        network,
        as_tensors(learner.rules, device),
        map_leaves(lambda number: number.float() if number.is_floating_point() else number, td),
        torch.tensor(discounts, dtype=torch.float64, device=device),
        as_tensors(problem.simulator, device) if problem.simulated else None,
        seeds=torch.arange(settings.seeds, device=device)[:, None],
        lanes=torch.cat([first + torch.arange(count) for first, count in lanes.items()]).to(device),
        lane_counts=tuple(lanes.values()),
        actions=problem.action_count,
        guided=bool(settings.guided and problem.state_count),
        double=settings.td.double,
        # In the user's own loop, a numbered state may get a mask at any time.
        masked=problem.masked
        or not problem.legal.all()
        or (problem.external and problem.episodic and bool(problem.state_count)),
        history=history_length(problem, settings),
        imagines=imagines,
    )


def _initial_weights(learner: Learner, network: Network) -> Weights:
    problem, module = learner.problem, network.module.initial if network.module else None
    if isinstance(network, OwnNetwork):
        return Weights((), None, module)
    generators = [torch.Generator().manual_seed(key) for key in _keys(learner.settings)]
    outputs = problem.action_count if network.head is None else network.head.weight.shape[2]
    sizes = [*learner.settings.architecture.hidden, outputs]
    if network.thermometer:
        return Weights(initial_layers(generators, [len(network.thermometer.size), *sizes]), None)
    if not problem.state_count:
        inputs = network.encoder.width if network.encoder else problem.observation_shape[0]
        first, *rest = initial_layers(generators, [inputs, *sizes])
        # A history starts with no weight, so that Q does not jump when it is first read.
        padded = torch.nn.functional.pad(first.weight, (0, _history_width(learner)))
        return Weights((first._replace(weight=padded), *rest), None, module)
    rows = problem.state_count + (0 if problem.episodic else learner.pricing.prices[0].numel()) + 1
    return Weights(initial_layers(generators, sizes), uniform(generators, rows, sizes[0], 0.5))


def _history_width(learner: Learner) -> int:
    problem = learner.problem
    length = history_length(problem, learner.settings)
    return length and length * (problem.observations.width + problem.action_count)


def _keys(settings: AgentSettings) -> list[int]:
    return streams.keys(settings.seed_range, _WEIGHTS_STREAM).tolist()
