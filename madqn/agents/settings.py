"""An agent's settings, nested by the part that reads them. Their defaults are in defaults.toml."""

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

from madqn.agents.algorithms import ALGORITHMS, Algorithm
from madqn.core.validation import Lower, Settings, listed

LARGEST_BATCH = 4_096

SOLVERS = ("pooled", "solve")
"""The MBUpdates that solve the model, leaving little for TD updates to do."""
SCHEDULES = ("switch", "assist_every_episodes", "assist_every_steps")
BUILT_IN = {
    "mb_update": (*SOLVERS, "sweeps", "prioritised"),
    "model": ("auto", "counts", "parts", "dynamics"),
    "exploration": ("model", "epsilon"),
    "network": ("mlp", "cnn"),
    "encoder": (),
}
"""The settings that may also be the user's own code, and the names that are not."""


def _algorithm(name: str) -> str:
    if name not in ALGORITHMS:
        raise ValueError(f"choose from {', '.join(ALGORITHMS)}")
    return name


def _counts(value: Any) -> list[Any]:
    """An empty item is kept, to be refused: 25,,75 has probably lost a number."""
    return value.split(",") if isinstance(value, str) else listed(value)


Count = Annotated[int, Field(gt=0, le=10**15)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Counts = Annotated[tuple[Count, ...], BeforeValidator(_counts), Field(min_length=1)]
Name = Annotated[str, AfterValidator(lambda name: name.lower() if name.isalpha() else name)]


class BasicSettings(Settings):
    """the agent"""

    algo: Annotated[str, Lower, AfterValidator(_algorithm)]
    """Default: the model-assisted network that fits the problem."""
    gamma: Share
    """The discount. Default: the problem's own, or 0.99."""
    seed: NonNegativeInt
    """The first seed."""
    seeds: Annotated[int, Field(gt=0, le=100_000)]
    """How many seeds to train together."""
    device: Annotated[Literal["auto", "cpu", "cuda"], Lower]
    """Where networks and their models run. Tables stay on the CPU."""
    compile: Annotated[Literal["auto", "on", "off"], Lower]
    """Whether to compile the network's step. auto picks what finishes first."""

    @property
    def algorithm(self) -> Algorithm:
        return ALGORITHMS[self.algo]

    @property
    def seed_range(self) -> range:
        return range(self.seed, self.seed + self.seeds)


class ScheduleSettings(Settings):
    """when MBUpdate runs (by default, each time the steps have grown by a share)"""

    switch: Counts | None = None
    """After exactly these episodes, such as 25,50,75."""
    assist_every_episodes: Count | None = None
    """After every this many episodes."""
    assist_every_steps: Count | None = None
    """After every this many steps; 1 means always."""
    assist_from: Annotated[int, Field(ge=0, le=10**15)]
    """Not before this step."""
    assist_gap: Count
    """The fewest steps between MBUpdates on the default schedule."""
    assist_growth: Annotated[float, Field(ge=0.001, le=10)]
    """The share by which the steps grow between them."""

    @property
    def default_schedule(self) -> bool:
        return not any(getattr(self, name) for name in SCHEDULES)


class AssistSettings(Settings):
    """the model assist"""

    model: Name
    """auto (whichever predicts best), counts, parts, dynamics (vectors), or module:name."""
    memory: Annotated[int, Field(ge=0, le=100)]
    """The most earlier observations that a policy may read, where one hides the state."""
    prototypes: Annotated[int, Field(ge=32, le=1_000_000)]
    """The most states in the model of vector observations."""
    imagined: Annotated[int, Field(ge=0, le=LARGEST_BATCH)]
    """States from a model's rollouts in each TD update, where observations are vectors."""
    trust: Share | None = None
    """Move Q by this share of the way to a plan on prototypes. Default: 1, if it predicts."""
    mb_update: Name
    """pooled, solve, sweeps, prioritised, or module:name. Default: pooled; with --k, sweeps."""
    k: PositiveInt | None = None
    """Sweeps per MBUpdate, and short for --mb-update sweeps. Default: 10."""
    tolerance: PositiveFloat
    """The error that solving may leave, as a share of the largest reward."""
    anchor: bool
    """Replay the transitions that an MBUpdate has seen with its targets, and hold its prices."""


class FitSettings(Settings):
    """fitting a network to an MBUpdate's targets"""

    fit_newton: NonNegativeInt
    """Gauss-Newton steps on the rows of numbered states."""
    fit_epochs: NonNegativeInt
    """Adam's passes over the targets: for vectors, and where those steps fall short or are off."""
    fit_lr: PositiveFloat
    """The learning rate of those passes, at its peak."""
    rescale: bool
    """Scale the network's outputs to the range of the targets first."""


class ExplorationSettings(Settings):
    """exploration"""

    exploration: Name
    """model, epsilon or module:name. Default: model for an assist on its default schedule."""
    epsilon: Share | None = None
    """Explore epsilon-greedily, with this constant epsilon."""
    epsilon_start: Share
    """Where epsilon starts, if it is not constant."""
    epsilon_end: Share
    """Where it ends."""
    epsilon_steps: Count
    """The steps that it takes to get there."""


class TableSettings(Settings):
    """tables"""

    rate: Annotated[Literal["constant", "polynomial", "horizon", "staircase"], Lower]
    """alpha, alpha / n^power, alpha (H + 1) / (H + n), or alpha / ceil(n / H)."""
    alpha: Rate
    """The first learning rate."""
    power: Rate
    """Of the polynomial rate."""
    horizon: Count
    """H in the horizon and staircase rates."""
    clock: Annotated[Literal["local", "global"], Lower]
    """Whether n counts the visits to the pair, or all steps."""
    dyna_updates: NonNegativeInt
    """Stored transitions that dyna learns from after each step."""


class NetworkSettings(Settings):
    """the network"""

    network: Name
    """mlp, cnn, or module:name of a torch.nn.Module that gives Q. Default: cnn for pictures."""
    hidden: Counts
    """The widths of the hidden layers."""
    convolutions: Annotated[int, Field(gt=0, le=16)]
    """The 3 x 3 layers of a cnn."""
    embedding: bool
    """Give each numbered state weights of its own. Default: unless the states have parts and are
    many, or there is no assist; then the network reads the parts."""
    layer_norm: bool
    """Normalise each hidden layer."""
    dueling: bool
    """Give Q as a value plus advantages."""
    encoder: str | None = None
    """module:name of a torch.nn.Module that turns an observation into features for those layers."""
    standardise: bool
    """Scale observations by their running moments. Default: on for an mlp on vectors."""
    value_scale: PositiveFloat
    """Outputs are multiplied by this, until an MBUpdate sets it from its targets."""


class ReplaySettings(Settings):
    """replay"""

    buffer_size: Count
    """Transitions that each seed's replay buffer holds."""
    batch_size: Annotated[int, Field(gt=0, le=LARGEST_BATCH)]
    """Transitions in each update."""
    n_step: Annotated[int, Field(gt=0, le=100)]
    """Rewards that a TD target adds up before it bootstraps."""
    prioritised: bool
    """Draw transitions by the root of their last TD error."""


class TDSettings(Settings):
    """a network's TD updates"""

    lr: PositiveFloat
    """Adam's learning rate."""
    tau: Rate
    """How far the target network moves towards the online one."""
    train_every: Count
    """Steps between updates."""
    gradient_steps: Annotated[int, Field(gt=0, le=4_000)]
    """Updates each time, on a new batch each."""
    target_every: Count
    """Steps between moves of the target network."""
    learning_starts: NonNegativeInt
    """Steps before the first update."""
    double: bool
    """Double DQN: the online network picks the next action, and the target network values it."""
    huber: NonNegativeFloat
    """The threshold of the Huber loss; 0 for the squared error. Default: 1 for vectors, else 0."""
    max_grad_norm: PositiveFloat | None = None
    """Clip each seed's gradient to this norm."""


class PriceSettings(Settings):
    """indices and budgets"""

    beta: NonNegativeFloat
    """An index moves at the rate beta / (1 + ceil(n ln n / 5000))."""
    price_every: Count
    """Steps between moves of the indices."""
    price_levels: Annotated[int, Field(ge=2, le=1_024)]
    """How many prices a Lagrangian learner keeps a Q for."""
    add_back: bool
    """Add this step's charge back to Q before the knapsack."""


class AgentSettings(BasicSettings):
    schedule: ScheduleSettings
    assist: AssistSettings
    fit: FitSettings
    exploring: ExplorationSettings
    table: TableSettings
    architecture: NetworkSettings
    replay: ReplaySettings
    td: TDSettings
    prices: PriceSettings

    @property
    def guided(self) -> bool:
        """Whether the model guides exploration."""
        able = self.algorithm.assisted and self.algorithm.coupling == "none"
        return able and self.exploring.exploration == "model" and self.exploring.epsilon is None

    @property
    def anchored(self) -> bool:
        return self.algorithm.assisted and self.assist.anchor
