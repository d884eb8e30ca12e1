"""Learning from vector observations: madqn, our dqn, and RL Zoo's Stable-Baselines3 DQN.

Results are kept in a folder as they come, so that a long run can be stopped and taken up again.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import peers
from common import mean_and_interval, train

SEEDS = 10
ZOO = {
    "CartPole-v1": (50_000, 2.3e-3, 64, 100_000, 1_000, 0.99, 10, 256, 128, 0.16, 0.04),
    "Acrobot-v1": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, 4, 0.12, 0.1),
    "MountainCar-v0": (120_000, 4e-3, 128, 10_000, 1_000, 0.98, 600, 16, 8, 0.2, 0.07),
}
"""RL Zoo's values for the settings that `zoo_settings` names."""
UNASSISTED = {
    "algo": "dqn",
    "n_step": 1,
    "dueling": False,
    "layer_norm": False,
    "batch_size": 64,
    "lr": 1e-3,
}
"""DQN as Stable-Baselines3 has it."""


def zoo_settings(env):
    names = ["steps", "lr", "batch_size", "buffer_size", "learning_starts", "gamma"]
    names += ["target_every", "train_every", "gradient_steps", "epsilon_share", "epsilon_end"]
    settings = dict(zip(names, ZOO[env], strict=True))
    settings["epsilon_steps"] = round(settings.pop("epsilon_share") * settings["steps"])
    fixed = {"hidden": (256, 256), "tau": 1.0, "huber": 1.0, "max_grad_norm": 10.0}
    return UNASSISTED | settings | fixed | {"double": False, "standardise": False}


def ours(env, seeds, **settings):
    """The seeds train as one batch, so each is charged its share. Evaluation is not counted,
    and neither is time that the processor gave to other programs."""
    wall, processor = time.perf_counter(), time.process_time()
    run = train(env, seeds=seeds, eval_every=settings["steps"] // 10, eval_episodes=10, **settings)
    share = min((time.process_time() - processor) / (time.perf_counter() - wall), 1) / seeds
    return [
        {
            "steps": settings["steps"],
            "seconds": share * run.trainer.seconds,
            "return": rows["return"].iloc[-1],
            "curve": dict(zip(rows.step.tolist(), rows["return"], strict=True)),
            "clock": (share * rows.seconds).tolist(),
        }
        for _, rows in run.metrics.groupby("seed")
    ]


def measure(env, method, seeds):
    match method:
        case "peer":
            return [
                peers.run("sb3", "zoo_dqn.py", env=env, seed=s, episodes=50) for s in range(seeds)
            ]
        case "dqn-zoo":
            return ours(env, seeds, **zoo_settings(env))
    return ours(env, seeds, algo=method, steps=ZOO[env][0] // 2)


def median_curve(runs):
    steps = list(runs[0]["curve"])
    return np.array(steps, int), np.median([[run["curve"][at] for at in steps] for run in runs], 0)


def print_table(results):
    print("| environment | method | steps | median return | mean return | seconds a seed |")
    for (name, method), runs in results.items():
        returns, seconds = ([run[key] for run in runs] for key in ("return", "seconds"))
        figures = f"{np.median(returns):.1f} | {mean_and_interval(returns, 1)}"
        print(f"| {name} | {method} | {runs[0]['steps']:,} | {figures} | {np.mean(seconds):.0f} |")


def print_arrivals(results):
    """From which row on madqn's median stays at the peer's final one."""
    for name in ZOO:
        if {(name, "peer"), (name, "madqn")} <= results.keys():
            peer, runs = results[name, "peer"], results[name, "madqn"]
            level = np.median([run["return"] for run in peer])
            steps, median = median_curve(runs)
            held = np.minimum.accumulate(median[::-1])[::-1] >= level
            at, clock = held.argmax(), runs[0]["clock"]
            when = (
                f"from {steps[at]:,} steps and {clock[at]:.0f} s" if held.any() else "not reached"
            )
            print(f"{name}: {level:.1f} {when}")


def draw(results, path):
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for name, _ in results))
    labels = {"peer": "SB3, RL Zoo settings", "dqn-zoo": "dqn, RL Zoo settings"}
    colours = {"madqn": "black", "peer": "tab:blue", "dqn-zoo": "tab:green"}
    figure = Figure((13, 3), layout="constrained")
    panels = dict(zip(names, figure.subplots(1, 4).flat, strict=False))
    lines = {}
    for (name, method), runs in results.items():
        steps, median = median_curve(runs)
        quartiles = np.quantile([list(run["curve"].values()) for run in runs], [0.25, 0.75], 0)
        (lines[labels.get(method, method)],) = panels[name].plot(steps, median, c=colours[method])
        panels[name].fill_between(steps, *quartiles, color=colours[method], alpha=0.15, lw=0)
        panels[name].set(title=name, xlabel="steps", ylabel="greedy return", xlim=(0, None))
    for spare in figure.axes[len(names) :]:
        spare.set_axis_off()
    figure.axes[-1].legend(lines.values(), lines, loc="center", title="Median and quartiles")
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--envs", nargs="+", default=list(ZOO))
    parser.add_argument("--methods", nargs="+", default=["peer", "dqn-zoo", "madqn"])
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--figure")
    arguments, results = parser.parse_args(), {}
    arguments.folder.mkdir(exist_ok=True)
    for name in arguments.envs:
        for method in arguments.methods:
            file = arguments.folder / f"{name}.{method}.json"
            if not file.exists():
                file.write_text(json.dumps(measure(name, method, arguments.seeds)))
            results[name, method] = json.loads(file.read_text())
    print_table(results)
    print_arrivals(results)
    if arguments.figure:
        draw(results, arguments.figure)


if __name__ == "__main__":
    main()
