"""Steps to a good policy on each problem of the suite, and their ratio to those of `dqn`.

    pip install -e ".[suite]"
    python benchmarks/suite.py [--group NAME] [--methods default,dqn] [PROBLEM...]

Only the seeds that --results lacks are trained, so runs made apart or on another machine join up.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from arrivals import arrival, curves, median_interval, ratio_interval
from joblib import Parallel, delayed
from tasks import GROUPS, TASKS

import madqn

BASELINE = "dqn"
METHODS = {
    "default": {},
    # The best of tune_suite.py.
    "dqn": {
        "algo": "dqn",
        "epsilon_end": 0.4,
        "prioritised": True,
        "dueling": True,
        "double": True,
    },
    "counts": {"model": "counts"},
    "epsilon": {"exploration": "epsilon"},
    "maql": {"algo": "maql"},
    "unimagined": {"imagined": 0},
}
VECTORS = GROUPS["vectors-tuned"] | GROUPS["vectors-untuned"]
VECTOR_BASELINE = {"algo": "dqn"}
"""Its defaults for vectors are the best of tune_dqn.py."""


def stored(folder):
    """[problem, method][seed]: its curve."""
    found = defaultdict(dict)
    for path in sorted(folder.glob("*.json")):
        record = json.loads(path.read_text())
        own = {int(seed): curve for seed, curve in record["curves"].items()}
        found[record["problem"], record["method"]] |= own
    return found


def measure(folder, problem, method, seeds, settings):
    """Train a range of seeds as one batch, and store their curves."""
    try:
        found, seconds = curves(TASKS[problem], seeds, **settings)
    except madqn.InputError as error:
        print(f"{problem}, {method}: {error}", file=sys.stderr)
        return
    record = {"problem": problem, "method": method, "settings": settings, "cpu_seconds": seconds}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{problem}.{method}.{seeds[0]}.json"
    path.write_text(json.dumps(record | {"curves": found}))
    print(f"{problem}, {method}, from seed {seeds[0]}: {seconds:.1f} s a seed", file=sys.stderr)


def batches(seeds, most):
    """Ranges of at most that many, which cover the ascending seeds."""
    found = []
    for seed in seeds:
        if found and found[-1].stop == seed and len(found[-1]) < most:
            found[-1] = range(found[-1].start, seed + 1)
        else:
            found.append(range(seed, seed + 1))
    return found


def table(results, problems, methods, seeds):
    """Markdown. In a ratio, a seed that never arrived counts as the problem's whole budget.

    One of the baseline's counts only as the steps that it took, so a short run flatters no rival.
    """
    rows, pairs, behind = [], defaultdict(list), defaultdict(list)
    for problem in problems:
        task, cells, steps, medians = TASKS[problem], [], {}, {}
        for method in methods:
            if not (own := [c for seed, c in results[problem, method].items() if seed in seeds]):
                cells.append("")
                continue
            arrivals = np.array([arrival(curve, task) for curve in own])
            most = [curve[-1][0] for curve in own] if method == BASELINE else task.budget
            steps[method], medians[method] = arrivals.clip(max=most), median_interval(arrivals)
            cells.append(_cell(medians[method], arrivals, own))
        for method in steps.keys() - {BASELINE} if BASELINE in steps else ():
            pairs[method].append((steps[method], steps[BASELINE]))
            behind[method] += [problem] * bool(medians[method].low > medians[BASELINE].high)
        rows.append([problem, *cells])
    if pairs:
        rows.append([f"ratio to `{BASELINE}`", *(_ratio(pairs[method]) for method in methods)])
        rows.append(["behind it, beyond the intervals", *(", ".join(behind[m]) for m in methods)])
    lines = [["problem", *methods], ["---"] * (1 + len(methods)), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(median, arrivals, curves):
    unfinished = [
        curve[-1][0] for curve, step in zip(curves, arrivals, strict=True) if np.isinf(step)
    ]
    value, low, high = (
        f"{step:,.0f}" if np.isfinite(step) else f">{min(unfinished):,}" for step in median
    )
    arrived = f", {len(curves) - len(unfinished)} of {len(curves)}" * bool(unfinished)
    return f"{value} ({low} to {high}){arrived}" if low != high else value + arrived


def _ratio(pairs):
    if not pairs:
        return ""
    return "{:.3f} ({:.3f} to {:.3f}), over {}".format(*ratio_interval(pairs), len(pairs))


def _arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("problems", nargs="*", metavar="PROBLEM", help=", ".join(TASKS))
    add("--group", choices=GROUPS)
    add("--methods", default="default,dqn", help=f"with commas, of {', '.join(METHODS)}")
    add("--seed", type=int, default=0, help="the first")
    add("--seeds", type=int, default=10)
    add("--steps", type=int, help="give up after these, if sooner than the problem's budget")
    add("--batch", type=int, default=10, help="seeds in one process")
    add("--jobs", type=int, default=1, help="processes at once")
    add("--device", default="cpu")
    add("--results", type=Path, default=Path(__file__).with_name(".results"))
    add("--report", action="store_true", help="train nothing")
    given = parser.parse_args()
    given.methods = given.methods.split(",")
    for name in [*set(given.problems) - set(TASKS), *set(given.methods) - set(METHODS)]:
        parser.error(f"{name} is not in the suite")
    return given


def main():
    given = _arguments()
    seeds, known = range(given.seed, given.seed + given.seeds), stored(given.results)
    groups = {
        group: [name for name in tasks if name in (given.problems or tasks)]
        for group, tasks in GROUPS.items()
        if given.group in (None, group)
    }
    jobs = []
    for problem in [] if given.report else [name for own in groups.values() for name in own]:
        steps = min(TASKS[problem].budget, given.steps or np.inf)
        for method in given.methods:
            own = VECTOR_BASELINE if method == BASELINE and problem in VECTORS else METHODS[method]
            settings = own | {"steps": steps, "device": given.device}
            missing = [seed for seed in seeds if seed not in known[problem, method]]
            for batch in batches(missing, given.batch):
                jobs.append(delayed(measure)(given.results, problem, method, batch, settings))
    Parallel(given.jobs, batch_size=1)(jobs)
    for group, problems in groups.items():
        if problems:
            print(f"\n{group}\n\n{table(stored(given.results), problems, given.methods, seeds)}")


if __name__ == "__main__":
    main()
