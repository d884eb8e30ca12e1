"""The settings of a plan. The command's flags and their help come from here."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, FiniteFloat

from madqn.core.validation import Listed, Settings, paired

Numbers = Annotated[dict[Any, FiniteFloat], BeforeValidator(paired)]


class LogOptions(Settings):
    """How to read a log, and what its rows earn."""

    columns: Annotated[dict[str, str], BeforeValidator(paired)] = {}
    """The table's own names for columns, as in arm=bus_id,time=period."""
    state_values: Annotated[
        dict[Any, FiniteFloat] | FiniteFloat | None, BeforeValidator(paired)
    ] = None
    """What a period in each state earns, as in well=1,ill=0, in place of a reward column. Where
    states are numbers, one number gives the value of a unit."""
    action_costs: Numbers = {}
    """What an action takes from the reward, as in call=0.2."""
    period: Annotated[FiniteFloat, Field(gt=0)] | None = None
    """The length of a period, in days for dates. Default: the most common gap between rows."""
    date_format: Annotated[str, Field(pattern="%|^(ISO8601|mixed)$")] | None = None
    """How dates are written, as in %d/%m/%Y. Needed only where they can be read in two ways."""
    keep_last: bool = False
    """Where rows for the same arm and time disagree, keep the later one rather than stop."""


class PlanOptions(LogOptions):
    budget: Annotated[FiniteFloat, Field(ge=0)]
    """How many arms can be acted on or, with budget costs, how much can be spent."""
    gamma: Annotated[float, Field(ge=0, lt=1)] = 0.95
    """The discount per period."""
    features: Annotated[list[str], Listed] = []
    """Columns that describe an arm, as in age,region."""
    passive: Any = None
    """The action that means doing nothing. Default: 0, none, no or the like, else the commonest."""
    budget_costs: Numbers = {}
    """What an action takes from the budget, as in call=1,visit=4. Default: 1 each."""
    exclude: Annotated[list[Any], Listed] = []
    """Arms that get no action, as in A17,B02."""
    rest: Annotated[int, Field(ge=0)] = 0
    """Give no action to an arm that had one in the last so many periods."""
    spend_all: bool = False
    """Use the whole budget, also where an action is expected to lose more than it gains."""
    keep_outliers: bool = False
    """Where a rare label or an extreme reward looks like a slip, keep it rather than stop."""
    seed: Annotated[int, Field(ge=0)] = 0
    """For the random draws, and for breaking ties."""
    draws: Annotated[int, Field(ge=20, le=10_000)] | None = None
    """Posterior draws for each arm. Default: 500, and down to 40 for very large logs."""
