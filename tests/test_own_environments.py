"""A user's environment: its steps are dear, its state may be anywhere, and it may fail."""

import itertools
import os
import signal
import sys
import textwrap

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.utils import EzPickle
from toys import Chain, Corridor, Guess, Tabled, assert_same_learning

import madqn

SMALL = {"hidden": 16, "buffer_size": 2_000}


def counted(kind):
    """A subclass that counts the calls of `step` in all of its copies, and may act on the count."""

    class Counted(kind):
        calls, happenings = 0, {}

        def step(self, action):
            Counted.calls += 1
            self.happenings.get(Counted.calls, lambda: None)()
            return super().step(action)

    return Counted


def fail():
    raise ConnectionError("the plant is offline")


@pytest.mark.parametrize(("kind", "algo"), [(Chain, "maql"), (Corridor, "dqn")])
def test_training_takes_only_the_steps_that_were_asked_for(kind, algo):
    env = counted(kind)
    run = madqn.train(env, algo=algo, steps=200, **SMALL)
    assert env.calls == 200
    assert run.metrics.train_reward.notna().all() and "return" not in run.metrics


def test_the_command_line_plays_no_episode_unasked(cli):
    env = counted(Chain)
    gymnasium.register("Counted-v0", env, max_episode_steps=7)
    status, out, _ = cli("train", "--env", "Counted-v0", "--algo", "q", "--steps", 200)
    del gymnasium.registry["Counted-v0"]
    assert (status, env.calls, "train_return" in out) == (0, 200, True)


def test_gymnasiums_own_simulators_are_evaluated_and_every_call_is_counted():
    rows = madqn.train("Blackjack-v1", algo="q", steps=40, eval_every=20).metrics
    assert rows["return"].notna().all() and 10 <= rows.extra_steps[0] < rows.extra_steps[1] - 100


def test_calls_to_evaluate_and_to_resume_are_counted(tmp_path, caplog):
    env, given = counted(Chain), {"algo": "q", "time_limit": 9, "eval_every": 10, "seeds": 2}
    madqn.train(env, steps=25, eval_episodes=1, out=tmp_path, **given)
    run = madqn.train(env, resume=tmp_path, steps=30)
    assert "Replayed 14 steps" in caplog.text
    assert run.metrics.groupby("seed").extra_steps.last().sum() == env.calls - 60
    assert run.evaluate(episodes=3)["evaluation_steps"] == [27, 27]
    assert sum(run.extra_steps) == env.calls - 60


def test_resuming_stops_replaying_where_the_environment_does_not_repeat(tmp_path):
    class Drifting(Corridor):
        def step(self, action):
            self.place = next(places)
            return self.seen(), 0.0, False, False, {}

    env, places = counted(Drifting), itertools.count(0, 1e-3)
    madqn.train(env, algo="dqn", steps=100, out=tmp_path, **SMALL)
    madqn.train(env, resume=tmp_path, steps=101)
    assert env.calls == 102


@pytest.mark.parametrize("asked", [{}, {"eval_episodes": 2}])
def test_a_simulator_whose_state_lives_outside_the_object(asked):
    world = {}

    class Remote(Chain):
        state = property(lambda _: world["state"], lambda _, state: world.update(state=state))

        def step(self, action):
            state, *_ = super().step(action)
            return state, float(state), state == 6, False, {}

    class Local(Remote):
        state = 0

    given = {"algo": "q", "gamma": 0.9, "steps": 300, "eval_every": 10} | asked
    remote, local = (madqn.train(kind(7), **given) for kind in (Remote, Local))
    exact = [sum(0.9**k * paid for k, paid in enumerate(range(s + 1, 7))) for s in range(6)]
    assert remote.q_values()[0, :6].max(1) == pytest.approx(exact, abs=1e-2)
    assert_same_learning(remote, local)
    if asked:
        assert remote.metrics["return"].tolist() == [21] * 30


def coins(claimed):
    return {
        0: {a: [(p, 1, 1.0, True), (1 - p, 1, 0.0, True)] for a, p in enumerate(claimed)},
        1: {a: [(1.0, 1, 0.0, True)] for a in range(len(claimed))},
    }


class Coins(Tabled):
    """Each action wins with its chance in `true`, and `P` says that in `claimed`."""

    def __init__(self, true=(0.5, 0.46), claimed=(0.5, 0.46)):
        super().__init__(coins(claimed))
        self.true = true

    def step(self, action):
        return 1, float(self.np_random.random() < self.true[action]), True, False, {}


