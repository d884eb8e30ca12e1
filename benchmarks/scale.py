"""Large problems: training as the states grow and, on a GPU, the bandwidth of a sweep.

python benchmarks/scale.py
"""

import multiprocessing
import resource
import time

import torch

import madqn
from madqn.problems.grids import windy

STEPS = 5_000


def training(size, algo):
    began = time.perf_counter()
    run = madqn.train(
        "windy",
        env_kwargs={"size": size},
        algo=algo,
        steps=STEPS,
        eval_every=STEPS,
        device="cpu",
        compile="off",
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{algo:6} {size**2:9,} states: {run.trainer.seconds:.1f} s learning {STEPS:,} steps, "
        f"{time.perf_counter() - began:.1f} s in all, {peak:.2f} GB at the peak",
        flush=True,
    )


def gpu_seconds(function):
    function()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(50):
        function()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / 50


def sweep_bandwidth():
    mdp = windy(3_163).mdp.to("cuda")
    values = torch.rand(1, 1, mdp.states, dtype=torch.float64, device="cuda")
    sweep = gpu_seconds(lambda: mdp.sweep(values, mdp.rewards[:, None], 0.95))
    moved = (
        mdp.successors.nbytes + mdp.probabilities.nbytes + mdp.rewards.nbytes + 2 * values.nbytes
    )
    copy = torch.empty_like(mdp.probabilities)
    ceiling = 2 * copy.nbytes / gpu_seconds(lambda: copy.copy_(mdp.probabilities))
    print(
        f"A sweep of {mdp.states:,} states: {sweep * 1e3:.2f} ms, "
        f"{moved / sweep / ceiling:.0%} of copy bandwidth"
    )


if __name__ == "__main__":
    for size in (10, 317, 1_000):
        for algo in ("dqn", "madqn"):
            process = multiprocessing.get_context("spawn").Process(
                target=training, args=(size, algo)
            )
            process.start()
            process.join()
    if torch.cuda.is_available():
        sweep_bandwidth()
