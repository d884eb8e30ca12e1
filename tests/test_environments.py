import itertools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.utils.env_checker import check_env
from toys import Chain, Guess, Tabled, assert_same_learning

import madqn
from madqn.core.spaces import Codec
from madqn.problems.builtin import BUILDERS, gymnasium_id
from madqn.training import launch


@pytest.mark.parametrize("name", BUILDERS)
def test_built_in_problems_pass_gymnasium_checks(name):
    env = gymnasium.make(gymnasium_id(name))
    check_env(env.unwrapped)
    assert env.reset(seed=0)[0] in env.observation_space


def test_a_built_in_environment_trains_as_its_name_does():
    made = madqn.train(gymnasium.make("madqn/Windy-v0", size=4), algo="maql", steps=300)
    assert_same_learning(made, madqn.train("windy", env_kwargs={"size": 4}, algo="maql", steps=300))


@pytest.mark.parametrize("algo", ["q", "maql", "dqn", "madqn"])
def test_truncation_bootstraps(algo):
    env = wrappers.TimeLimit(Chain(), 5)
    run = madqn.train(env, algo=algo, gamma=0.9, steps=600, eval_episodes=0, tau=0.5, compile="off")
    assert run.q_values() == pytest.approx(10, abs=0.1)


def limited_chain():
    return wrappers.TimeLimit(Chain(5), 3)


@pytest.mark.parametrize(
    "make",
    [
        limited_chain,
        lambda: wrappers.Autoreset(limited_chain()),
        lambda: gymnasium.vector.SyncVectorEnv([limited_chain] * 2),
    ],
)
def test_resets_are_not_transitions(make):
    edges = set()

    def spy(q, model, pricing, gamma):
        P = model.expect(torch.eye(5, dtype=torch.float64).expand(2, 5, 5))
        edges.update((int(state), int(to)) for _, to, state, _ in P.nonzero())
        return madqn.Targets(q, model.visited)

    madqn.train(make(), algo="maql", steps=60, seeds=2, mb_update=spy)
    assert edges == {(0, 1), (1, 2), (2, 3)}


def test_blackjack_keeps_termination_per_transition():
    run = madqn.train("Blackjack-v1", algo="maql", steps=6_000, gamma=1, eval_every=6_000)
    sticking, hitting = run.q_values([(20, 10, 0)])[0, 0]
    assert sticking == pytest.approx(0.43, abs=0.2)
    assert hitting < -0.4
    # A hand of 11 or less cannot go bust, so hitting is worth what follows, though sticking there
    # ends the episode with the same observation.
    assert np.mean([run.act((total, 10, 0)) for total in range(8, 12)]) > 0.5
    assert "optimal_value" not in run.evaluate()