def test_training_tests_a_table_for_free():
    env = counted(Coins)
    run = madqn.train(env, algo="q", steps=300, eval_episodes=0)
    assert (run.evaluate()["optimal_value"], env.calls) == (pytest.approx(0.5), 300)


@pytest.mark.parametrize("algo", ["q", "maql"])
def test_a_table_that_is_slightly_wrong_gives_no_exact_figures(algo, tmp_path, caplog):
    env = Coins(true=(0.42, 0.46))
    run = madqn.train(env, algo=algo, steps=20_000, eval_episodes=0, out=tmp_path)
    assert "in state 0, action 0 paid" in caplog.text and "should be 0.5" in caplog.text
    for measures in (run.evaluate(), run.metrics, madqn.load(tmp_path).evaluate()):
        assert not {"score", "optimal_value", "q_error"} & set(measures)
    with pytest.raises(madqn.InputError, match="does not follow its P"):
        madqn.solve(env)


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize("algo", ["maql", "dqn"])
def test_a_step_that_raises_loses_none_before_it(algo, seeds, tmp_path):
    env, given = counted(Chain), {"algo": algo, "seeds": seeds, "time_limit": 9, **SMALL}
    env.happenings = {101: fail}
    with pytest.raises(ConnectionError, match="offline"):
        madqn.train(lambda: env(4), steps=150, eval_episodes=0, out=tmp_path, **given)
    assert sum(madqn.load(tmp_path).evaluate()["steps"]) == 100
    assert_same_learning(
        madqn.train(lambda: env(4), resume=tmp_path, steps=150),
        madqn.train(Chain(4), steps=150, eval_episodes=0, **given),
    )


def test_a_reset_that_raises_keeps_the_step_before_it(tmp_path):
    class Fragile(Chain):
        def reset(self, **options):
            return fail() if hasattr(self, "stepped") else super().reset(**options)

        def step(self, action):
            self.stepped = True
            return super().step(action)

    with pytest.raises(ConnectionError):
        madqn.train(Fragile, algo="q", steps=99, time_limit=9, eval_episodes=0, out=tmp_path)
    assert madqn.load(tmp_path).evaluate()["steps"] == [9]


def test_a_failure_in_the_last_evaluation_or_an_mbupdate_loses_nothing(tmp_path):
    env, given = counted(Chain), {"steps": 50, "time_limit": 5, "eval_every": 50}
    env.happenings = {60: fail}
    with pytest.raises(ConnectionError):
        madqn.train(env, algo="q", eval_episodes=1, out=tmp_path / "a", **given)
    with pytest.raises(ConnectionError):
        madqn.train(Chain, algo="maql", mb_update=lambda *_: fail(), out=tmp_path / "b", **given)
    saved = [madqn.load(tmp_path / name, eval_episodes=0).evaluate()["steps"] for name in "ab"]
    assert saved == [[50], [20]]


def test_with_no_folder_the_exception_holds_the_run():
    env = counted(Chain)
    env.happenings = {70: fail}
    with pytest.raises(ConnectionError) as caught:
        madqn.train(env, algo="q", steps=100, eval_episodes=0)
    assert caught.value.run.evaluate()["steps"] == [69]


@pytest.mark.parametrize(
    ("number", "call", "kept"),
    [(signal.SIGHUP, 37, 37), (signal.SIGTERM, 37, 37), (signal.SIGTERM, 53, 50)],
    ids=["hang-up", "in training", "in an evaluation"],
)
def test_a_signal_saves_and_ends_within_one_step(number, call, kept, tmp_path):
    env, given = counted(Chain), {"time_limit": 10, "eval_every": 50, "eval_episodes": 5}
    env.happenings = {call: lambda: os.kill(os.getpid(), number)}
    before = signal.signal(number, lambda *_: None)
    try:
        with pytest.raises(KeyboardInterrupt):
            madqn.train(env, algo="q", steps=100, out=tmp_path, **given)
    finally:
        signal.signal(number, before)
    assert (env.calls, madqn.load(tmp_path, eval_episodes=0).evaluate()["steps"]) == (call, [kept])


class Harvest(Chain):
    """Cashing in pays 10. Waiting pays nothing until step 1,440, and then 1,454."""

    def step(self, action):
        self.state += 1
        if action == 0 and self.state == 1:
            return 0, 10.0, True, False, {}
        return 1, 1_454.0 * (self.state == 1_440), self.state == 1_440, False, {}


