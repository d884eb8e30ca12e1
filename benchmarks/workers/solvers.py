"""Seconds that QuantEcon and mdpsolver take on an exported MDP, with their fastest methods."""

import itertools
import json
import sys
import time

import numpy as np
from scipy import sparse


def quantecon(P, R, gamma, tolerance):
    from quantecon.markov import DiscreteDP

    states, actions = np.divmod(np.arange(R.size), R.shape[1])
    DiscreteDP(np.zeros(1), sparse.csr_matrix([[1.0]]), gamma, [0], [0]).solve("mpi")  # Compiles.
    problem = DiscreteDP(R.ravel(), P, gamma, states, actions)
    for sweeps in (5, 20):
        began = time.perf_counter()
        # Its values are within epsilon / 2.
        values = problem.solve("mpi", epsilon=2 * tolerance, max_iter=10**4, k=sweeps).v
        yield time.perf_counter() - began, values


def mdpsolver(P, R, gamma, tolerance):
    import mdpsolver

    def nested(entries):
        flat, cuts = entries.tolist(), P.indptr.tolist()
        rows = [flat[a:b] for a, b in itertools.pairwise(cuts)]
        return [rows[at : at + R.shape[1]] for at in range(0, R.size, R.shape[1])]

    parts = {"tranMatProbs": nested(P.data), "tranMatColumns": nested(P.indices)}
    for update in ("standard", "gs"):
        model = mdpsolver.model()
        model.mdp(discount=gamma, rewards=R.tolist(), **parts)
        model.solve(algorithm="mpi", tolerance=2 * tolerance, update=update, parallel=False)
        yield model.getRuntime() / 1000, np.array(model.getValueVector())


def main(library, folder, gamma, tolerance):
    P, R = sparse.csr_matrix(sparse.load_npz(f"{folder}/P.npz")), np.load(f"{folder}/R.npy")
    solver = {"QuantEcon": quantecon, "mdpsolver": mdpsolver}[library]
    seconds, values = min(solver(P, R, gamma, tolerance), key=lambda result: result[0])
    return {"seconds": seconds, "gap": abs(values - np.load(f"{folder}/values.npy")).max()}


print(json.dumps(main(**json.loads(sys.argv[1]))))
