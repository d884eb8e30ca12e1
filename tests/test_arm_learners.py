import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import random_arrays

import madqn
from madqn.arms.smoothing import share_between_actions
from madqn.training import launch

CIRCULAR = [-0.439024, 0.439024, 0.865182, -0.865182]
RESTED = [0.9, 0.8343, 0.791135]


def train(env, algo, steps, **settings):
    return madqn.train(env, algo=algo, steps=steps, eval_every=steps, **settings)


def steps_of(run):
    replay, steps = run.trainer.learner.experience.replay, run.config.steps
    columns = (column[0, :steps].tolist() for column in replay[:4])
    return [list(zip(*step, strict=True)) for step in zip(*columns, strict=True)]


def test_qwi_follows_equations_7_and_8():
    run = train("circular", "qwi", 300, alpha=0.3, beta=0.5, price_every=4, epsilon=0.3)
    q, subsidy = np.zeros((4, 4, 2)), np.zeros(4)
    for n, step in enumerate(steps_of(run), 1):
        for state, action, reward, ahead in step:
            target = reward + (1 - action) * subsidy + 0.9 * q[:, ahead].max(1)
            q[:, state, action] += 0.3 * (target - q[:, state, action])
        if n % 4 == 0:
            subsidy += (
                0.5 / (1 + np.ceil(n * np.log(n) / 5000)) * np.diagonal(q[..., 1] - q[..., 0])
            )
    assert run.indices()[0] == pytest.approx(subsidy)
    assert run.q_values()[0] == pytest.approx(q)


def test_qgi_follows_equations_4_and_5():
    run = train("rested-3", "qgi", 300)
    q, retirement = np.zeros((3, 3)), np.zeros(3)
    for n, ((state, _, reward, ahead),) in enumerate(steps_of(run), 1):
        q[:, state] += 0.2 * (reward + 0.9 * np.maximum(q[:, ahead], retirement) - q[:, state])
        if n % 10 == 0:
            retirement += 0.6 / (1 + np.ceil(n * np.log(n) / 5000)) * (q.diagonal() - retirement)
    assert run.indices()[0] == pytest.approx(0.1 * retirement)


def test_the_papers_assist_follows_equation_9():
    before = train("circular", "qwi", 200, rate="constant", alpha=0.2)
    after = train(
        "circular", "ma-qwi", 200, rate="constant", alpha=0.2, assist_every_steps=200, k=1
    )
    q, totals, counts = before.q_values()[0], np.zeros((4, 4, 2)), np.zeros((4, 2))
    for state, action, reward, ahead in (arm for step in steps_of(before) for arm in step):
        totals[:, state, action] += (
            reward + (1 - action) * before.indices()[0] + 0.9 * q[:, ahead].max(1)
        )
        counts[state, action] += 1
    assert after.q_values()[0] == pytest.approx(totals / counts)


@pytest.mark.parametrize(
    ("env", "algo", "steps", "exact", "error"),
    [
        ("circular", "qwi", 100_000, CIRCULAR, 0.03),
        ("circular", "ma-qwi", 30_000, CIRCULAR, 0.02),
        ("circular", "qwinn", 2_500, CIRCULAR, 0.15),
        ("circular", "ma-qwinn", 1_500, CIRCULAR, 0.12),
        ("rested-3", "qgi", 30_000, RESTED, 0.003),
        ("rested-3", "ma-qgi", 3_000, RESTED, 0.003),
        ("rested-3", "dgn", 2_500, RESTED, 0.02),
        ("rested-3", "ma-dgn", 1_000, RESTED, 0.005),
    ],
)
def test_learners_approach_the_exact_indices(env, algo, steps, exact, error):
    assert train(env, algo, steps).indices()[0] == pytest.approx(exact, abs=error)


@pytest.mark.parametrize(("algo", "steps"), [("qwi", 20_000), ("ma-qwi", 2_000), ("qwinn", 2_500)])
@pytest.mark.slow
def test_average_reward_indices(algo, steps):
    run = train(
        "circular", algo, steps, gamma=1, env_kwargs={"stay": 0.5, "arms": 100, "active": 20}
    )
    assert run.indices()[0] == pytest.approx(
        [-0.5, 0.5, 1, -1], abs=0.2 if algo == "qwinn" else 0.1
    )


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_the_solved_q_is_indifferent_at_each_index(gamma):
    run = train("restart", "ma-qwi", 400, gamma=gamma, tolerance=1e-8)
    q = run.q_values()[0]
    assert np.diagonal(q[..., 1] - q[..., 0]) == pytest.approx(0, abs=1e-3)


def two_types():
    arms = []
    for seed, (states, count) in enumerate([(2, 3), (4, 2)]):
        P, R = random_arrays(seed, states, 2)
        arms.append(madqn.Arm.from_arrays(0.7 * P + 0.3 / states, R, count=count))
    return madqn.restless(arms, active=2, gamma=0.8)


