"""The suite's own problems, and its statistics."""

import arrivals
import gymnasium
import numpy as np
import pytest
import suite
from tasks import GROUPS, TASKS, Task

import madqn
from madqn.planning import policy_values


def law(problem, state, action):
    """The chance of each next state, and the mean reward."""
    outcomes, codec = problem.outcomes, problem.observations
    pair = codec.encode(state) * problem.action_count + action
    own = slice(*outcomes.offsets[pair : pair + 2])
    chances = np.bincount(outcomes.next_state[own], outcomes.probability[own], outcomes.states)
    sizes = [size for _, size in codec.ranges]
    return chances.reshape(sizes), outcomes.probability[own] @ outcomes.reward[own]


def value(problem, policy):
    chain, _ = policy_values.following(problem.outcomes, np.eye(problem.action_count)[policy])
    return policy_values.start_value(chain, problem.gamma)


def test_no_problem_is_in_two_groups():
    assert len(TASKS) == sum(map(len, GROUPS.values())) >= 20


@pytest.mark.parametrize(
    ("name", "state", "action", "following", "chance", "reward"),
    [
        ("admission", [1, 0, 2, 2], 1, (1, 0, 2, 3), 3 * 0.4 / 15.6, 9),
        ("admission", [5, 5, 0, 2], 1, (5, 5, 0, 0), 3.6 / 15.6, 0),
        ("maintenance", [4, 4, 1, 4], 0b0110, (4, 0, 0, 4), 1 / 1.48 / 1.625, -(8 + 10 + 3 + 30)),
        ("pricing", [1, 9], 1, (1, 8), np.exp(-4 / np.e), 10 * (1 - np.exp(-4 / np.e))),
        ("perishables", [0, 0, 0], 5, (0, 0, 5), 1, -10 - 20 * 4),
        ("battery", [9, 4, 4], 4, (10, 4, 5), 0.3829, -28 / 0.9),
    ],
)
def test_a_step_worked_by_hand(name, state, action, following, chance, reward):
    chances, paid = law(TASKS[name].make(), state, action)
    assert [chances.sum(), chances[following], paid] == pytest.approx([1, chance, reward], 1e-3)


def test_the_oldest_stock_sells_first():
    chances, _ = law(TASKS["perishables"].make(), [2, 3, 10], 0)
    assert not chances[1:, :10].any() and chances[3, 10, 0] == pytest.approx(0.2424, abs=1e-3)


def test_car_rental_moves_cars_as_in_the_book():
    policy = madqn.solve(TASKS["car-rental"].make()).policy.reshape(21, 21) - 5
    assert (policy[20, 0], policy[0, 20], policy[10, 10], policy[0, 0]) == (5, -4, 0, 0)


@pytest.mark.slow
def test_the_model_of_blackjack_pays_as_gymnasium_does():
    problem, env = TASKS["blackjack"].make(), gymnasium.make("Blackjack-v1", sab=False)
    policy, rewards = madqn.solve(problem).policy, []
    env.reset(seed=0)
    for _ in range(15_000):
        (seen, _), ended = env.reset(), False
        while not ended:
            seen, reward, ended, *_ = env.step(int(policy[problem.observations.encode(seen)]))
        rewards.append(reward)
    assert np.mean(rewards) == pytest.approx(value(problem, policy), abs=0.02)


def test_minigrid_with_remembered_views_is_minigrid():
    ours, theirs = TASKS["door-key"].make()(), gymnasium.make("minigrid:MiniGrid-DoorKey-5x5-v0")
    for seed, actions in enumerate(np.random.default_rng(0).integers(6, size=(4, 200))):
        ours.reset(seed=seed), theirs.reset(seed=seed)
        for action in actions:
            assert np.array_equal(ours.step(action)[0]["image"], theirs.step(action)[0]["image"])


def test_curves_widen_their_gaps_and_stop_on_arrival():
    task = TASKS["windy"]
    found, _ = arrivals.curves(task, range(2), algo="q", steps=25_600)
    for curve in found.values():
        steps = [step for step, _ in curve]
        assert steps[6:13] == [175, 200, 250, 300, 350, 400, 500]
        assert 500 < arrivals.arrival(curve, task) == steps[-1] < 25_600


def test_the_table_censors_and_takes_the_middle_ratios(monkeypatch):
    """The ratios are 0.01, 0.1, 0.5 (against the steps that dqn took) and 4."""
    steps = {"a": (1, 100), "b": (10, 100), "c": (500, None), "d": (400, 100)}
    monkeypatch.setattr(suite, "TASKS", dict.fromkeys(steps, Task(None, budget=8_000)))
    results = {
        (problem, method): {seed: [[step or 1_000, float(bool(step))]] for seed in range(3)}
        for problem, pair in steps.items()
        for method, step in zip(("default", "dqn"), pair, strict=True)
    }
    text = suite.table(results, steps, ["default", "dqn"], range(3))
    assert "| c | 500 | >1,000, 0 of 3 |" in text
    assert "0.300 (0.300 to 0.300), over 4" in text and "intervals | d |" in text


def test_the_interval_of_a_median_is_between_order_statistics():
    """Of five, a resampled median is the lowest with chance 0.058; of nine, with 0.001."""
    assert arrivals.median_interval([1, 2, 3, 4, np.inf]) == (3, 1, np.inf)
    assert arrivals.median_interval(range(1, 10)) == (5, 2, 8)
