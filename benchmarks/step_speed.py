"""Environment steps a second on `windy`, beside Stable-Baselines3 and rejax.

    python benchmarks/step_speed.py [--device cuda]

Every learner takes one Adam update a step with gradient clipping, and a soft target update, at
epsilon 0.1. On the CPU everything runs on one core. Each rate is the best of three rounds in which
the learners take turns. Compiling is timed apart, from an empty cache.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import gymnasium
import peers
from workers.table_env import TableEnv, export

ROUNDS = 3
WORK = {"algo": "dqn", "epsilon": 0.1, "max_grad_norm": 10, "gamma": 0.95, "compile": "on"}


def ours(env, steps, **settings):
    """The whole call of `madqn.train` is timed, once the step is compiled."""
    import madqn

    def timed(steps):
        began = time.perf_counter()
        madqn.train(
            env, steps=steps, eval_every=steps, eval_episodes=0, progress=False, **WORK, **settings
        )
        return time.perf_counter() - began

    compiling = timed(30)
    return {"rate": settings["seeds"] * steps / timed(steps), "compile": compiling}


def contests(device, model):
    """For each contest, a function a learner."""
    small, large = {"hidden": [64, 64], "batch_size": 10}, {"hidden": [256, 256], "batch_size": 64}

    def madqn(seeds, steps, network=small, env="windy"):
        return lambda: ours(env, steps, seeds=seeds, device=device, **network)

    def sb3(network=small):
        return lambda: peers.run(
            "sb3", "sb3_speed.py", model=model, steps=2_000, device=device, **network
        )

    def rejax(seeds, steps):
        peer = "rejax" if device == "cpu" else "rejax-cuda"
        return lambda: peers.run(peer, "rejax_speed.py", seeds=seeds, batch_size=10, steps=steps)

    if device == "cuda":
        return {
            f"{n:,} seeds": {"madqn": madqn(n, 20_000), "rejax": rejax(n, 5_000)}
            for n in (1, 20, 1_024)
        }

    def stepped() -> gymnasium.Env:
        return TableEnv(model)

    return {
        "1 seed": {"madqn": madqn(1, 60_000), "SB3": sb3(), "rejax": rejax(1, 20_000)},
        "20 seeds": {"madqn": madqn(20, 12_000), "SB3": sb3(), "rejax": rejax(20, 2_500)},
        "256-256, batch 64": {"madqn": madqn(1, 4_000, large), "SB3": sb3(large)},
        "stepped in Python": {"madqn": madqn(1, 30_000, env=stepped), "SB3": sb3()},
    }


def main(device, folder):
    os.environ["XDG_CACHE_HOME"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
    if device == "cpu":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    from madqn.problems.grids import windy

    for title, learners in contests(device, export(windy(), Path(folder, "windy.npz"))).items():
        rounds = [{name: measure() for name, measure in learners.items()} for _ in range(ROUNDS)]
        rates = {name: max(each[name]["rate"] for each in rounds) for name in learners}
        for name, rate in rates.items():
            print(
                f"{title:18} {name:6} {rate:10,.0f} steps/s"
                f"   compiling {rounds[0][name]['compile']:3.0f} s"
                f"   madqn is {rates['madqn'] / rate:6.1f}x",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().device, scratch)
