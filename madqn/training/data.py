"""Stored transitions to start from, checked against a problem."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from madqn.core.arms import Arms
from madqn.core.errors import InputError
from madqn.core.experience import Transition
from madqn.core.grid import MOST_POINTS, Levels, action_codec
from madqn.core.problem import Problem
from madqn.core.spaces import MOST_STATES, Codec
from madqn.io.transitions import Records, read_records
from madqn.problems.masks import MaskFunction
from madqn.training.checkpoint import FILE_NAME, Checkpoint
from madqn.training.encoding import encoded_step, legal_at
from madqn.training.journal import Journal

_log = logging.getLogger("madqn")


def read_data(
    source: Any,
    problem: Problem | None,
    mask: MaskFunction | None = None,
    levels: Levels | None = None,
) -> tuple[Transition, Problem]:
    """Arrays [steps, arms], and `problem` or, with none, one with the spaces that the data show.

    `source` is a `Checkpoint`, a run's folder, or whatever `read_records` takes.
    """
    is_path = isinstance(source, str | Path)
    if is_path and (Path(source, FILE_NAME).is_file() or Path(source).suffix == ".safetensors"):
        source = Checkpoint.read(source)
    if isinstance(source, Checkpoint):
        return _of_a_run(source, problem)
    records = read_records(source)
    problem = problem or _problem_of(records, levels)
    steps = []
    for row, step in enumerate(zip(*records.columns, strict=True)):
        try:
            given = _unlabelled(Transition(*step), problem)
            masks = [
                legal_at(problem, given[at], mask)
                if problem.masked and not (at and given.terminated)
                else None
                for at in (0, 3)
            ]
            steps.append(encoded_step(problem, given, *masks))
        except InputError as error:
            raise InputError(f"{records.where(row)}: {error}") from None
    return _with_jumps_marked(
        Transition(*map(np.array, zip(*steps, strict=True))), problem
    ), problem


def _unlabelled(step: Transition, problem: Problem) -> Transition:
    def number(given: Any, labels: tuple[str, ...] | None) -> Any:
        if labels is None or not problem.episodic:
            return given
        if (label := str(given).removesuffix(".0")) not in labels:
            raise InputError(f"{label} is none of {', '.join(labels)[:200]}.")
        return labels.index(label)

    states, actions = problem.state_labels, problem.action_labels
    return step._replace(
        observation=number(step.observation, states),
        action=number(step.action, actions),
        next_observation=number(step.next_observation, states),
    )


def _problem_of(records: Records, levels: Levels | None) -> Problem:
    observation, action, _, next_observation, *_ = records.columns
    seen, taken = records.spaces or (
        _space_of([*observation, *next_observation], records),
        _space_of(action, records, of_actions=True),
    )
    if records.spaces is None:
        _log.warning(
            "With no env, the observations are taken as %s and the actions as %s.", seen, taken
        )
    observations, actions = Codec(seen), action_codec(taken, levels)
    if (actions.count or 0) > MOST_POINTS:
        raise InputError(f"{records.source}: the actions must be a few whole numbers, not {taken}.")
    return Problem(
        "data", observations, actions, Arms.single(observations.count or 0, actions.count or 0)
    )


def _space_of(elements: Any, records: Records, of_actions: bool = False) -> spaces.Space:
    """Floats are measurements even where they are whole, unless they are actions."""
    try:
        values = np.array(elements)
        whole = (values % 1 == 0).all() and (of_actions or values.dtype.kind != "f")
    except (TypeError, ValueError):
        raise InputError(
            f"{records.source} has more than arrays of numbers of one shape, so it does not show "
            "its spaces. Give env too."
        ) from None
    if whole:
        low = values.astype(np.int64).min(0)
        sizes = values.astype(np.int64).max(0) - low + 1
        if np.log2(sizes).sum() <= np.log2(MOST_STATES):
            return (
                spaces.MultiDiscrete(sizes, start=low)
                if low.ndim
                else spaces.Discrete(sizes, start=low)
            )
    values = values.reshape(len(values), *values.shape[1:] or (1,))
    known = np.nan_to_num(values, posinf=0, neginf=0)  # Such a row is refused later, by its line.
    low, high = (known.min(0), known.max(0)) if of_actions else (-np.inf, np.inf)
    return spaces.Box(low, high, values.shape[1:], np.float64)


def _of_a_run(saved: Checkpoint, problem: Problem | None) -> tuple[Transition, Problem]:
    """What the replay buffers of all its seeds still hold, in order."""
    own = saved.problem(saved.config, None).as_spaces_only(bool(saved.config.action_mask))
    if problem and not (
        problem.has_spaces_of(own) and problem.arms.informative == own.arms.informative
    ):
        raise InputError(
            f"The data are from {own.name}, whose spaces are not those of {problem.name}."
            + f" Its actions are {own.actions}." * bool(own.actions.levels)
        )
    problem, ring = (
        problem or own,
        [saved.tensors[f"replay.{name}"].numpy(force=True) for name in Transition._fields],
    )
    parts = []
    for seed, steps in enumerate(saved.tensors["clock.step"].tolist()):
        slots = np.arange(max(steps - ring[0].shape[1], 0), steps) % max(ring[0].shape[1], 1)
        parts.append([column[seed, slots] for column in ring])
    for step in Journal(saved.path.parent, own).steps(steps) if saved.path else ():
        kept = step.transition.action > 0 if own.arms.coupling == "rested" else slice(None)
        parts.append([values[None, kept] for values in step.transition])
    data = Transition(*map(np.concatenate, zip(*parts, strict=True)))
    if not len(data.reward):
        raise InputError("That run has no transitions yet.")
    if not problem.state_count:  # One of the two may have action masks at the end of its vectors.
        data = data._replace(
            **{
                name: _fitted(getattr(data, name), problem)
                for name in ("observation", "next_observation")
            }
        )
    return _with_jumps_marked(data, problem), problem


def _fitted(vectors: np.ndarray, problem: Problem) -> np.ndarray:
    (width,) = problem.observation_shape
    return np.pad(
        vectors[..., :width],
        [(0, 0), (0, 0), (0, max(width - vectors.shape[2], 0))],
        constant_values=1,
    )


def _with_jumps_marked(data: Transition, problem: Problem) -> Transition:
    """A row that the next does not go on from ends its episode, whatever the order of the rows."""
    goes_on = (
        (data.next_observation[:-1] == data.observation[1:])
        .reshape(len(data.reward) - 1, data.observation[0].size)
        .all(1)
    )
    jumps = ~np.append(goes_on, False)[:, None] & problem.episodic
    return data._replace(truncated=(data.truncated | jumps) & ~data.terminated)
