import numpy as np
import pytest
import torch
from test_every_algorithm import PROBLEMS
from test_vectors import PLACES, QUICK
from toys import Corridor, assert_same_learning

import madqn
from madqn.core.algorithms import ALGORITHMS

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

RUNS = [
    *(
        (PROBLEMS[kind.coupling], algo)
        for algo, kind in ALGORITHMS.items()
        if kind.learner == "network"
    ),
    ("Blackjack-v1", "madqn"),
    ("CartPole-v1", "dqn"),
]


@pytest.mark.parametrize("mode", ["off", "on"])
@pytest.mark.parametrize(("env", "algo"), RUNS)
def test_a_gpu_learns_what_the_cpu_does(env, algo, mode, tmp_path):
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
    "settings", [{}, {"encoder": torch.nn.Linear(1, 4)}, {"algo": "dqn", "gradient_steps": 3}]
)
def test_a_gpu_learns_vectors_as_the_cpu_does(settings):
    cpu, gpu = (
        madqn.train(Corridor, steps=500, seeds=2, device=device, **QUICK, **settings)
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu.q_values(PLACES), cpu.q_values(PLACES), atol=0.5)
    assert gpu.policy()(torch.tensor(PLACES)).tolist() == [gpu.act(place) for place in PLACES]


def test_a_gpu_run_resumes_exactly(tmp_path):
    settings = {"algo": "dqn", "seeds": 2, "device": "cuda"}
    madqn.train("windy", steps=53, out=tmp_path, **settings)
    assert_same_learning(
        madqn.train(resume=tmp_path, steps=99), madqn.train("windy", steps=99, **settings)
    )
