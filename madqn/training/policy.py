"""A trained policy as a plain torch module, for deployment."""

import copy
import math
from functools import reduce

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from madqn.agents.agent import BatchAgent
from madqn.agents.deep import history
from madqn.agents.deep.history import Episodes
from madqn.agents.deep.learner import NetworkLearner
from madqn.agents.recalled import Recalled
from madqn.core.errors import InputError
from madqn.core.spaces import Codec
from madqn.nn.moments import Moments


class GreedyPolicy(nn.Module):
    """From a batch of observations to a batch of actions.

    A finite space, or a Box, keeps its shape, and a finite Tuple or Dict is a row of its numbers.
    Any other observation is as `gymnasium.spaces.flatten` gives it.

    With memory, `earlier` [batch, steps, ...] has the episode's observations so far, oldest first.
    Without that, each row of the batch goes on from the last call, until `reset`; but an exported
    or traced module keeps nothing between calls.
    """

    actions: Tensor

    def __init__(self, q_values: "Values", actions: Codec, recalled: Recalled | None) -> None:
        super().__init__()
        self.recalled = recalled
        self._trails: Tensor | None = None
        self._episodes = q_values.episodes()
        self.q_values = q_values
        self.dimensions = [size for _, size in actions.ranges]
        every = actions.decode_all(np.arange(actions.count or 0))
        self.register_buffer("actions", torch.from_numpy(every))

    def forward(
        self, observation: Tensor, action_mask: Tensor | None = None, earlier: Tensor | None = None
    ) -> Tensor:
        if action_mask is not None:
            action_mask = self._over_all_actions(torch.as_tensor(action_mask))
        keeps = earlier is None and not (torch.compiler.is_exporting() or torch.jit.is_tracing())
        observation, episodes = torch.as_tensor(observation), self._episodes
        if not keeps:
            episodes = self._replayed(earlier)
        q = self.q_values(observation, action_mask, episodes)
        if self.recalled is not None:
            q = self.recalled(self._remembered(self.recalled, observation, earlier, keeps), q)
        if action_mask is not None:
            q = q.masked_fill(action_mask == 0, -torch.inf)
        return self.actions.index_select(0, q.argmax(1))

    def reset(self) -> None:
        """Forget the observations so far, as episodes start."""
        self._trails = self._episodes.last = None

    def _replayed(self, earlier: Tensor | None) -> Episodes:
        """The actions that were taken at `earlier` are supposed to be its own."""
        episodes = self.q_values.episodes()
        if earlier is not None and episodes.width:
            for step in torch.as_tensor(earlier).unbind(1):
                self.q_values(step, None, episodes)
        return episodes

    def _remembered(
        self, table: Recalled, observation: Tensor, earlier: Tensor | None, keeps: bool
    ) -> Tensor:
        latest, trails = self.q_values.stored(observation), None
        if keeps and self._trails is not None and len(self._trails) == len(latest):
            trails = self._trails
        for step in () if earlier is None else torch.as_tensor(earlier).unbind(1):
            trails = table.advanced(trails, self.q_values.stored(step))
        trails = table.advanced(trails, latest)
        if keeps:
            self._trails = trails
        return trails

    def _over_all_actions(self, mask: Tensor) -> Tensor:
        """As `legal_actions`, for a batch."""
        mask = torch.atleast_2d(mask).flatten(1) != 0
        if mask.shape[1] != sum(self.dimensions):
            return _batch(mask, (math.prod(self.dimensions),), "action mask")
        return reduce(
            lambda legal, part: (legal[:, :, None] & part[:, None]).flatten(1),
            mask.split(self.dimensions, 1),
        )


class TableValues(nn.Module):
    table: Tensor
    lows: Tensor
    sizes: Tensor
    strides: Tensor

    def __init__(self, table: Tensor, observations: Codec) -> None:
        super().__init__()
        self.register_buffer("table", table)
        lows, sizes = zip(*observations.ranges, strict=True)
        strides = [math.prod(sizes[place + 1 :]) for place in range(len(sizes))]
        for name, values in (("lows", lows), ("sizes", sizes), ("strides", strides)):
            self.register_buffer(name, torch.tensor(values))
        shape = observations.space.shape
        self.shape = (len(self.lows),) if shape is None else shape

    def forward(
        self,
        observation: Tensor,
        action_mask: Tensor | None = None,
        episodes: Episodes | None = None,
    ) -> Tensor:
        return self.table.index_select(0, self.stored(observation)[:, 0])

    def episodes(self) -> Episodes:
        return Episodes(0, 0)

    def stored(self, observation: Tensor) -> Tensor:
        """[batch, 1] of state numbers."""
        digits = _batch(observation, self.shape).reshape(-1, len(self.lows)) - self.lows
        valid = ((digits >= 0) & (digits < self.sizes) & (digits % 1 == 0)).all()
        message = "The observations must be whole numbers within their space."
        if torch.compiler.is_exporting():
            torch._assert_async(valid, message)
        elif not valid:
            raise InputError(message)
        return (digits.long() * self.strides).sum(1, keepdim=True)


