import numpy as np
import pytest
import torch
from toys import Chain, assert_same_learning, random_arrays

import madqn
from madqn.agents.deep import target
from madqn.core import streams
from madqn.core.trees import leaves
from madqn.nn import layers
from madqn.nn.adam import adam_step
from madqn.training import launch


def transitions(run, seed=0):
    replay, steps = run.trainer.learner.experience.replay, run.evaluate()["steps"][seed]
    return list(zip(*(column[seed, :steps, 0].tolist() for column in replay[:5]), strict=True))


@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        ({"rate": "constant", "alpha": 0.3}, lambda n, t: 0.3),
        ({"rate": "polynomial", "power": 0.6}, lambda n, t: n**-0.6),
        ({"rate": "horizon", "horizon": 7}, lambda n, t: 8 / (7 + n)),
        (
            {"rate": "staircase", "horizon": 100, "clock": "global"},
            lambda n, t: 1 / np.ceil(t / 100),
        ),
    ],
)
def test_q_learning_follows_its_equation(settings, rate):
    run = madqn.train("gridworld", algo="q", steps=1_000, **settings)
    q, visits = np.zeros((24, 4)), np.zeros((24, 4))
    for step, (state, action, reward, ahead, terminated) in enumerate(transitions(run), 1):
        visits[state, action] += 1
        error = reward + 0.9 * q[ahead].max() * (not terminated) - q[state, action]
        q[state, action] += rate(visits[state, action], step) * error
    assert run.q_values()[0] == pytest.approx(q)


@pytest.mark.parametrize(
    ("table", "net", "settings"), [("q", "dqn", {"epsilon": 1}), ("maql", "madqn", {})]
)
def test_tables_and_networks_walk_the_same_way(table, net, settings):
    runs = [
        madqn.train("gridworld", algo=algo, steps=250, seeds=2, time_limit=30, **settings)
        for algo in (table, net)
    ]
    assert transitions(runs[0], 1) == transitions(runs[1], 1)
    assert runs[0].metrics.train_return.equals(runs[1].metrics.train_return)


def test_streams_are_uniform_and_unrelated():
    moments = streams.moment(streams.keys(range(2))[:, None], np.arange(50_000))
    first, second = streams.draw(moments, 0), streams.draw(moments, 1)
    for a, b in ((first[0], second[0]), (first[0], first[1]), (first[0, 1:], first[0, :-1])):
        counts = np.bincount(streams.below(a, 16) * 16 + streams.below(b, 16), minlength=256)
        assert 180 < ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 340  # Chi-square, 255.


def small_network(*sizes):
    return layers.initial_layers([torch.Generator().manual_seed(seed) for seed in (1, 2)], sizes)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_our_layers_have_the_values_and_gradients_of_torchs(layer_norm):
    def by_torch(weights):
        values, net = weights
        for weight, bias in net:
            output = values @ weight.mT + bias
            values = (torch.layer_norm(output, output.shape[2:]) if layer_norm else output).relu()
        return torch.nn.functional.huber_loss(output, 0 * output, "none", 0.3), output

    def ours(weights):
        output = layers.mlp(weights[1], weights[0], layer_norm)
        return layers.huber(output, 0.3), output

    weights = torch.randn(2, 4, 5), small_network(5, 7, 6, 3)
    torch.testing.assert_close(*(layers.gradient(loss, weights) for loss in (ours, by_torch)))


def test_adam_agrees_with_torch_and_skips_waiting_seeds():
    weights, mean, square = torch.randn(2, 3, 4), torch.zeros(2, 3, 4), torch.zeros(2, 3, 4)
    powers, copy = torch.ones(2, 2), weights[1].clone()
    theirs = torch.optim.Adam([copy], lr=0.01)
    for update in range(8):
        slope, moving = torch.randn_like(weights), update % 3 > 0
        adam_step(powers, 0.01, torch.tensor([True, moving]))(weights, mean, square, slope)
        copy.grad = slope[1] if moving else None
        theirs.step()
    torch.testing.assert_close(weights[1], copy)


def stepwise(env, steps, **settings):
    """The learner after each of its steps."""
    learner = launch.start({"env": env, "algo": "dqn", "compile": "off", **settings}).learner
    learner.experience.actor.until_episode.fill_(10**6)
    for step in range(steps + 1):
        learner.experience.actor.until_step.fill_(step)
        learner.expect(1)
        learner.simulate()
        yield step, learner