SPACES = [
    spaces.Discrete(4, start=5),
    spaces.MultiDiscrete([2, 3], start=[-1, 4]),
    spaces.MultiBinary(2),
    spaces.Box(-1, 1, (2,), np.int8),
    spaces.Dict(
        b=spaces.Discrete(2), a=spaces.Tuple([spaces.Discrete(2, start=1), spaces.MultiBinary(1)])
    ),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_finite_spaces_are_numbered_one_to_one(space):
    codec = Codec.described(Codec(space).description)
    assert all(codec.decode(number) in space for number in range(codec.count))
    assert [codec.encode(codec.decode(n)) for n in range(codec.count)] == list(range(codec.count))
    space.seed(0)
    assert {codec.encode(space.sample()) for _ in range(200)} == set(range(codec.count))


@pytest.mark.parametrize(
    ("observations", "algo"), list(zip(SPACES, itertools.cycle(["madqn", "maql"]))), ids=str
)
def test_any_finite_space_trains(observations, algo):
    for actions, right in ((SPACES[0], 7), (SPACES[1], [0, 5])):
        run = madqn.train(
            Guess(observations, actions, right),
            algo=algo,
            steps=160,
            eval_episodes=2,
            eval_every=160,
        )
        assert run.evaluate()["return"] == [1]
        assert np.array_equal(run.act(observations.sample()), right)


def test_box_observations_train_with_dqn():
    env = Guess(spaces.Box(-1, 1, (3,)), spaces.Discrete(3, start=-1), 1)
    run = madqn.train(env, algo="dqn", steps=400, eval_every=400)
    assert run.q_values([np.zeros(3)])[0, 0] == pytest.approx([0, 0, 1], abs=0.15)
    with pytest.raises(madqn.InputError, match=r"continuous.*Use dqn"):
        madqn.train("CartPole-v1", algo="q")
    with pytest.raises(madqn.InputError, match="4 real numbers"):
        madqn.train(Guess(spaces.Discrete(2), spaces.Box(-1, 1, (4,)), 1))


REPEATS = {
    0: {
        0: [(0.25, 0, 4.0, False), (0.25, 0, 0.0, False), (0.0, 1, 99.0, True), (0.5, 1, 2.0, True)]
    },
    1: {0: [(1.0, 1, 0.0, True)]},
}


def test_repeated_and_impossible_entries_add_up():
    assert madqn.solve(Tabled(REPEATS), gamma=0.5).values[0] == pytest.approx(2 / 0.75)


def test_a_table_that_step_does_not_follow_is_not_used():
    class Generous(Tabled):
        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, reward + 1, *rest

    with pytest.raises(madqn.InputError, match="not known"):
        madqn.solve(Generous(REPEATS))


def test_a_fickle_taxi_is_stepped_and_has_no_exact_figures():
    run = madqn.train(
        "Taxi-v4",
        env_kwargs={"fickle_passenger": True},
        algo="q",
        steps=50,
        eval_episodes=1,
        eval_every=50,
    )
    assert run.trainer.problem.outcomes is None
    assert not run.evaluate().keys() & {"optimal_value", "score", "q_error"}


@pytest.mark.parametrize(
    ("wrap", "start", "first_moves", "total"),
    [
        (lambda env: wrappers.TransformReward(env, lambda reward: 5 * reward), 0, {1, 2}, 5),
        (lambda env: wrappers.TransformAction(env, lambda a: (a + 2) % 4, None), 0, {3, 0}, 1),
        (lambda env: wrappers.TransformObservation(env, lambda s: 15 - s, None), 15, {1, 2}, 1),
    ],
)
def test_wrapped_behaviour_is_learned_and_reported(wrap, start, first_moves, total):
    env = wrap(gymnasium.make("FrozenLake-v1", is_slippery=False))
    run = madqn.train(env, algo="maql", steps=500, eval_every=500)
    assert run.evaluate()["return"] == [total]
    assert run.act(start) in first_moves


def test_a_random_map_is_one_map(tmp_path):
    options = {"env_kwargs": {"map_name": None}, "algo": "maql"}
    first = madqn.train("FrozenLake-v1", steps=100, out=tmp_path, **options)
    resumed = madqn.train(resume=tmp_path, steps=200)
    assert_same_learning(resumed, madqn.train(config=tmp_path / "config.toml", steps=200))
    assert madqn.load(tmp_path).evaluate()["optimal_value"] == first.evaluate()["optimal_value"]


@pytest.mark.parametrize(
    "wrap", [lambda env: env, lambda env: wrappers.TransformReward(env, float)]
)
def test_an_untrained_policy_ends_without_a_time_limit(wrap):
    run = madqn.train(
        wrap(gymnasium.make("CliffWalking-v1")),
        algo="q",
        episodes=1,
        alpha=1e-9,
        eval_episodes=1,
        eval_every=2_000,
    )
    assert run.evaluate()["episodes"] == [1]
    assert run.evaluate()["return"][0] <= -1_000


def test_taxi_v3_runs_as_v4_and_says_so(caplog):
    assert madqn.train("Taxi-v3", algo="q", steps=1).config.env == "Taxi-v4"
    assert "running Taxi-v4" in caplog.text


class Masked(Chain):
    def reset(self, **options):
        return self.see(super().reset(**options)[0]), {"action_mask": np.array([1, 0], np.int8)}

    def step(self, action):
        assert action == 0
        state, *rest, _ = super().step(action)
        return self.see(state), *rest, {"action_mask": np.array([1, 0], np.int8)}

    def see(self, state):
        return state


class MaskedVectors(Masked):
    def __init__(self):
        super().__init__()
        self.observation_space, self.observation_space.n = spaces.Box(0, 1, (1,)), 1

    def see(self, state):
        return np.ones(1, np.float32)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Masked, {"algo": "q"}),
        (Masked, {"algo": "maql"}),
        (Masked, {"algo": "maql", "k": 5}),
        (Masked, {"algo": "maql", "mb_update": "prioritised"}),
        (Masked, {"algo": "dqn"}),
        (Masked, {"algo": "dqn", "double": True}),
        (MaskedVectors, {"algo": "dqn", "value_scale": 1, "dueling": False}),
    ],
)
def test_an_illegal_action_has_no_effect(env, settings):
    trainer = launch.start(
        {
            "env": env,
            "action_mask": True,
            "gamma": 0.5,
            "steps": 300,
            "time_limit": 5,
            "eval_every": 300,
            "tau": 1.0,
            **settings,
        }
    )
    saved = trainer.learner.saved()
    illegal = saved["q"] if "q" in saved else trainer.learner.state.online.layers[-1].bias
    illegal[..., 1] = 100
    list(trainer.snapshots())
    run, observation = madqn.Run(trainer), env().reset()[0]
    q = trainer.learner.q_values(trainer.learner.experience.actor.observation[0]).flatten()
    assert (q[0], q[1]) == (pytest.approx(2, abs=0.1), pytest.approx(100, abs=5))
    assert run.act(observation, action_mask=[1, 0]) == 0


