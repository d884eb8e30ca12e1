"""Whether one observation hides part of the state."""

import torch
from torch import Tensor

from madqn.models.vectors.dynamics import Dynamics
from madqn.models.vectors.samples import Samples
from madqn.nn.moments import Moments, masked_mean
from madqn.nn.regression import ridge

_TELLING = 0.05


def history_helps(dynamics: Dynamics, samples: Samples, history: Tensor) -> Tensor:
    """[seeds]: whether the steps before foretell what `dynamics` miss without them, by a telling
    share of the variance of a coordinate's change, on average."""
    missed = samples.next_state - dynamics(samples.state, samples.action).next_state
    _, left = ridge(
        torch.cat([samples.state, history], 2), missed, samples.stored, leave_one_out=True
    )
    gain = Moments.of(missed, samples.stored).variance - masked_mean(left**2, samples.stored)
    change = Moments.of(samples.next_state - samples.state, samples.stored)
    return (gain / (change.variance + 1e-12)).mean((1, 2)) > _TELLING