def test_no_limit_is_invented_for_an_episode_that_ends():
    run = madqn.train(
        Harvest(2), algo="maql", gamma=1, steps=6_000, eval_episodes=1, eval_every=6_000
    )
    assert run.evaluate()["return"] == [1_454]


def test_a_long_model_is_not_cut_short_either():
    P = np.eye(1_441, k=1)[:, None]
    mdp = madqn.MDP.from_arrays(P, P[:, :, -1], terminal=np.arange(1_441) == 1_440)
    assert madqn.train(mdp, algo="q", steps=5).evaluate()["return"] == [1]


def test_an_episode_that_never_ends_is_evaluated_and_the_cut_is_reported(caplog):
    found = madqn.train(Chain, algo="q", steps=20, eval_episodes=1, eval_every=20).evaluate()
    assert (found["return"], found["cut_at"], found["cut_share"]) == ([1e4], [10_000], [1])
    assert "was cut" in caplog.text


def test_a_run_of_episodes_that_never_end_ends(monkeypatch, caplog):
    monkeypatch.setattr("madqn.training.driver._ENDLESS", 50)
    assert madqn.train(Chain, algo="q", episodes=2).evaluate(episodes=0)["steps"] == [100]
    assert "Set time_limit" in caplog.text


def test_copies_keep_what_was_changed_after_construction():
    class Engine(Chain, EzPickle):
        def __init__(self):
            Chain.__init__(self)
            EzPickle.__init__(self)
            self.pay, self.handle = 1.0, (number for number in range(3))

        def step(self, action):
            return 0, self.pay, True, False, {}

    env = Engine()
    env.pay = 7.0
    run = madqn.train(env, algo="q", steps=20, seeds=2, eval_episodes=1)
    assert (run.q_values().max((1, 2)).tolist(), run.evaluate()["return"]) == ([7, 7], [7, 7])


class Threshold(Corridor):
    """The right action says whether the observation is over 0.5. Episodes start near 0."""

    def reset(self, **options):
        super().reset(**options)
        self.place /= 20
        return self.seen(), {}

    def step(self, action):
        reward, self.place = float(action == (self.place > 0.5)), self.place + 0.1
        return self.seen(), reward, self.place > 1, False, {}


def test_running_statistics_are_saved_and_frozen_in_evaluation(tmp_path):
    def make():
        return wrappers.NormalizeObservation(Threshold())

    given = {"algo": "dqn", "gamma": 0, "lr": 0.01, "eval_episodes": 1, "eval_every": 400, **SMALL}
    madqn.train(make, steps=395, out=tmp_path, **given)
    env = make()
    assert madqn.load(tmp_path, env).evaluate()["return"] == [10]
    assert env.obs_rms.mean == pytest.approx(0.525, abs=0.02)
    assert_same_learning(
        madqn.train(make, resume=tmp_path, steps=420), madqn.train(make, steps=420, **given)
    )


def test_a_run_is_never_given_the_figures_of_another_environment(tmp_path):
    lakes = [gymnasium.make("FrozenLake-v1", is_slippery=slips) for slips in (False, True)]
    run = madqn.train(lakes[0], algo="maql", steps=400, out=tmp_path)
    assert madqn.load(tmp_path, lakes[0]).evaluate()["success_rate"] == [1]
    with pytest.raises(madqn.InputError, match=r"transitions or rewards differ.*evaluate\(env="):
        madqn.load(tmp_path, lakes[1]).evaluate()
    assert run.evaluate(env=lakes[1])["success_rate"][0] < 0.2
    with pytest.raises(madqn.InputError, match="does not have the spaces"):
        run.evaluate(env="Taxi-v4")


def test_another_time_limit_is_another_environment(tmp_path):
    short, long = (wrappers.TimeLimit(Chain(), limit) for limit in (3, 5))
    run = madqn.train(short, algo="q", steps=9, out=tmp_path)
    with pytest.raises(madqn.InputError, match="time limit differs"):
        madqn.load(tmp_path, long).evaluate()
    assert run.evaluate(env=long)["return"] == [5]


PAYING = """
import gymnasium, toys
from rates import PAY
class Paying(toys.Chain):
    def step(self, action):
        return 0, PAY, True, False, {}
gymnasium.register("Paying-v0", Paying)
"""
SWEEP = {"algo": "q", "steps": 4, "seeds": 2, "grid": {"alpha": [1]}, "sweep": {"fresh_seeds": 2}}