def test_masks_are_opt_in():
    run = madqn.train("Taxi-v4", algo="q", steps=2_000, epsilon=1)
    assert (run.trainer.learner.experience.replay.reward == -10).any()
    run = madqn.train(
        "Taxi-v4", algo="q", steps=2_000, epsilon=1, action_mask=True, eval_episodes=0
    )
    assert not (run.trainer.learner.experience.replay.reward == -10).any()


def test_a_nan_reward_stops_with_the_step_and_keeps_the_checkpoint(tmp_path):
    steps = itertools.count(1)
    env = wrappers.TransformReward(Chain(), lambda reward: np.nan if next(steps) == 35 else reward)
    with pytest.raises(madqn.InputError, match=r"Step 35 of seed 0: .*reward nan"):
        madqn.train(env, algo="q", steps=100, out=tmp_path, checkpoint_every=1e-9, eval_episodes=0)
    assert np.isfinite(madqn.load(tmp_path).q_values()).all()


def test_a_step_touches_no_more_memory_with_100_000_states():
    def bytes_allocated(states):
        run = madqn.train(
            "garnet",
            env_kwargs={"states": states},
            algo="dqn",
            steps=30,
            hidden=(16, 16),
            gamma=0.5,
            eval_every=30,
            time_limit=2,
            compile="off",
        )
        learner = run.trainer.learner
        learner.experience.actor.until_step.add_(5)
        with torch.profiler.profile(profile_memory=True) as profile:
            learner.simulate()
        return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())

    assert 0 < bytes_allocated(100_000) == bytes_allocated(100)


def test_a_factory_that_returns_one_object_gives_each_seed_its_own():
    env = limited_chain()
    runs = [
        madqn.train(make, algo="q", steps=50, seeds=2, eval_every=7)
        for make in (lambda: env, limited_chain)
    ]
    assert_same_learning(*runs)


def test_seeds_suit_legacy_generators():
    class Legacy(Chain):
        def reset(self, *, seed=None, options=None):
            np.random.RandomState(seed)
            return super().reset(seed=seed)

    assert madqn.train(Legacy, algo="q", steps=5, time_limit=2).evaluate()["return"] == [2]


def test_an_environments_own_time_limit_is_the_one_reported():
    class Brief(Tabled):
        steps = 0

        def step(self, action):
            self.steps += 1
            return *super().step(action)[:3], self.steps == 20, {}

        def reset(self, **options):
            self.steps = 0
            return super().reset(**options)

    env = Brief({0: {0: [(1.0, 0, 2.0, False)]}})
    assert madqn.train(env, algo="q", steps=20).evaluate()["return"] == [40]
    with pytest.raises(madqn.InputError, match="truncates at 200 steps by itself"):
        madqn.train("MountainCar-v0", time_limit=1_000)


def test_the_old_gym_api_is_named():
    class Old(Chain):
        def step(self, action):
            return 0, 1.0, False, {}

    with pytest.raises(madqn.InputError, match="step must return observation, reward, terminated"):
        madqn.train(Old, algo="q", steps=5)


def test_an_mbupdate_of_three_arguments_is_refused_before_a_folder_is_taken(tmp_path):
    with pytest.raises(madqn.InputError, match="must take q, model, pricing and gamma"):
        madqn.train("gridworld", mb_update=lambda q, model, gamma: q, out=tmp_path)
    assert not any(tmp_path.iterdir())