@pytest.mark.parametrize(
    ("algo", "steps", "error"),
    [("qwi", 50_000, 0.05), ("ma-qwi", 10_000, 0.05), ("qwinn", 2_500, 0.2)],
)
@pytest.mark.slow
def test_types_of_different_sizes(algo, steps, error):
    found = train(two_types(), algo, steps).evaluate()
    assert found["indices"][0] == pytest.approx(found["exact_indices"], abs=error)


@pytest.mark.parametrize("algo", ["qwi", "qwinn"])
def test_on_policy_learners_activate_the_highest_indices(algo):
    learner = launch.start(
        {
            "env": "circular",
            "env_kwargs": {"arms": 9, "active": 4},
            "algo": algo,
            "epsilon": 0,
            "beta": 0,
        }
    ).learner
    learner.pricing.prices[0, :, 0] = priority = torch.tensor([1.0, 3, 2, 0])
    learner.experience.actor.until_step.fill_(30)
    learner.experience.actor.until_episode.fill_(1)
    learner.expect(1)
    learner.simulate()
    states, actions = (column[0, :30] for column in learner.experience.replay[:2])
    assert (actions.sum(1) == 4).all()
    assert torch.equal((priority[states] * actions).sum(1), priority[states].topk(4).values.sum(1))


def test_training_goes_on_with_an_arm_that_is_not_indexable():
    arm = madqn.Arm.restless(
        [[0, 1, 0], [1, 0, 0], [0, 0, 1]], [[0, 0, 1], [1, 0, 0], [0, 0, 1]], 0, [6, 4, 2], count=60
    )
    found = train(madqn.restless(arm, active=20, gamma=0.9), "ma-qwi", 100).evaluate()
    assert np.isfinite(found["indices"]).all()
    assert "exact_indices" not in found


@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    st.integers(0, 999),
    st.floats(0, 1),
    st.sampled_from([0, 0.5, 1]),
    st.sampled_from(["lagrange-q", "ma-lagrange-q", "ma-lagrange-dqn"]),
)
def test_no_step_exceeds_the_budget(seed, share, epsilon, algo):
    generator = np.random.default_rng(seed)
    costs = [generator.random(actions) * 3 for actions in (2, 3)]
    arms = [
        madqn.Arm.from_arrays(*random_arrays(seed, 2, len(cost)), cost, count=2) for cost in costs
    ]
    least, most = (2 * sum(map(end, costs)) for end in (min, max))
    problem = madqn.coupled(arms, least + share * (most - least), gamma=0.8)
    run = train(problem, algo, 45, epsilon=epsilon, fit_epochs=2, price_levels=4)
    taken = [[arm[1] for arm in step] for step in steps_of(run)] + [run.act([0, 1, 0, 1])]
    spent = [sum(costs[arm // 2][action] for arm, action in enumerate(step)) for step in taken]
    assert max(spent) <= problem.arms.budget * (1 + 1e-12)


@pytest.mark.parametrize(
    ("algo", "steps"),
    [("lagrange-q", 300_000), ("ma-lagrange-q", 5_000), ("ma-lagrange-dqn", 2_000)],
)
@pytest.mark.slow
def test_lagrangian_learners_come_near_the_joint_optimum(algo, steps):
    assert train("coupled", algo, steps).evaluate()["value"][0] > 0.985 * 22.005736


def test_the_talks_knapsack_leaves_budget_unspent():
    ours, talks = (
        train("coupled", "ma-lagrange-q", 2_000, add_back=flag).evaluate() for flag in (True, False)
    )
    assert talks["budget_used"][0] < ours["budget_used"][0] - 0.1
    assert talks["value"][0] < ours["value"][0]


def test_sharing_between_actions_recovers_a_curve_from_one_sample_a_level():
    positions = torch.linspace(0, 1, 2_001, dtype=torch.float64)
    truth = 0.9 * torch.exp(-3 * positions)
    samples = torch.bernoulli(truth, generator=torch.Generator().manual_seed(0)).view(
        1, 1, 1, -1, 1
    )
    smooth = share_between_actions(samples, torch.ones(1, 1, 1, 2_001).double(), positions[None])
    assert (smooth.flatten() - truth).abs().mean() < 0.02


@pytest.mark.parametrize(
    ("env", "pictures"), [("circular", {"indices", "indices_over_time"}), ("coupled", {"effort"})]
)
def test_dashboards(env, pictures, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    madqn.train(env, steps=40, eval_every=20, seeds=2, out=tmp_path)
    tags = EventAccumulator(str(tmp_path)).Reload().Tags()
    assert {tag.removeprefix("pictures/") for tag in tags["images"]} == pictures
    wanted = {"circular": {"greedy/index_error", "indices/index_3"}, "coupled": {"greedy/price"}}[
        env
    ]
    assert wanted <= set(tags["scalars"])


@pytest.mark.parametrize(
    "update", [{"k": 10}, {"mb_update": "prioritised"}, {"mb_update": madqn.Sweeps(2)}]
)
def test_indices_move_under_updates_that_set_no_prices(update):
    assert train("circular", "ma-qwi", 20_000, **update).indices()[0] == pytest.approx(
        CIRCULAR, abs=0.1
    )