def test_a_sweep_runs_again_once_the_environments_code_has_changed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "paying.py").write_text(textwrap.dedent(PAYING))
    found = []
    for pay in ("1.0", "1.0", "20.0"):
        (tmp_path / "rates.py").write_text(f"PAY = {pay}")
        report = madqn.sweep(SWEEP | {"env": "paying:Paying-v0"}, out=tmp_path / "out", workers=0)
        found.append((report.summary["winner"]["iqm"]["value"], len([*tmp_path.glob("out/earl*")])))
        del sys.modules["paying"], sys.modules["rates"], gymnasium.registry["Paying-v0"]
    assert found == [(1, 0), (1, 0), (20, 1)]


def test_a_sweep_notices_a_change_in_a_closure(tmp_path):
    def paying(pay):
        return lambda: wrappers.TransformReward(wrappers.TimeLimit(Chain(), 1), lambda _: pay)

    reports = [madqn.sweep(SWEEP | {"env": paying(p)}, out=tmp_path, workers=0) for p in (1, 1, 2)]
    assert [report.summary["winner"]["iqm"]["value"] for report in reports] == [1, 1, 2]
    assert len([*tmp_path.glob("earlier*")]) == 1


class Forbidding(gymnasium.Env):
    """The first dimension must be 0. Any other action fails the test."""

    observation_space, action_space = spaces.Discrete(1), spaces.MultiDiscrete([2, 2])
    seen, info = 0, {}

    def reset(self, *, seed=None, options=None):
        return self.seen, self.info

    def step(self, action):
        assert action[0] == 0
        return self.seen, float(action[1]), True, False, self.info


MASK = np.array([1, 0, 1, 1], np.int8)
MASKS = {
    "a dimension after another": {"info": {"action_mask": MASK}},
    "a tuple": {"info": {"action_mask": (MASK[:2], MASK[2:])}},
    "a method": {"action_masks": lambda self: MASK.astype(bool).tolist()},
    "in the observation": {
        "observation_space": spaces.Dict(x=spaces.Discrete(1), action_mask=spaces.MultiBinary(4)),
        "seen": {"x": 0, "action_mask": MASK},
    },
    "in a vector": {
        "observation_space": spaces.Dict(x=spaces.Box(0, 1), action_mask=spaces.MultiBinary(4)),
        "seen": {"x": np.ones(1, "f"), "action_mask": MASK},
    },
}


@pytest.mark.parametrize("asked", [{}, {"action_mask": True}])
@pytest.mark.parametrize("form", MASKS)
def test_masks_are_obeyed_in_every_form(form, asked):
    env = type("Masked", (Forbidding,), MASKS[form])
    run = madqn.train(env, algo="dqn", steps=60, lr=0.03, learning_starts=0, **SMALL, **asked)
    assert run.evaluate()["return"] == [1]
    assert run.act(env.seen, action_mask=MASK).tolist() == [0, 1]


def test_an_exported_policy_takes_a_mask_for_each_dimension():
    policy = madqn.train(
        Guess(spaces.Discrete(1), spaces.MultiDiscrete([2, 2]), 0), algo="q", steps=1
    ).policy()
    masks = torch.tensor([[0, 1, 1, 0], [1, 0, 0, 1]])
    assert policy(torch.zeros(2), masks).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("space", "seen", "message"),
    [
        (spaces.Discrete(3), 1.5, "whole numbers"),
        (spaces.MultiDiscrete([3, 3]), [0.5, 1], "whole numbers"),
        (spaces.Box(0, 255, (9,), np.uint8), np.full(9, 0.5), "whole numbers"),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]), (-1, [0.5]), "out of range"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}, "lacks 'a'"),
        (spaces.Box(0, 1, (6,)), np.ones(1), r"shape \(6,\), not \(1,\)"),
        (spaces.Box(0, 1, (6,)), np.ones(14), r"shape \(6,\), not \(14,\)"),
        (spaces.Box(0, 1, (2, 3)), np.ones((3, 2)), "shape"),
        (spaces.Box(0, 1, (1,)), None, "finite numbers"),
    ],
)
def test_an_observation_outside_its_space_is_refused(space, seen, message):
    env = Forbidding()
    env.observation_space, env.seen = space, seen
    env.step = lambda action: (seen, 0.0, True, False, {})
    with pytest.raises(madqn.InputError, match=message):
        madqn.train(env, algo="dqn", steps=2, eval_episodes=0, **SMALL)


