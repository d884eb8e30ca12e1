"""Choosing between the CPU and a GPU."""

import logging

import torch

from madqn.agents.settings import AgentSettings
from madqn.core import streams
from madqn.core.errors import InputError, first_line
from madqn.core.problem import Problem

GPU = torch.device("cuda")

_GPU_WORK = 500_000
"""Weights times batch size times seeds, from which a GPU's step beats the CPU's."""
_WORK_TO_START = 3e11
"""That, times the updates, which a CPU gets through while a GPU is opened and its step compiled."""

_log = logging.getLogger("madqn")


def choose_device(
    problem: Problem, settings: AgentSettings, weights: int, steps: int
) -> torch.device:
    if settings.device == "cuda" and (fault := gpu_fault()):
        raise InputError(f"device='cuda', but {fault}. Use --device cpu.")
    if settings.algorithm.learner == "table" or settings.device == "cpu":
        return torch.device("cpu")
    if settings.device == "auto":
        work = weights * settings.replay.batch_size * settings.seeds
        updates = steps * settings.td.gradient_steps / settings.td.train_every
        gains = work >= _GPU_WORK * (1 if problem.simulated else 10)
        if not (gains and work * updates >= _WORK_TO_START and torch.cuda.is_available()):
            return torch.device("cpu")
        if fault := gpu_fault():
            _log.warning("Running on the CPU, because %s.", fault)
            return torch.device("cpu")
    return GPU


def gpu_fault() -> str:
    """Why the GPU cannot be used, if so. torch also calls one available that it has no code for."""
    if not torch.cuda.is_available():
        return "torch finds no GPU"
    try:
        agrees = _trial(GPU).allclose(_trial(torch.device("cpu")), rtol=1e-2, atol=1e-2)
    except Exception as error:
        return f"the GPU fails a trial: {first_line(error)}"
    return "" if agrees else "the GPU's answer to a trial is not the CPU's"


def _trial(device: torch.device) -> torch.Tensor:
    """The kinds of kernel that a step has: whole numbers, indexing and a matrix product."""
    drawn = streams.draw(1, torch.arange(256, device=device))
    matrix = (drawn / streams.RANGE)[streams.below(drawn, 256)].view(1, 16, 16)
    return matrix.bmm(matrix).cpu()
