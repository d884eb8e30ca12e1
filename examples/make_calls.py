"""Generate calls.csv: an invented clinic's weekly record of reminder calls.

PYTHONPATH=benchmarks python examples/make_calls.py
"""

from pathlib import Path

import numpy as np
import pandas as pd
import synthetic

PATIENTS, WEEKS, CALLS = 300, 12, 30

rng = np.random.default_rng(0)
P = synthetic.responders(rng, PATIENTS, 3)
log = synthetic.simulate(P, WEEKS, CALLS, rng, "bad state")
health = synthetic.first_states(P) @ synthetic.state_values(3)
age = np.round(75 - 40 * health + rng.normal(0, 8, PATIENTS)).astype(int)
calls = pd.DataFrame(
    {
        "arm": [f"P{arm + 1:03}" for arm in log.arm],
        "time": pd.Timestamp("2025-01-06") + pd.to_timedelta(7 * log.time, "D"),
        "state": np.array(["lapsed", "patchy", "regular"])[log.state],
        "action": np.array(["none", "call"])[log.action],
        "reward": log.reward,
        "age": age[log.arm],
    }
)
attended = (rng.random(len(calls)) > 0.02) | (log.time == WEEKS - 1)
calls[attended].to_csv(Path(__file__).with_name("calls.csv"), index=False)
