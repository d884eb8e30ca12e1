"""Plans from generated logs, against the truth and against rivals.

OMP_NUM_THREADS=1 python benchmarks/plan_quality.py [--policy "worst arms"]

The planner's settings were chosen on the families ladder, types, scattered and graded, with
seeds below 100. The defaults here are the other families and other seeds.
"""

import argparse

import numpy as np
import pandas as pd
import synthetic

from madqn.offline.options import PlanOptions
from madqn.offline.plan import make_plan
from madqn.planning.indices import estimate_indices

PERIODS, GAMMA = 12, 0.95
ATOMS = 20_000
SMOOTHING = (1, 3, 10, 30)
BINS = [0, 0.05, 0.15, 0.3, 0.5, 0.7, 1]


def indices(P):
    R = synthetic.state_values(P.shape[-1])
    return estimate_indices(P[..., 0, :], P[..., 1, :], R, R, GAMMA)[0]


def true_prior(family, counts, first, rng):
    """Expected indices by importance sampling from the family itself."""
    atoms = family(rng, ATOMS * (counts.shape[1] - 1), counts.shape[1])
    logs = np.log(atoms.reshape(len(atoms), -1).clip(1e-12)).T.astype(np.float32)
    starts = np.log(synthetic.first_states(atoms).clip(1e-12)).T.astype(np.float32)
    values, expected = indices(atoms).astype(np.float32), []
    for arms in np.array_split(np.arange(len(counts)), len(counts) // 50):
        weights = counts[arms].reshape(len(arms), -1) @ logs + starts[first[arms]]
        weights = np.exp((weights - weights.max(1, keepdims=True)).clip(-60))
        expected.append(weights @ values / weights.sum(1, keepdims=True))
    return np.concatenate(expected)


def trial(name, states, seed, arms, policy):
    rng, family, budget = (
        np.random.default_rng([seed, states]),
        synthetic.FAMILIES[name],
        arms // 20,
    )
    P = family(rng, arms, states)
    log = synthetic.simulate(P, PERIODS, budget, rng, policy)
    state, action = (
        log[column].to_numpy().reshape(PERIODS, arms) for column in ("state", "action")
    )
    now = np.arange(arms), state[-1]
    counts = np.zeros(P.shape, np.float32)
    np.add.at(counts, (now[0], state[:-1], action[:-1], state[1:]), 1)
    truth = indices(P)[now]

    log.loc[log.time == PERIODS - 1, "action"] = np.nan  # The period to be planned.
    # Every arm among the best is acted on, or a negative index could never be seen.
    plan = make_plan(log, PlanOptions(budget=budget, gamma=GAMMA, seed=seed, spend_all=True))
    table = plan.table.set_index("arm").sort_index()
    chosen = table.action.to_numpy() == 1

    def gain(scores):
        """The mean true index of the best by `scores`, averaged over all ways to break ties."""
        cut = np.sort(scores)[-budget]
        above, tied = scores > cut, scores == cut
        return (truth[above].sum() + (budget - above.sum()) * truth[tied].mean()) / budget

    pooled = counts.sum(0) + 1 / states
    pooled /= pooled.sum(-1, keepdims=True)
    row = {
        "family": name,
        "states": states,
        "claimed": table["index"][chosen].mean(),
        "lowest": table["index"][chosen].min(),
        "plan": truth[chosen].mean(),
        "covered": ((table.index_low <= truth) & (truth <= table.index_high)).mean(),
        "bayes": gain(true_prior(family, counts, state[0], rng)[now]),
        "pooled": gain(indices(pooled)[state[-1]]),
        "pooled_index": indices(pooled)[state[-1]].mean(),
        "add_one": gain(indices(counts + 1.0)[now]),
        **{f"shrunk_{k}": gain(indices(counts + k * pooled)[now]) for k in SMOOTHING},
        "by_state": gain(pd.Series(truth).groupby(state[-1]).transform("mean").to_numpy()),
        "random": truth.mean(),
        "oracle": gain(truth),
        "claimed_over_rule": plan.advantages.gain.iloc[-1] / budget,
    }
    best = truth >= np.sort(truth)[-budget]
    return row, pd.DataFrame({"family": name, "said": table.probability, "best": best})


def summarise(sums):
    shrunk = sums[[f"shrunk_{k}" for k in SMOOTHING]].max(axis=1)  # The best weight, in hindsight.
    rivals = sums[["plan", "pooled", "add_one", "by_state", "random"]].assign(shrunk=shrunk)
    checks = {"claimed/true": sums.claimed / sums.plan, "covered": sums.covered}
    return pd.DataFrame(checks).join(rivals.div(sums.bayes, axis=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", default=["ordered", "responders", "wear", "hump"])
    parser.add_argument("--states", nargs="+", type=int, default=[2, 3, 5])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 103))
    parser.add_argument("--arms", type=int, default=2_000)
    parser.add_argument("--policy", default="random", choices=synthetic.Policy.__args__)
    given = parser.parse_args()
    rows, odds = zip(
        *(
            trial(name, states, seed, given.arms, given.policy)
            for name in given.families
            for states in given.states
            for seed in given.seeds
        ),
        strict=True,
    )
    trials, odds = pd.DataFrame(rows), pd.concat(odds)
    means = trials.groupby(["family", "states"], sort=False).mean()
    means.loc[("all", ""), :] = means.div(means.bayes, axis=0).assign(covered=means.covered).mean()
    print("Gains are shares of the gain of Bayes with the true prior.")
    print(summarise(means).round(2).to_string(), end="\n\n")
    overall = means.iloc[-1]
    print(f"The plan gains {overall.plan / overall.oracle:.0%} of what knowing every arm would.")
    real = overall.plan - overall.by_state
    print(f"Gain over the rule by state: claimed {overall.claimed_over_rule:.2f}, true {real:.2f}.")
    print(f"Lowest index of a chosen arm: {trials.lowest.min():.3f}.")
    print(f"The pooled mean index is negative in {(trials.pooled_index < 0).sum()} of {len(rows)}.")
    ratios = trials.claimed / trials.plan
    print(f"Single logs: claimed/true {ratios.min():.2f} to {ratios.max():.2f}, ", end="")
    print(f"covered {trials.covered.min():.2f} to {trials.covered.max():.2f}.\n")
    bins = odds.groupby(["family", pd.cut(odds.said, BINS, include_lowest=True).rename("bin")])
    calibration = bins.agg(said=("said", "mean"), best=("best", "mean"), arms=("best", "size"))
    print(calibration.round(2).to_string())


if __name__ == "__main__":
    main()
