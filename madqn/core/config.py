"""Every setting of a run. Each is a flag, a keyword of `madqn.train` and a key of config.toml."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from madqn.core.algorithms import ALGORITHMS, Algorithm
from madqn.core.errors import InputError
from madqn.core.validation import Lower, Settings, listed, validated


def _algorithm(name: str) -> str:
    if name not in ALGORITHMS:
        raise ValueError(f"choose from {', '.join(ALGORITHMS)}")
    return name


def _counts(value: Any) -> list[Any]:
    """An empty item is kept, to be refused: 25,,75 has probably lost a number."""
    return value.split(",") if isinstance(value, str) else listed(value)


def _from_json(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


LARGEST_BATCH = 4_096
USUAL_EPISODES = 10
_STEPS_AN_EPISODE = 50
WIDEST_MODEL = 1_024
"""The most coordinates in a vector that the model takes."""

Count = Annotated[int, Field(gt=0, le=10**15)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Counts = Annotated[tuple[Count, ...], BeforeValidator(_counts), Field(min_length=1)]


class ProblemSettings(Settings):
    """the problem"""

    env: str = "windy"
    """A built-in name, a Gymnasium id (also module:id), or a file."""
    env_kwargs: Annotated[dict[str, Any], BeforeValidator(_from_json)] = {}
    """Its options as JSON, such as '{"size": 30}'."""
    gamma: Share | None = None
    """The discount. Default: the problem's own, or 0.99."""
    time_limit: Count | None = None
    """Steps after which an episode is cut off. Default: the problem's own, if it has one."""
    action_mask: bool | None = None
    """Obey the environment's action masks. Default: if it has any, and is not Gymnasium's own."""


class RunSettings(Settings):
    """the run"""

    algo: Annotated[str, Lower, AfterValidator(_algorithm)] = "madqn"
    """Default: the model-assisted network that fits the problem."""
    episodes: Count | None = None
    """The length in episodes, per seed."""
    steps: Count | None = None
    """The length in steps, per seed. For arms, a step is one decision over all of them."""
    seed: NonNegativeInt = 0
    """The first seed."""
    seeds: Annotated[int, Field(gt=0, le=100_000)] = 1
    """How many seeds to train together."""
    eval_every: Count = 100
    """Steps between rows of metrics.csv. Default: up to 100 rows a run, fewer if they are dear."""
    eval_episodes: NonNegativeInt | None = None
    """Greedy episodes behind each row, where there is no true model; the last row has ten times
    more. Default: 10 on Gymnasium's own simulators, and none on any other environment."""
    checkpoint_every: PositiveFloat = 30
    """Seconds between checkpoints."""
    device: Annotated[Literal["auto", "cpu", "cuda"], Lower] = "auto"
    """Where networks and their models run. Tables stay on the CPU."""
    compile: Annotated[Literal["auto", "on", "off"], Lower] = "auto"
    """Whether to compile the network's step. auto picks what finishes first."""


class AssistSettings(Settings):
    """the model assist (by default, each time the steps have grown by a share)"""

    switch: Counts | None = None
    """Run MBUpdate after exactly these episodes, such as 25,50,75."""
    assist_every_episodes: Count | None = None
    """Run MBUpdate after every this many episodes."""
    assist_every_steps: Count | None = None
    """Run MBUpdate after every this many steps; 1 means always."""
    assist_from: Annotated[int, Field(ge=0, le=10**15)] = 0
    """Run no MBUpdate before this step."""
    assist_gap: Count = 20
    """The fewest steps between MBUpdates on the default schedule."""
    assist_growth: Annotated[float, Field(ge=0.001, le=10)] = 0.05
    """The share by which the steps grow between them."""
    prototypes: Annotated[int, Field(ge=32, le=1_000_000)] = 32_768
    """The most states in the model of vector observations."""
    trust: Share | None = None
    """Hold the weight of that model's targets at this. Default: by how well it predicts."""
    mb_update: str = "pooled"
    """pooled, solve, sweeps, prioritised, or module:name. Default: pooled; with --k, sweeps."""
    k: PositiveInt | None = None
    """Sweeps per MBUpdate, and short for --mb-update sweeps. Default: 10."""
    tolerance: PositiveFloat = 1e-3
    """The error that solving may leave, as a share of the largest reward."""
    fit_newton: NonNegativeInt = 8
    """Gauss-Newton steps that fit the rows of numbered states to an MBUpdate's targets."""
    fit_epochs: NonNegativeInt = 50
    """Adam's passes over the targets: for vectors, and where those steps fall short or are off."""
    fit_lr: PositiveFloat = 3e-3
    """The learning rate of those passes, at its peak."""
    rescale: bool = True
    """Scale a network's outputs to the range of the targets before each fit."""
    anchor: bool = True
    """Replay the transitions that an MBUpdate has seen with its targets, and hold its prices."""


class ExplorationSettings(Settings):
    """exploration"""

    exploration: Annotated[Literal["model", "epsilon"], Lower] = "model"
    """Default: model for assisted algorithms on the default schedule, epsilon otherwise."""
    epsilon: Share | None = None
    """Explore epsilon-greedily, with this constant epsilon."""
    epsilon_start: Share = 1.0
    """Where epsilon starts, if it is not constant."""
    epsilon_end: Share = 0.05
    """Where it ends."""
    epsilon_steps: Count = 4_000
    """The steps that it takes to get there."""