def test_train_every_4_and_target_every_7():
    moves, before = {"online": [], "target": []}, {}
    for step, learner in stepwise("windy", 30, train_every=4, target_every=7, learning_starts=0):
        for name, steps in moves.items():
            bias = getattr(learner.state, name).layers[-1].bias.clone()
            steps += [step] * (not torch.equal(bias, before.get(name, bias)))
            before[name] = bias
    assert moves == {"online": [4, 8, 12, 16, 20, 24, 28], "target": [7, 14, 21, 28]}


def test_lazy_target_rows_equal_dense_soft_updates():
    for step, learner in stepwise(
        "gridworld", 60, target_every=3, tau=0.2, learning_starts=0, batch_size=2, lr=0.05
    ):
        if step == 0:
            dense = learner.state.online.embedding.clone()
        elif step % 3 == 0:
            dense.lerp_(learner.state.online.embedding, 0.2)
    learner.experience.actor.step.add_(1)
    rows = (learner.setup.seeds, torch.arange(24)[None])
    torch.testing.assert_close(
        target.current_rows(learner.state, learner.setup, rows[1]), dense[:, :24]
    )


@pytest.mark.parametrize(("double", "expected"), [(False, 1 + 0.5 * 9), (True, 1 + 0.5 * 2)])
def test_the_td_target_by_hand(double, expected):
    mdp = madqn.MDP.from_arrays([[[1], [1]]], [[1, 1]])
    for step, learner in stepwise(mdp, 1, double=double, gamma=0.5, learning_starts=0, epsilon=0):
        for net, q in ((learner.state.online, [3, 0]), (learner.state.target, [2, 9])) * (
            step == 0
        ):
            net.layers[-1].weight.zero_()
            net.layers[-1].bias.copy_(torch.tensor(q))
    actor = learner.experience.actor
    assert float(actor.loss / actor.updates) == pytest.approx((expected - 3) ** 2)


def test_gradients_are_clipped_for_each_seed():
    *_, (_, learner) = stepwise("windy", 1, learning_starts=0, max_grad_norm=1e-3, seeds=2)
    squares = sum((10 * mean).square().sum((1, 2)) for mean in leaves(learner.state.adam.mean))
    assert squares.sqrt().tolist() == pytest.approx([1e-3, 1e-3], rel=1e-3)


def test_divergence_is_reported():
    with pytest.raises(madqn.InputError, match="diverged"):
        madqn.train("windy", algo="dqn", lr=1e30, steps=100)


def test_dyna_needs_fewer_steps_than_q():
    q, dyna = (
        madqn.train("windy", algo=algo, steps=3_000, seeds=5, eval_every=3_000)
        for algo in ("q", "dyna")
    )
    assert np.mean(dyna.evaluate()["score"]) > np.mean(q.evaluate()["score"]) + 0.3


@pytest.mark.parametrize(
    ("env", "steps"), [("windy", 1_500), ("gridworld", 600), ("CliffWalking-v1", 500)]
)
def test_default_madqn_learns(env, steps):
    assert (
        np.mean(madqn.train(env, steps=steps, seeds=3, eval_every=steps).evaluate()["score"]) > 0.95
    )


def test_default_maql_solves_taxi():
    run = madqn.train("Taxi-v4", algo="maql", steps=6_000, seeds=3, eval_every=6_000)
    assert run.evaluate()["success_rate"] == pytest.approx([1] * 3)


@pytest.mark.parametrize("algo", ["maql", "madqn"])
def test_defaults_ignore_the_scale_of_rewards(algo):
    P, R = random_arrays(0, 8, 3)
    runs = [
        madqn.train(madqn.MDP.from_arrays(P, R * unit), algo=algo, gamma=0.9, steps=200)
        for unit in (2.0**-20, 2.0**20)
    ]
    assert runs[0].q_values() * 2.0**40 == pytest.approx(runs[1].q_values(), rel=1e-3)


@pytest.mark.parametrize("shift", [-100, 0, 100])
def test_defaults_ignore_the_sign_of_rewards(shift):
    """Only a long run of one action pays, which epsilon-greedy would hardly ever find."""
    P, R = np.zeros((12, 2, 12)), np.full((12, 2), float(shift))
    P[:, 0, 0] = P[range(12), 1, [*range(1, 12), 11]] = 1
    R[11, 1] += 1
    run = madqn.train(madqn.MDP.from_arrays(P, R), algo="maql", gamma=0.9, steps=400, seeds=3)
    assert run.evaluate()["score"] == pytest.approx([1] * 3)


