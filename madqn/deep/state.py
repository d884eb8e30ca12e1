"""Everything that the network learner's step reads and writes."""

from typing import NamedTuple

from torch import Tensor

from madqn.core.experience import Experience, Rules
from madqn.core.simulator import Simulator
from madqn.deep.adam import Adam
from madqn.deep.encoder import Encoder
from madqn.deep.moments import Moments
from madqn.deep.network import Network, Units


class NetworkState(NamedTuple):
    experience: Experience
    prices: Tensor
    online: Network
    target: Network
    stamps: Tensor | None
    """[seeds, rows]: how many soft updates each row of the target's embedding has had."""
    units: Units
    adam: Adam
    anchors: Tensor | None
    """[seeds, contexts, states, actions]: the last MBUpdate's targets, or NaN."""
    anchored_steps: Tensor
    """[seeds]: the steps that it had seen."""
    moments: Moments | None
    """Of the observations, where they are standardised."""
    td_share: Tensor | None
    """[seeds]: the share of the learning rate that a model of vectors leaves to TD updates."""
    frozen: tuple[Tensor, ...]
    """The rest of the encoder."""


class Tuning(NamedTuple):
    """Tensors rather than constants, so that one compiled step serves all their values."""

    lr: Tensor
    tau: Tensor
    train_every: Tensor
    target_every: Tensor
    learning_starts: Tensor
    huber: Tensor | None
    max_grad_norm: Tensor | None


class Coupled(NamedTuple):
    """What the step needs of the pricing, on a problem with arms."""

    rule: str
    relative: bool
    active: int
    cost: Tensor
    state_types: Tensor
    references: Tensor
    counts: Tensor
    basis: Tensor | None
    """[features, actions]: how a continuous action enters the network."""


class Setup(NamedTuple):
    """What stays the same through a run."""

    rules: Rules
    tuning: Tuning
    simulator: Simulator | None
    coupled: Coupled | None
    encoder: Encoder | None
    seeds: Tensor
    """[seeds, 1]: 0, 1, 2 and so on, to index with."""
    lanes: Tensor
    """The lanes of all the draws of a step, in the order of `Draws`."""
    lane_counts: tuple[int, ...]
    actions: int
    guided: bool
    double: bool
    masked: bool


class Burst(NamedTuple):
    """Where several updates follow one step."""

    stepped: Tensor
    """[seeds]: those that took it."""
    done: Tensor
    """How many of the updates are."""


class Draws(NamedTuple):
    """[seeds, lanes] each."""

    explore: Tensor
    tie: Tensor
    outcome: Tensor
    outcome_alias: Tensor
    start: Tensor
    start_alias: Tensor
    replay: Tensor
    context: Tensor
