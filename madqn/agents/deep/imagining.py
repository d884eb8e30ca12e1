"""Which runs learn from imagined states, and how much room that takes."""

from madqn.agents.plugins import is_own
from madqn.agents.settings import AgentSettings
from madqn.core.problem import Problem
from madqn.models.grids.cells import is_grid
from madqn.models.vectors.model import WIDEST_MODEL
from madqn.models.vectors.rollouts import LENGTH
from madqn.nn.convolution import picture_shape

PERIOD = 100
"""Steps between one set of imagined states and the next."""
_MOST_STATES, _MOST_PAIRS = 4_096, 32_768
_LONGEST_HISTORY, _WIDEST_WITH_HISTORY = 3, 64


def model_kind(problem: Problem, model: str, encoder: str | None, network: str | None) -> str:
    """counts, dynamics or rule. Vectors whose kind is counts have no model unless they repeat."""
    codec = problem.observations
    if problem.state_count or model == "counts":
        return "counts"
    if model != "auto" or encoder:
        return "dynamics"
    if picture_shape(codec.space) is None:
        return "dynamics" if codec.width <= WIDEST_MODEL else "counts"
    local = is_grid(codec.space) and network in (None, "cnn") and not problem.masked
    return "rule" if local else "counts"


def kind_of(problem: Problem, settings: AgentSettings) -> str:
    """A rule teaches only by imagined states."""
    chosen = settings.architecture
    kind = model_kind(problem, settings.assist.model, chosen.encoder, chosen.network)
    return "counts" if kind == "rule" and not settings.assist.imagined else kind


def imagined_states(problem: Problem, settings: AgentSettings) -> int:
    """How many a seed holds at a time. A mask or an encoder's input cannot be imagined."""
    assist, chosen = settings.assist, settings.architecture
    kind = kind_of(problem, settings)
    plain = (
        kind == "dynamics" and chosen.network == "mlp" and not (chosen.encoder or problem.masked)
    )
    wanted = settings.algorithm.assisted and assist.imagined and not is_own("model", assist.model)
    if not (wanted and (plain or kind == "rule")):
        return 0
    return min(_MOST_STATES, _MOST_PAIRS // problem.action_count) // LENGTH * LENGTH


def history_length(problem: Problem, settings: AgentSettings) -> int:
    """The steps that the network has room for. Only imagined states teach it to use them."""
    narrow = problem.observations.width + problem.action_count <= _WIDEST_WITH_HISTORY
    able = narrow and settings.architecture.network == "mlp" and imagined_states(problem, settings)
    return min(settings.assist.memory, _LONGEST_HISTORY) if able else 0