class NetworkValues(nn.Module):
    mean: Tensor | None
    variance: Tensor
    history_scale: Tensor | None

    def __init__(self, learner: NetworkLearner, seed: int) -> None:
        super().__init__()
        state, network, codec = learner.state, learner.network, learner.problem.observations
        self.shape = codec.space.shape if isinstance(codec.space, spaces.Box) else (codec.width,)
        self.dtype = torch.float32 if state.moments is None else state.moments.mean.dtype
        self.sees_mask = learner.problem.masked and not network.module
        for name, kept in zip(Moments._fields, state.moments or (None, None), strict=True):
            self.register_buffer(name, None if kept is None else kept[seed].clone())
        weights, scale = learner.settled, state.history_scale
        self.register_buffer("history_scale", None if scale is None else scale[seed].clone())
        self._history = 0 if scale is None else scale.shape[2] * bool(scale[seed].any())
        self._actions = learner.problem.action_count
        self.encoder = (
            network.module.of_seed(weights.module, seed) if network.module else nn.Identity()
        )
        layers: list[nn.Module] = []
        for weight, bias in weights.layers:
            norm = [nn.LayerNorm(weight.shape[2], elementwise_affine=False)] * network.layer_norm
            layers += [*norm, nn.ReLU()] * bool(layers) + [_linear(weight[seed], bias[seed, 0])]
        if network.head:
            layers.append(_linear(network.head.weight[0], network.head.bias[0, 0]))
        self.layers = nn.Sequential(*layers)
        self.scale, self.shift = (float(part[seed]) for part in state.units)

    def forward(
        self,
        observation: Tensor,
        action_mask: Tensor | None = None,
        episodes: Episodes | None = None,
    ) -> Tensor:
        features = self.stored(observation).to(self.dtype)
        seen = episodes(features) if episodes else features
        if self.sees_mask:
            if action_mask is None:
                raise InputError("This run was trained with action masks; pass action_mask.")
            features = torch.cat([features, (action_mask != 0).to(self.dtype)], 1)
        if self.mean is not None:
            own = slice(features.shape[1])
            features = Moments(self.mean[:, own], self.variance[:, own]).standardised(features)
        if not self.sees_mask:
            features = self.encoder(features.view(-1, *self.shape)).flatten(1)
        if self.history_scale is not None:
            features = history.joined(features, seen[:, features.shape[1] :], self.history_scale)
        q = self.shift + self.scale * self.layers(features).double()
        if episodes:
            episodes.last = seen, q.argmax(1)
        return q

    def episodes(self) -> Episodes:
        return Episodes(self._history, self._actions)

    def stored(self, observation: Tensor) -> Tensor:
        """[batch, width]"""
        return _batch(observation, self.shape).flatten(1)


Values = TableValues | NetworkValues


def greedy_policy(agent: BatchAgent, seed: int) -> GreedyPolicy:
    """`seed` is a position among the agent's."""
    learner, recalled = agent.learner, agent.repeats.recalled(seed) if agent.repeats else None
    problem, visitation = learner.problem, learner.experience.visitation
    if problem.arms.coupling != "none":
        raise InputError("A policy module is for one MDP. For arms, use act or indices.")
    values: Values
    if visitation:
        table = torch.from_numpy(learner.all_q_values()[seed, 0])
        values = TableValues(
            table.where(visitation.legal[seed].cpu(), -torch.inf), problem.observations
        )
    else:
        assert isinstance(learner, NetworkLearner)
        values = NetworkValues(learner, seed)
    policy = GreedyPolicy(values, problem.actions, copy.deepcopy(recalled))
    return policy.cpu().eval().requires_grad_(False)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    linear.load_state_dict({"weight": weight.clone(), "bias": bias.clone()}, assign=True)
    return linear


def _batch(given: Tensor, shape: tuple[int, ...], what: str = "observation") -> Tensor:
    """[batch, *shape], from that, from flat rows, or from one alone."""
    if given.shape != shape and given.shape[1:] not in (shape, (math.prod(shape),)):
        raise InputError(
            f"Each {what} must have the shape {list(shape)}, but the batch has {list(given.shape)}."
        )
    return given.reshape(-1, *shape)