def test_a_fit_in_minibatches_meets_every_target():
    def noise(q, model, pricing, gamma):
        return targets, torch.ones_like(model.visited)

    targets = torch.randn(5_000, 2, generator=torch.Generator().manual_seed(0))
    run = madqn.train(Chain(5_000), mb_update=noise, steps=20, eval_episodes=0)
    assert run.q_values()[0] == pytest.approx(targets.numpy(), abs=0.02)


def test_auto_works_without_a_compiler(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CXX", str(tmp_path / "absent"))
    monkeypatch.setattr("madqn.agents.deep.compilation._SECONDS_TO_COMPILE", 0)
    settings = {"algo": "dqn", "steps": 90, "hidden": (3, 5)}
    assert_same_learning(
        madqn.train("windy", **settings), madqn.train("windy", compile="off", **settings)
    )
    assert "no C++ compiler" in caplog.text
    with pytest.raises(madqn.InputError, match=r"no C\+\+ compiler"):
        madqn.train("windy", compile="on", **settings)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("windy", {"algo": "dqn", "double": True, "max_grad_norm": 1.0, "episodes": 3}),
        pytest.param("Taxi-v4", {"algo": "madqn", "steps": 400}, marks=pytest.mark.slow),
        pytest.param(
            "CartPole-v1", {"algo": "dqn", "steps": 400, "huber": 1.0}, marks=pytest.mark.slow
        ),
        pytest.param(
            "circular",
            {"algo": "qwinn", "steps": 400, "gamma": 1, "epsilon": 0.2},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "CartPole-v1",
            {"algo": "dqn", "steps": 400, "train_every": 8, "gradient_steps": 3},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "CartPole-v1",
            {"algo": "dqn", "steps": 400, "prioritised": True},
            marks=pytest.mark.slow,
        ),
        pytest.param("rested-10", {"algo": "dgn", "steps": 400}, marks=pytest.mark.slow),
        pytest.param("coupled", {"algo": "lagrange-dqn", "steps": 400}, marks=pytest.mark.slow),
    ],
)
def test_the_compiled_step_gives_the_same_bits(env, settings):
    eager, compiled = (
        madqn.train(env, seeds=3, compile=mode, device="cpu", eval_every=400, **settings)
        for mode in ("off", "on")
    )
    assert any(runner.compiled for runner in compiled.trainer.learner.runners.values())
    assert_same_learning(eager, compiled)


@pytest.mark.slow
def test_the_form_compiled_for_gpus_takes_the_same_steps():
    from madqn.agents.deep.compilation import Step, just_in_time
    from madqn.agents.deep.step import simulated_step

    *_, (_, eager) = stepwise("windy", 40)
    _, learner = next(stepwise("windy", 0))
    learner.experience.actor.until_step.fill_(40)
    step = just_in_time(Step(simulated_step, learner.state, learner.setup, True, False))
    for _ in range(45):
        step()
    torch.testing.assert_close(learner.state.online, eager.state.online)


@pytest.mark.slow
def test_the_papers_schedule_scores_0_98():
    run = madqn.train("windy", switch=(25, 50, 75), seeds=20)
    assert np.mean(run.evaluate()["score"]) >= 0.98


@pytest.mark.parametrize(
    ("P", "R"),
    [
        ([[[1, 0], [0.7, 0.3]], [[0, 1], [0, 1]]], [[0, -1], [1, 1]]),  # A repair that often fails.
        ([[[1, 0], [0.5, 0.5]], [[1, 0], [1, 0]]], [[1, 0], [10, 10]]),  # A gamble worth taking.
    ],
)
def test_unlucky_first_samples_are_not_final(P, R):
    run = madqn.train(
        madqn.MDP.from_arrays(P, R), algo="maql", steps=3_000, seeds=20, eval_every=3_000
    )
    assert run.evaluate()["score"] == pytest.approx([1] * 20)


def test_a_table_is_the_same_alone_and_among_seeds_that_see_other_states():
    settings = {"algo": "maql", "steps": 700, "eval_every": 700}
    together, alone = (
        madqn.train("Taxi-v4", seeds=4, **settings),
        madqn.train("Taxi-v4", seed=2, **settings),
    )
    assert np.array_equal(together.q_values()[2], alone.q_values()[0])
