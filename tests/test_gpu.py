"""On a real GPU, or with SECOND_DEVICE=1 on a stand-in, which compiles nothing."""

import numpy as np
import pytest
import torch
from test_every_algorithm import PROBLEMS
from test_grids import Rain
from test_imagined import Coasting
from test_vectors import PLACES, QUICK
from toys import Corridor, assert_same_learning

import madqn
from madqn.agents.algorithms import ALGORITHMS
from madqn.training import launch

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cuda")]

RUNS = [
    *(
        (PROBLEMS[kind.coupling], algo)
        for algo, kind in ALGORITHMS.items()
        if kind.learner == "network"
    ),
    ("Blackjack-v1", "madqn"),
    ("queues", "madqn"),
    ("CartPole-v1", "dqn"),
]


@pytest.mark.parametrize("mode", ["off", "on"])
@pytest.mark.parametrize(("env", "algo"), RUNS)
def test_a_gpu_learns_what_the_cpu_does(env, algo, mode, tmp_path, cuda):
    if (mode, cuda) == ("on", "stand-in"):
        pytest.skip("needs a real GPU")
    settings = {"algo": algo, "seeds": 2, "epsilon": 1, "eval_every": 100}
    cpu = madqn.train(env, steps=100, device="cpu", **settings)
    madqn.train(env, steps=100, device="cuda", compile=mode, out=tmp_path, **settings)
    seen = [np.zeros(4)] if env == "CartPole-v1" else None
    expected = cpu.q_values(seen)
    close = np.isclose(
        madqn.load(tmp_path).q_values(seen), expected, atol=0.05 * abs(expected).max()
    )
    assert close.mean() > 0.95


@pytest.mark.parametrize(
    ("env", "algo", "gamma"),
    [
        ("circular", "ma-qwinn", 0.9999),
        ("circular", "ma-qwinn", 1),
        ("coupled", "ma-lagrange-dqn", 0.9999),
        ("garnet", "madqn", 0.9999),
        ("gridworld", "madqn", 1),
    ],
)
def test_a_gpu_solves_as_the_cpu_does_with_gamma_near_1(env, algo, gamma):
    given = {"algo": algo, "gamma": gamma, "steps": 40, "eval_every": 40, "epsilon": 1}
    cpu, gpu = (madqn.train(env, device=d, compile="off", **given) for d in ("cpu", "cuda"))
    assert gpu.q_values().mean() == pytest.approx(cpu.q_values().mean(), rel=0.01, abs=0.01)


def test_auto_takes_a_gpu_for_a_long_run_and_records_it():
    given = {"env": "windy", "algo": "dqn", "seeds": 20}
    used = [launch.start(given | {"steps": steps}).config.device for steps in (1_000, 10**7)]
    assert used == ["cpu", "cuda"]


def test_a_step_that_cannot_be_compiled_runs_in_a_plain_graph(monkeypatch, caplog):
    def without_triton(step):
        return lambda: exec("raise RuntimeError")

    monkeypatch.setattr("madqn.agents.deep.compilation.just_in_time", without_triton)
    given = {"algo": "dqn", "steps": 40, "device": "cuda"}
    assert_same_learning(
        madqn.train("windy", **given), madqn.train("windy", compile="off", **given)
    )
    assert "Going on without" in caplog.text


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.gains = torch.nn.GRU(1, 3, 2, dropout=0.5), torch.tensor([1.0, 2, 3])

    def forward(self, seen):
        assert self.cell.training or not torch.is_grad_enabled()  # As cuDNN does.
        return self.cell(seen[None])[0][0] * self.gains


def test_an_encoder_may_have_a_gru_and_a_plain_tensor():
    given = QUICK | {"algo": "dqn", "steps": 40, "encoder": Recurrent}
    cpu, gpu = (madqn.train(Corridor, device=device, **given) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.q_values(PLACES), cpu.q_values(PLACES), atol=0.05)
    with torch.no_grad():
        assert gpu.policy()(torch.tensor(PLACES)).tolist() == [gpu.act(place) for place in PLACES]


@pytest.mark.parametrize(
    "settings", [{}, {"encoder": torch.nn.Linear(1, 4)}, {"algo": "dqn", "gradient_steps": 3}]
)
def test_a_gpu_learns_vectors_as_the_cpu_does(settings):
    cpu, gpu = (
        madqn.train(Corridor, steps=500, seeds=2, device=device, compile="off", **QUICK, **settings)
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu.q_values(PLACES), cpu.q_values(PLACES), atol=0.5)
    assert gpu.policy()(torch.tensor(PLACES)).tolist() == [gpu.act(place) for place in PLACES]


def test_a_gpu_run_resumes_exactly(tmp_path):
    settings = {"algo": "dqn", "seeds": 2, "device": "cuda", "compile": "off"}
    madqn.train("windy", steps=53, out=tmp_path, **settings)
    assert_same_learning(
        madqn.train(resume=tmp_path, steps=99), madqn.train("windy", steps=99, **settings)
    )


@pytest.mark.parametrize(
    ("env", "model"),
    [(Coasting, "dynamics, by imagined states, with memory"), (Rain, "rule, by imagined states")],
)
def test_a_gpu_learns_from_imagined_states(env, model):
    given = {"hidden": 16, "time_limit": 30, "eval_episodes": 1, "buffer_size": 300}
    run = madqn.train(env, steps=280, device="cuda", compile="off", **given)
    seen = env().reset(seed=0)[0]
    assert run.model() == model and run.policy()(seen[None]).item() == run.act(seen)