@pytest.mark.parametrize(
    ("space", "batch"),
    [
        (spaces.Box(0, 1, (6,)), torch.zeros(2, 3)),
        (spaces.Box(0, 1, (6,)), torch.zeros(1, 12)),
        (spaces.MultiDiscrete([3, 3]), torch.zeros(2, 1)),
        (spaces.MultiDiscrete([3, 3]), torch.tensor([[0, 4]])),
        (spaces.Discrete(3), torch.tensor([1.5])),
    ],
)
def test_a_policy_refuses_what_is_not_an_observation(space, batch):
    run = madqn.train(Guess(space, spaces.Discrete(2), 0), algo="dqn", steps=1, **SMALL)
    with pytest.raises(madqn.InputError, match="must"):
        run.policy()(batch)


def test_rewards_and_resets_of_other_forms():
    def paying(reward):
        return wrappers.TransformReward(wrappers.TimeLimit(Chain(), 2), lambda _: reward)

    class Unseeded(Chain):
        def reset(self):
            return 0, {}

    assert madqn.train(paying(np.array([3.0])), algo="q", steps=2).evaluate()["return"] == [6]
    for env, message in (
        (paying(None), "reward None"),
        (paying([1, 2]), "reward"),
        (Unseeded, "seed=None"),
    ):
        with pytest.raises(madqn.InputError, match=message):
            madqn.train(env, algo="q", steps=2)


@pytest.mark.parametrize("algo", ["dqn", "madqn"])
def test_a_small_signal_on_a_large_offset(algo):
    def make():
        space = spaces.Box(0, 2e9, (1,), np.float64)
        return wrappers.TransformObservation(
            Threshold(), lambda seen: seen.astype(float) + 1.7e9, space
        )

    given = {"gamma": 0, "lr": 0.01, "prototypes": 64, "eval_episodes": 1, "eval_every": 400}
    run = madqn.train(make, algo=algo, steps=400, **given, **SMALL)
    assert run.evaluate()["return"][0] >= 9
    assert run.policy()(torch.tensor([[0.1], [0.9]]).double() + 1.7e9).tolist() == [0, 1]


@pytest.mark.slow
def test_cartpole_in_other_clothes(tmp_path):
    def shifted():
        space = spaces.Box(0, 2e9, (4,), np.float64)
        env = gymnasium.make("CartPole-v1")
        return wrappers.TransformObservation(env, lambda seen: seen.astype(float) + 1.7e9, space)

    def normalised():
        return wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))

    # A normaliser's units drift under the stored transitions, so learning is less sure with one.
    for make, least in ((shifted, 500), (normalised, 150)):
        folder = tmp_path / make.__name__
        trained = madqn.train(make, steps=5_000, eval_episodes=0, out=folder).evaluate(10)["return"]
        assert madqn.load(folder, make).evaluate(10)["return"] == trained
        assert trained[0] >= least


def never_right(observation):
    return [1, 0]


def test_a_function_masks_a_model_and_its_figures_stay_exact(cli, tmp_path):
    words = ("--algo", "maql", "--steps", 50, "--action-mask", f"{__name__}:never_right")
    status, out, _ = cli("train", "--env", "riverswim", "--out", tmp_path / "run", *words)
    assert not status and f"--action-mask {__name__}:never_right" in out
    run = madqn.load(tmp_path / "run")
    assert run.act(0) == 0
    assert run.evaluate()["optimal_value"] == pytest.approx(0.005 / (1 - run.config.gamma))


def test_a_function_masks_an_environment_and_an_agent(tmp_path):
    given = {"action_mask": never_right, "algo": "dqn", "hidden": 4}
    run = madqn.train(Corridor, steps=20, time_limit=5, out=tmp_path / "run", **given)
    assert not run.trainer.learner.experience.replay.action.any()
    assert run.act([0.5]) == 0 and run.evaluate(2, env=Corridor)["return"] == [-5]
    with pytest.raises(madqn.InputError, match="pass action_mask="):
        madqn.train(Corridor, resume=tmp_path / "run", steps=30)
    run = madqn.train(Corridor, resume=tmp_path / "run", steps=30, action_mask=never_right)
    assert not run.trainer.learner.experience.replay.action.any()
    agent = madqn.Agent(Corridor.observation_space, Corridor.action_space, **given)
    for _ in range(10):
        assert agent.act([0.5]) == 0
        agent.observe([0.5], 0, -1, [0.4])
    agent.save(tmp_path / "agent")
    with pytest.raises(madqn.InputError, match="pass action_mask="):
        madqn.Agent.load(tmp_path / "agent")
    assert madqn.Agent.load(tmp_path / "agent", action_mask=never_right).act([0.5]) == 0
