import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Chain, random_arrays, values_by_linear_program

import madqn
from madqn.planning.warm import solve_together
from madqn.training import launch

# state, action, reward, next state, terminated
SEEN = [
    (0, 0, 1, 1, 0),
    (0, 0, 3, 1, 0),
    (0, 0, 2, 0, 0),
    (0, 0, 6, 1, 1),
    (1, 0, 4, 0, 1),
    (1, 1, 0, 0, 0),
]


def trainer_that_saw(transitions, shape=(2, 2), **settings):
    mdp = madqn.MDP.from_arrays(*random_arrays(0, *shape))
    trainer = launch.start({"env": mdp, "gamma": 0.5, "steps": 1, **settings})
    state, action, reward, next_state, terminated = torch.tensor(transitions).double().T
    trainer.agent.assist.model.add(
        0 * state.long(), state.long(), action.long(), reward, next_state.long(), terminated.bool()
    )
    return trainer


def assisted(trainer):
    trainer.agent.assist.update(torch.tensor([True]))
    return madqn.Run(trainer).q_values()[0]


def test_two_sweeps_by_hand():
    # From Q = 0, one sweep gives Q(0,0) = 3, Q(1,0) = 4, Q(1,1) = 0. The second gives
    # Q(0,0) = 3 + (2 * 4 + 3) / 4 / 2 and Q(1,1) = 3 / 2. The untried pair keeps its Q.
    assert assisted(trainer_that_saw(SEEN, algo="maql", k=2)).tolist() == [[4.375, 0], [4, 1.5]]


@pytest.mark.parametrize("fit", [{}, {"fit_newton": 0, "fit_epochs": 300}])
def test_an_mbupdate_moves_both_networks_to_targets_worked_out_by_hand(fit):
    trainer = trainer_that_saw(SEEN, algo="madqn", k=2, **fit)
    state = trainer.learner.state
    state.units.scale.fill_(1e-9)  # So Q starts at 0, as in the sums above.
    q = assisted(trainer)
    assert [q[0, 0], q[1, 0], q[1, 1]] == pytest.approx([4.375, 4, 1.5], abs=0.01)
    torch.testing.assert_close(state.target.layers, state.online.layers)


def test_solving_by_hand():
    # V(1) = 4, and V(0) = 3 + (2 * 4 + V(0)) / 8, so V(0) = 32 / 7.
    q = assisted(trainer_that_saw(SEEN, algo="maql", mb_update="solve", tolerance=1e-9))
    assert [q[0, 0], q[1, 0], q[1, 1]] == pytest.approx([32 / 7, 4, 16 / 7])


def sampled(seed, states, actions):
    generator = np.random.default_rng(seed)
    pairs = np.tile(np.argwhere(np.ones((states, actions))), (3, 1))
    size = len(pairs)
    drawn = (
        generator.normal(size=size),
        generator.integers(states, size=size),
        generator.random(size) < 0.2,
    )
    transitions = np.column_stack([pairs, *drawn]).astype(np.float32).astype(float)
    P, R = np.zeros((states, actions, states)), np.zeros((states, actions))
    for state, action, reward, next_state, terminated in transitions:
        P[int(state), int(action), int(next_state)] += (1 - terminated) / 3
        R[int(state), int(action)] += reward / 3
    return transitions.tolist(), P, R


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    st.integers(0, 999),
    st.integers(1, 8),
    st.integers(1, 3),
    st.sampled_from(["sweeps", "prioritised", "solve"]),
)
def test_every_update_reaches_the_optimum_of_the_counts(seed, states, actions, name):
    transitions, P, R = sampled(seed, states, actions)
    q = assisted(
        trainer_that_saw(
            transitions, (states, actions), algo="maql", mb_update=name, k=60, tolerance=1e-9
        )
    )
    assert q == pytest.approx(R + 0.5 * P @ values_by_linear_program(P, R, 0.5), abs=1e-6)


