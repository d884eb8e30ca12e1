"""The assist where observations are vectors."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Corridor, assert_same_learning

import madqn
from madqn.models.vectors import neighbours

QUICK = {"hidden": (32, 32), "prototypes": 256, "eval_episodes": 0, "gamma": 0.9, "time_limit": 30}
PLACES = np.arange(0.15, 1, 0.1)[:, None]

quickly = settings(derandomize=True, deadline=None, max_examples=25)


@quickly
@given(st.integers(0, 99), st.integers(1, 5), st.integers(1, 60))
def test_both_searches_find_the_nearest(seed, width, count):
    points, queries = np.random.default_rng(seed).normal(size=(2, count, width)).astype("f")
    expected = np.sort(np.linalg.norm(queries[:, None] - points, axis=2))[:, :3]
    for search in (neighbours.by_tree, neighbours.by_distances):
        distances, positions = search(torch.tensor(points), torch.tensor(queries), min(3, count))
        np.testing.assert_allclose(distances, expected, atol=1e-5)
        found = np.linalg.norm(queries[:, None] - points[positions], axis=2)
        np.testing.assert_allclose(found, expected, atol=1e-5)


@quickly
@given(st.integers(0, 99), st.integers(1, 3))
def test_a_mixture_keeps_the_mean_and_leaves_out_padding(seed, width):
    generator = torch.Generator().manual_seed(seed)
    points, counts = torch.rand(2, 300, width, generator=generator), torch.tensor([300, 5])
    queries = 0.3 + 0.4 * torch.rand(2, 50, width, generator=generator)
    mixed = neighbours.mixture(points, counts, queries)
    assert (mixed.weights >= 0).all() and mixed.members[1].max() < 5
    torch.testing.assert_close(mixed.weights.sum(2), torch.ones(2, 50).double())
    nearest = torch.cdist(queries[0], points[0]).amin(1)
    assert (mixed.of(points) - queries)[0].norm(dim=1).mean() < 0.2 * nearest.mean()


@pytest.mark.parametrize(("size", "unit"), [(1, 1), (1e-3, 1e4)])
def test_the_values_of_a_corridor_in_any_units(size, unit):
    def make():
        space = spaces.Box(0, 1.1 * unit, (1,))
        env = wrappers.TransformObservation(Corridor(), lambda seen: seen * unit, space)
        return wrappers.TransformReward(env, lambda reward: reward * size)

    run = madqn.train(make, steps=500, **QUICK)
    moves = np.arange(9, 0, -1)[:, None] + [2, 0]
    assert run.config.algo == "madqn" and run.metrics.trust.iloc[-1] == 1
    q = run.q_values(PLACES * unit)[0] / size
    np.testing.assert_allclose(q, -(1 - 0.9**moves) / 0.1, atol=0.5)
    assert (q.argmax(1) == 1).all()


@pytest.mark.parametrize("update", ["pooled", "sweeps", "prioritised"])
def test_every_mbupdate_takes_the_model(update):
    run = madqn.train(Corridor, steps=250, mb_update=update, k=20, **QUICK)
    assert (run.q_values(PLACES)[0].argmax(1) == 1).all()


def test_an_own_mbupdate_is_given_an_mdp_and_obeyed():
    def leftwards(q, model, pricing, gamma):
        assert isinstance(model, madqn.MDP) and q.shape == (2, 1, model.states, 2)
        assert model.states <= 256 and pricing.charges().shape == q.shape
        assert model.survival.min() >= 0 and model.survival.max() <= 1 + 1e-9
        assert model.visits.sum() == 2 * (250 + 2 * model.states)
        return madqn.Targets(torch.tensor([7.0, 3.0]), model.visited)

    run = madqn.train(Corridor, steps=250, seeds=2, mb_update=leftwards, trust=1, **QUICK)
    np.testing.assert_allclose(run.q_values(PLACES), np.tile([7, 3], (2, 9, 1)), atol=0.2)


class Lottery(Corridor):
    """Right pays 0.2 more than left, under noise that no model can foresee."""

    def step(self, action):
        self.place = self.np_random.random()
        return self.seen(), 0.2 * action + self.np_random.normal(), False, False, {}


def test_the_assist_fades_where_the_model_predicts_badly():
    run = madqn.train(Lottery, steps=600, **QUICK)
    assert run.metrics.trust.iloc[-1] == 0 and run.metrics.loss.iloc[-1] > 0


def test_td_updates_rest_while_the_plan_comes_true():
    assert "loss" not in madqn.train(Corridor, steps=400, **QUICK).metrics


def test_seeds_with_unequal_buffers_resume_exactly_and_stay_apart(tmp_path):
    given = QUICK | {"assist_every_episodes": 2, "fit_epochs": 3, "buffer_size": 70}
    whole = madqn.train(Corridor, steps=100, seeds=2, **given)
    half = madqn.train(Corridor, steps=67, seeds=2, out=tmp_path, **given)
    assert min(half.evaluate()["mb_updates"]) > 0
    assert_same_learning(madqn.train(Corridor, resume=tmp_path, steps=100), whole)
    alone = madqn.train(Corridor, steps=100, seed=1, **given).q_values(PLACES)[0]
    np.testing.assert_allclose(whole.q_values(PLACES)[1], alone, atol=0.1 * abs(alone).max())


class OneWay(Corridor):
    """Left would pay 5, but is masked."""

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": [0, 1]}

    def step(self, action):
        seen, reward, ended, _, _ = super().step(action)
        return seen, reward if action else 5.0, ended, False, {"action_mask": [0, 1]}


def test_the_model_obeys_action_masks():
    def solve(q, model, pricing, gamma):
        assert not model.visited[..., 0].any() and model.visited[..., 1].all()
        return madqn.Solve()(q, model, pricing, gamma)

    run = madqn.train(OneWay, action_mask=True, mb_update=solve, trust=1, steps=250, **QUICK)
    q = run.policy().q_values(torch.tensor(PLACES), torch.tensor([[0, 1]] * 9))[:, 1]
    np.testing.assert_allclose(q, -(1 - 0.9 ** np.arange(9, 0, -1)) / 0.1, atol=0.5)


def test_the_model_takes_the_very_first_steps():
    run = madqn.train(Corridor, steps=3, assist_every_steps=1, fit_epochs=1, **QUICK)
    assert np.isfinite(run.q_values(PLACES)).all()


def test_observations_are_standardised_by_their_own_moments():
    state = madqn.train(Corridor, algo="dqn", steps=200, **QUICK).trainer.learner.state
    seen = state.experience.replay.observation[0, :200]
    expected = torch.stack([seen.mean(), seen.var(correction=0)])
    torch.testing.assert_close(torch.cat(state.moments).flatten(), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("env", [Corridor, "gridworld"])
def test_gradient_steps_each_take_a_batch_of_their_own(env):
    given = QUICK | {"algo": "dqn", "steps": 40, "train_every": 8, "learning_starts": 10}
    one, five = (madqn.train(env, gradient_steps=count, lr=1e-20, **given) for count in (1, 5))
    clock = five.trainer.learner.state.adam.powers[0, 0]
    assert clock == pytest.approx(0.9 ** (4 * 5), rel=1e-4)
    # The weights stand still, so repeating one batch would repeat its loss.
    assert one.metrics.loss.iloc[-1] != pytest.approx(five.metrics.loss.iloc[-1], rel=1e-3)


def test_wide_observations_get_no_dynamics():
    def wide():
        space = spaces.Box(0, 1.1, (2_000,))
        return wrappers.TransformObservation(Corridor(), lambda seen: seen.repeat(2_000), space)

    assert madqn.train(wide, steps=5, buffer_size=10, **QUICK).model().startswith("none")
    with pytest.raises(madqn.InputError, match="up to 1,024 features, not 2,000"):
        madqn.train(wide, model="dynamics", steps=5, buffer_size=10, **QUICK)


@pytest.mark.parametrize("mode", [None, "sync"])
def test_a_vector_environment_gives_a_seed_to_each_member(mode):
    given = {"algo": "dqn", "steps": 60, "eval_episodes": 0, "hidden": 8}
    vector = gymnasium.make_vec("CartPole-v1", 3, mode, sutton_barto_reward=True)
    by_id = madqn.train("CartPole-v1", seeds=3, env_kwargs={"sutton_barto_reward": True}, **given)
    assert_same_learning(madqn.train(vector, **given), by_id)
    with pytest.raises(madqn.InputError, match="wrappers on its members"):
        madqn.train(wrappers.vector.NormalizeReward(vector), **given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "steps", "least"), [("CartPole-v1", 5_000, 475), ("MountainCar-v0", 10_000, -110)]
)
def test_classic_control(env, steps, least):
    run = madqn.train(env, steps=steps, seeds=3, eval_every=steps, eval_episodes=2)
    assert np.median(run.evaluate()["return"]) >= least


def test_neighbours_are_found_among_tied_zeros_while_denormals_are_flushed():
    from madqn.agents.assembly import tuned_torch
    from madqn.models.vectors.neighbours import by_tree

    points = torch.zeros(100, 2)
    points[:10, 0] = 1
    with tuned_torch():
        distances, _ = by_tree(points, torch.tensor([[0.75, 0]]), 12)
    assert distances.tolist() == [[0.25] * 10 + [0.75] * 2]
