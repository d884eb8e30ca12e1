"""Each of these fails when one mechanism of the learners is switched off."""

import numpy as np
import pytest
import torch
from test_vectors import PLACES, QUICK
from toys import Chain, Corridor

import madqn


class Jackpot(Chain):
    """One step, which pays 100 every tenth time."""

    played = 0

    def step(self, action):
        self.played += 1
        return 0, 100.0 * (self.played % 10 == 0), True, False, {}


@pytest.mark.parametrize(("huber", "expected"), [(0, 10), (0.9, 1)])
def test_the_huber_loss_caps_the_pull_of_an_outlier(huber, expected):
    """At the optimum, nine pulls of Q balance one of `huber` times `value_scale`."""
    given = {"algo": "dqn", "hidden": 8, "batch_size": 512, "lr": 0.01, "value_scale": 10}
    run = madqn.train(Jackpot(actions=1), huber=huber, steps=300, **given)
    assert run.q_values().item() == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(("anchor", "expected"), [(True, (7 * 200 + 100) / 300), (False, 1)])
def test_anchored_replay_keeps_the_targets_of_what_the_model_saw(anchor, expected):
    def sevens(q, model, pricing, gamma):
        return madqn.Targets(torch.full_like(q, 7), model.visited)

    given = {"gamma": 0, "assist_gap": 200, "batch_size": 256, "value_scale": 5, "rescale": False}
    run = madqn.train(Chain(actions=1), mb_update=sevens, anchor=anchor, steps=300, **given)
    assert run.q_values().item() == pytest.approx(expected, abs=0.5)


class Recorder(Chain):
    """Action 0 pays, and so is the greedy one from the first steps on."""

    def __init__(self):
        super().__init__(actions=4)
        self.taken = []

    def step(self, action):
        self.taken.append(action)
        return 0, float(action == 0), True, False, {}


@pytest.mark.parametrize("algo", ["q", "dqn"])
def test_epsilon_falls_in_a_straight_line_and_then_stays(algo):
    env, schedule = Recorder(), {"epsilon_start": 0.8, "epsilon_end": 0.2, "epsilon_steps": 1_200}
    given = (
        {"hidden": 4, "lr": 0.02, "train_every": 2, "learning_starts": 0} if algo == "dqn" else {}
    )
    madqn.train(env, algo=algo, steps=1_800, **schedule, **given)
    epsilons = (np.array(env.taken) != 0).reshape(3, -1).mean(1) / 0.75
    assert epsilons == pytest.approx([0.65, 0.35, 0.2], abs=0.07)


def test_plain_lagrange_dqn_learns_q_at_every_price():
    """With one state, Q is this step's reward less its charge, plus the best of that for ever."""
    arm = madqn.Arm.from_arrays([[[1], [1], [1]]], [[0, 1, 1.5]], cost=[0, 1, 2], count=2)
    given = {"price_levels": 4, "lr": 3e-3, "tau": 0.2, "hidden": 32}
    run = madqn.train(madqn.coupled(arm, 2, gamma=0.5), algo="lagrange-dqn", steps=500, **given)
    prices = run.trainer.learner.pricing.prices[0].numpy()
    net = np.array([0, 1, 1.5]) - prices * np.arange(3)
    assert np.ptp(prices) > 1
    np.testing.assert_allclose(run.q_values()[0, :, 0], net + net.max(1, keepdims=True), atol=0.1)
    assert run.act([0, 0]).tolist() == [1, 1]


def test_a_fit_that_does_harm_is_undone():
    def then_backwards(q, model, pricing, gamma):
        values, mask, _ = madqn.Solve()(q, model, pricing, gamma)
        calls.append(None)
        return madqn.Targets(values if len(calls) == 1 else values.flip(3) - 3, mask)

    calls = []
    run = madqn.train(Corridor, mb_update=then_backwards, anchor=True, trust=1, steps=500, **QUICK)
    assert len(calls) == 2 and (run.q_values(PLACES)[0].argmax(1) == 1).all()


class Open(Corridor):
    """No end and no news, so that only novelty tells the actions apart."""

    def step(self, action):
        self.place += 0.1 if action else -0.1
        return self.seen(), -1.0, False, False, {}