def test_prioritised_sweeping_goes_down_a_chain_in_one_sweep_of_work():
    chain = [(state, 0, state == 9, min(state + 1, 9), state == 9) for state in range(10)]
    q = assisted(trainer_that_saw(chain, (10, 1), algo="maql", mb_update="prioritised", k=1))
    assert q[:, 0].tolist() == [0.5 ** (9 - state) for state in range(10)]


def test_the_gpu_solver_agrees_with_a_linear_program():
    P, R = random_arrays(1, 7, 3)
    mdp, one = madqn.MDP.from_arrays(P, R), torch.ones(1, dtype=torch.float64)
    values, _ = solve_together(
        mdp, mdp.rewards[:, None], 0.9 * one, torch.zeros(1, 1, 7).double(), 1e-7 * one
    )
    assert values[0, 0].numpy() == pytest.approx(values_by_linear_program(P, R, 0.9), abs=1e-6)


def test_pooling_corrects_one_unlucky_state_and_leaves_certain_outcomes():
    def transitions(noise):
        rewards = np.random.default_rng(0).normal([[0], [1]], noise, (40, 2, 2))
        rewards[0] = [[0.2], [0]]
        return [(s, a, reward, 0, 1) for (s, a, _), reward in np.ndenumerate(rewards)]

    for noise, action in ((0, 0), (0.7, 1)):
        solved = assisted(
            trainer_that_saw(transitions(noise), (40, 2), algo="maql", mb_update="solve")
        )
        pooled = assisted(trainer_that_saw(transitions(noise), (40, 2), algo="maql"))
        assert (solved[0].argmax(), pooled[0].argmax()) == (0, action)


def test_the_model_counts_everything_through_a_small_ring():
    run = madqn.train("windy", algo="maql", steps=500, seeds=3, buffer_size=7)
    assert torch.equal(
        run.trainer.agent.assist.model.counted_mdp(False).visits.long(),
        run.trainer.learner.experience.visitation.visits,
    )


def test_the_model_grows_with_the_transitions_seen():
    model = launch.start({"env": Chain(10**6), "algo": "maql"}).agent.assist.model
    one = torch.ones(3, dtype=torch.long)
    model.add(0 * one, 999_999 * one, one, one.double(), torch.tensor([5, 5, 6]), one == 0)
    assert model.moments[:, 0].tolist() == [2, 1]


@pytest.mark.parametrize("algo", ["maql", "madqn"])
def test_a_users_update_sets_the_values(algo):
    def by_number(q, model, pricing, gamma):
        return torch.arange(96.0).view(24, 4), torch.ones_like(model.visited)

    run = madqn.train("gridworld", algo=algo, mb_update=by_number, steps=20)
    assert run.q_values().ravel() == pytest.approx(np.arange(96), abs=0.05)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda q, model, *_: q, "must return Targets"),
        (lambda q, model, *_: (q[..., :3], model.visited), "values has the shape"),
        (lambda q, model, *_: (q * np.nan, model.visited), "not finite"),
        ("nowhere:update", "cannot be loaded"),
    ],
)
def test_a_faulty_update_is_named(update, message):
    with pytest.raises(madqn.InputError, match=message):
        madqn.train("gridworld", algo="maql", mb_update=update, steps=20)


@pytest.mark.parametrize(
    ("schedule", "count"),
    [
        ({"switch": (9, 2, 30)}, 2),
        ({"assist_every_episodes": 3}, 3),
        ({"assist_every_steps": 15}, 3),
        ({"assist_every_steps": 1, "assist_from": 41}, 10),
    ],
)
def test_schedules(schedule, count):
    run = madqn.train("garnet", algo="maql", time_limit=5, episodes=10, **schedule)
    assert run.evaluate()["mb_updates"] == [count]


def test_each_seed_is_assisted_at_its_own_episode():
    counted = []

    def spy(q, model, pricing, gamma):
        counted.append(model.visits.sum((1, 2)).tolist())
        return q, model.visited

    options = {"algo": "maql", "seeds": 4, "switch": 3, "mb_update": spy}
    madqn.train("gridworld", episodes=6, **options)
    steps = madqn.train("gridworld", episodes=3, **options).evaluate()["steps"]
    assert counted == [steps, steps]
    assert len(set(steps)) > 1
