"""The states, actions and transitions of many arms, where those of a type are not told apart."""

import itertools
from collections.abc import Iterator

import numpy as np

from madqn.core.arms import Arms
from madqn.core.jit import kernel


def joint_states(arms: Arms) -> np.ndarray:
    """[joint states, arms]: the sorted rows, in lexicographic order."""
    return np.array([sum(parts, ()) for parts in itertools.product(*_of_each_type(arms))])


def placements(arms: Arms) -> np.ndarray:
    """[joint states, states]: the joint state once an arm moves there from its type's first state.

    From joint state 0, in which all arms are in their first states, one move an arm leads anywhere.
    """
    types = list(_of_each_type(arms))
    numbers = np.arange(np.prod([len(rows) for rows in types]), dtype=np.int32)
    columns, stride = [], len(numbers)
    for rows, first, size in zip(types, arms.first_states, arms.sizes, strict=False):
        stride //= len(rows)
        place = {row: at for at, row in enumerate(rows)}
        change = np.zeros((len(rows), size), np.int32)
        for at, row in enumerate(rows):
            if row[0] == first:
                moved = (tuple(sorted((*row[1:], state))) for state in range(first, first + size))
                change[at] = [place[new] - at for new in moved]
        columns.append(numbers[:, None] + stride * change[numbers // stride % len(rows)])
    return np.hstack(columns)


def repeats(rows: np.ndarray) -> np.ndarray:
    """For each entry, its count so far among equal neighbours. A run of n multiplies to n!."""
    counts = np.ones(rows.shape)
    for arm in range(1, rows.shape[1]):
        counts[:, arm] += counts[:, arm - 1] * (rows[:, arm] == rows[:, arm - 1])
    return counts


def _of_each_type(arms: Arms) -> Iterator[list[tuple[int, ...]]]:
    for first, size, count in zip(arms.first_states, arms.sizes, arms.counts, strict=False):
        yield list(itertools.combinations_with_replacement(range(first, first + size), count))


@kernel
def joint_actions(
    states: np.ndarray, cost: np.ndarray, budget: float, spend_all: bool, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each affordable pair's joint state [pairs] and actions [pairs, arms]; none if over `most`.

    `cost` is [states, actions], and infinite where illegal. Among arms in one state the actions
    never rise, so that no pair comes twice. `spend_all` is for the costs 0 and 1.
    """
    arms, width = states.shape[1], cost.shape[1]
    state, actions, found = np.empty(most, np.int64), np.empty((most, arms), np.int32), 0
    choice, spent = np.empty(arms, np.int32), np.zeros(arms)
    least, later = np.zeros(arms), np.zeros(arms)  # Of the arms after this one; in other states.
    for number in range(len(states)):
        row = states[number]
        for arm in range(arms - 2, -1, -1):
            least[arm] = least[arm + 1] + cost[row[arm + 1]].min()
            later[arm] = later[arm + 1] if row[arm] == row[arm + 1] else arms - arm - 1
        arm, choice[0] = 0, width
        while arm >= 0:
            choice[arm] -= 1
            if choice[arm] < 0:
                arm -= 1
                continue
            total = spent[arm] + cost[row[arm], choice[arm]]
            room = arms - arm - 1 if choice[arm] else later[arm]
            if total + least[arm] > budget or (spend_all and total + room + 1 <= budget):
                continue
            if arm < arms - 1:
                arm += 1
                spent[arm] = total
                choice[arm] = choice[arm - 1] + 1 if row[arm] == row[arm - 1] else width
            elif found == most:
                return state[:0], actions[:0]
            else:
                state[found], actions[found] = number, choice
                found += 1
    return state[:found], actions[:found]


@kernel
def spread(
    pairs: np.ndarray,
    offsets: np.ndarray,
    successors: np.ndarray,
    chances: np.ndarray,
    placed: np.ndarray,
    entries: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sparse row of next joint states for each of `pairs` [rows, arms], in at most `entries`.

    Arms move one after another, and outcomes that land alike are added up after each.
    """
    data, columns = np.empty(entries), np.empty(entries, np.int32)
    ends = np.zeros(len(pairs) + 1, np.int32)
    held, mass = np.empty(len(placed), np.int32), np.empty(len(placed))
    reached, sums = np.empty_like(held), np.zeros_like(mass)
    for row in range(len(pairs)):
        size, held[0], mass[0] = 1, 0, 1.0
        for pair in pairs[row]:
            landed = 0
            for at in range(size):
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    number, chance = placed[held[at], successors[outcome]], chances[outcome]
                    if sums[number] == 0 and mass[at] * chance > 0:
                        reached[landed] = number
                        landed += 1
                    sums[number] += mass[at] * chance
            size, held, reached = landed, reached, held
            for at in range(size):
                mass[at], sums[held[at]] = sums[held[at]], 0.0
        ends[row + 1] = ends[row] + size
        data[ends[row] : ends[row + 1]] = mass[:size]
        columns[ends[row] : ends[row + 1]] = held[:size]
    return data[: ends[-1]], columns[: ends[-1]], ends