@pytest.mark.parametrize(("exploration", "bonus"), [("model", 0.1), ("epsilon", 0)])
def test_novelty_pays_for_leaving_what_has_been_seen(exploration, bonus):
    def spy(q, model, pricing, gamma):
        paid.append(model.rewards[model.visited] + 1)
        return madqn.Solve()(q, model, pricing, gamma)

    paid = []
    run = madqn.train(Open, exploration=exploration, mb_update=spy, steps=250, **QUICK)
    assert paid[0].max() == pytest.approx(bonus, abs=1e-6) and paid[0].median() <= bonus / 3
    if bonus:
        seen = run.trainer.learner.experience.replay.observation[0, :250]
        assert [run.act([edge]) for edge in (seen.min().item(), seen.max().item())] == [0, 1]


def test_a_mixture_is_corrected_by_what_it_blurs():
    """V = -x^2 is concave, so a mixture with the right mean is worth less, by its variance."""
    from madqn.models.vectors.dynamics import Prediction
    from madqn.models.vectors.prototypes import Prototypes
    from madqn.models.vectors.samples import Samples

    class HalfStep:
        def __call__(self, state, action):
            ones = torch.ones_like(action, dtype=torch.float64)
            return Prediction(state + 0.05, -ones, ones)

        def predictability(self, samples):
            return torch.ones(1, 1, 1)

    def q_at(states):
        return -10 * states.double() ** 2

    states, action = torch.arange(-1, 1, 0.1).view(1, -1, 1), torch.zeros(1, 20, dtype=torch.long)
    ended, counts = torch.arange(20)[None] == 19, torch.tensor([20])
    reward, legal = -torch.ones(1, 20).double(), torch.ones(1, 20, 1, dtype=torch.bool)
    samples = Samples(
        states, None, action, reward, states + 0.05, ended, ended, legal, counts, counts
    )
    prototypes = Prototypes(samples, HalfStep(), counts, imagine=False)
    model = prototypes.mdp(q_at, torch.ones(1), curious=False)
    target = model.rewards + model.expect(q_at(prototypes.states).mT)[:, 0]
    inside = (prototypes.states > 0.2) & (prototypes.states < 0.7)
    assert (model.rewards[inside] > -0.99).all()
    torch.testing.assert_close(target[inside], q_at(prototypes.states + 0.05)[inside] - 1)


class LateGoal(Chain):
    """An open room, in which reaching the far corner pays less the longer it took."""

    def __init__(self):
        super().__init__(6 * 6 * 4, actions=3)

    def reset(self, **options):
        self.x = self.y = self.facing = self.time = 0
        return super().reset(**options)

    def step(self, action):
        self.facing, self.time = (self.facing + (-1, 1, 0)[action]) % 4, self.time + 1
        if action == 2:
            self.x = min(max(self.x + (1, 0, -1, 0)[self.facing], 0), 5)
            self.y = min(max(self.y + (0, 1, 0, -1)[self.facing], 0), 5)
        there, state = self.x == self.y == 5, (self.x * 6 + self.y) * 4 + self.facing
        return state, there * (1 - 0.9 * self.time / 256), there, self.time == 256, {}


def test_noise_at_the_goal_casts_no_doubt_on_certain_moves():
    run = madqn.train(
        LateGoal, algo="maql", steps=1_500, seeds=8, eval_episodes=1, eval_every=1_500
    )
    assert min(run.evaluate()["return"]) > 0.94


def test_pooled_values_are_those_of_one_model():
    """Doubt is put into the model, so it reaches the states that lead to a doubtful one."""
    from test_mbupdate import assisted, trainer_that_saw

    rewards = np.random.default_rng(0).normal([[0], [1]], 2, (40, 2, 2))
    seen = [(s, a, reward, 0, 1) for (s, a, _), reward in np.ndenumerate(rewards)]
    seen += [(40 + s, 0, 0, s, 0) for s in range(40)]
    q = assisted(trainer_that_saw(seen, (80, 2), algo="maql", tolerance=1e-9))
    assert abs(q[:40] - rewards.mean(2)).max() > 1
    assert q[40:, 0] == pytest.approx(0.5 * q[:40].max(1))


def test_one_noisy_pair_does_not_move_pairs_that_never_varied():
    from test_mbupdate import assisted, trainer_that_saw

    rewards = np.random.default_rng(0).normal(size=(40, 2))
    seen = [(s, a, reward, 0, 1) for (s, a), reward in np.ndenumerate(rewards)] * 2
    q = assisted(
        trainer_that_saw([*seen, (0, 0, 30, 0, 1), (0, 0, -30, 0, 1)], (40, 2), algo="maql")
    )
    assert q[1:] == pytest.approx(rewards[1:], abs=0.05)