class TableSettings(Settings):
    """tables"""

    rate: Annotated[Literal["constant", "polynomial", "horizon", "staircase"], Lower] = "horizon"
    """alpha, alpha / n^power, alpha (H + 1) / (H + n), or alpha / ceil(n / H)."""
    alpha: Rate = 1.0
    """The first learning rate."""
    power: Rate = 0.7
    """Of the polynomial rate."""
    horizon: Count = 500
    """H in the horizon and staircase rates."""
    clock: Annotated[Literal["local", "global"], Lower] = "local"
    """Whether n counts the visits to the pair, or all steps."""
    dyna_updates: NonNegativeInt = 20
    """Stored transitions that dyna learns from after each step."""


class NetworkSettings(Settings):
    """networks"""

    hidden: Counts = (64, 64)
    """The widths of the hidden layers."""
    encoder: str | None = None
    """module:name of a torch.nn.Module that turns an observation into features for those layers."""
    standardise: bool = False
    """Scale observations by their running moments. Default: on for vectors with no encoder."""
    batch_size: Annotated[int, Field(gt=0, le=LARGEST_BATCH)] = 32
    """Transitions in each update."""
    lr: PositiveFloat = 1e-3
    """Adam's learning rate."""
    tau: Rate = 0.1
    """How far the target network moves towards the online one."""
    train_every: Count = 1
    """Steps between updates."""
    gradient_steps: Annotated[int, Field(gt=0, le=4_000)] = 1
    """Updates each time, on a new batch each."""
    target_every: Count = 1
    """Steps between moves of the target network."""
    learning_starts: NonNegativeInt = 20
    """Steps before the first update."""
    double: bool = False
    """Double DQN: the online network picks the next action, and the target network values it."""
    buffer_size: Count = 50_000
    """Transitions that each seed's replay buffer holds."""
    value_scale: PositiveFloat = 1.0
    """Outputs are multiplied by this, until an MBUpdate sets it from its targets."""
    huber: NonNegativeFloat | None = None
    """The threshold of the Huber loss; 0 for the squared error. Default: 1 for vectors, else 0."""
    max_grad_norm: PositiveFloat | None = None
    """Clip each seed's gradient to this norm."""


class PriceSettings(Settings):
    """indices and budgets"""

    beta: NonNegativeFloat = 0.2
    """An index moves at the rate beta / (1 + ceil(n ln n / 5000))."""
    price_every: Count = 10
    """Steps between moves of the indices."""
    price_levels: Annotated[int, Field(ge=2, le=1_024)] = 24
    """How many prices a Lagrangian learner keeps a Q for."""
    add_back: bool = True
    """Add this step's charge back to Q before the knapsack."""


class Config(
    PriceSettings,
    NetworkSettings,
    TableSettings,
    ExplorationSettings,
    AssistSettings,
    RunSettings,
    ProblemSettings,
):
    @property
    def algorithm(self) -> Algorithm:
        return ALGORITHMS[self.algo]

    @property
    def seed_range(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    @property
    def discount(self) -> float:
        """`gamma`, which a complete config always has."""
        assert self.gamma is not None
        return self.gamma

    @property
    def likely_steps(self) -> int:
        return self.steps or (self.episodes or 0) * _STEPS_AN_EPISODE

    @property
    def default_schedule(self) -> bool:
        return not any(getattr(self, name) for name in SCHEDULES)

    @property
    def guided(self) -> bool:
        """Whether the model guides exploration."""
        able = self.algorithm.assisted and self.algorithm.coupling == "none"
        return able and self.exploration == "model" and self.epsilon is None

    @property
    def anchored(self) -> bool:
        return self.algorithm.assisted and self.anchor


SOLVERS = ("pooled", "solve")
"""The MBUpdates that solve the model, leaving little for TD updates to do."""
LENGTHS = ("episodes", "steps")
SCHEDULES = ("switch", "assist_every_episodes", "assist_every_steps")
"""Settings of which a run has at most one."""


def checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are given, each converted to its type; or an error naming the bad one."""
    config = validated(
        Config, {name: value for name, value in settings.items() if value is not None}
    )
    given = {name: getattr(config, name) for name in config.model_fields_set}
    for rivals in (LENGTHS, SCHEDULES):
        if len(both := [name for name in rivals if name in given]) > 1:
            raise InputError(f"Give only one of {' and '.join(both)}.")
    return given


def overlaid(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """`top` over `base`. A length or schedule in `top` replaces that of `base`, of any kind."""
    replaced = {name for rivals in (LENGTHS, SCHEDULES) if top.keys() & rivals for name in rivals}
    if "k" in top and base.get("mb_update") in SOLVERS:
        replaced.add("mb_update")
    if top.get("env", base.get("env")) != base.get("env", top.get("env")):
        replaced.add("env_kwargs")
    return {name: value for name, value in base.items() if name not in replaced} | dict(top)
