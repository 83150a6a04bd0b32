"""What ten times the rows cost `compress` for a Matérn 3/2 kernel with a short length scale.

python benchmarks/compress_near_field.py [n] [case ...]

A case such as 3-clustered-30 names the dimensions, the points, and the neighbour at which the
correlation has typically fallen to 0.05. Both sizes have a sampled check, so that they compare.
"""

import sys

import numpy as np
from common import best_time, in_own_process, peak_bytes, unit
from scipy.spatial import cKDTree

import gramtree as gt

CASES = [f"{d}-{kind}-{k}" for d in "23" for kind in ("uniform", "clustered") for k in (5, 30, 300)]
REACH = 2.74  # length scales at which the correlation is 0.05
CLUSTER = 2000  # points


def matrix(case, n):
    dimensions, kind, neighbour = case.split("-")
    rng, count = np.random.default_rng(0), n // CLUSTER + 1
    X = rng.random((n, int(dimensions)))
    if kind == "clustered":
        widths = rng.uniform(0.05, 0.3, (count, 1)) / count ** (1 / X.shape[1])
        which = rng.integers(count, size=n)
        X = X[which] + widths[which] * rng.standard_normal(X.shape)
    distances = cKDTree(X).query(X[:500], [int(neighbour) + 1])[0]
    return gt.KernelMatrix(gt.Matern(np.median(distances) / REACH), X)


def measure(case, n):
    gt.compress(matrix("2-uniform-5", 5000), budget=0.1)  # loads the compiled code
    A = matrix(case, n)
    seconds, H = best_time(lambda: gt.compress(A, check="sampled"), 1 if n > 50_000 else 2)
    peak, rng = peak_bytes(), np.random.default_rng(1)
    rows, W = rng.choice(n, 1000), rng.standard_normal((n, 2))
    exact = A.kernel.product(A.X[rows], A.X, W, A.dtype)
    error = np.linalg.norm((H @ W)[rows] - exact) / np.linalg.norm(exact)
    return np.array([seconds, H.nbytes, H.entries]), peak, error


if __name__ == "__main__":
    n, seconds = int(sys.argv[1]) if sys.argv[1:] else 130_000, unit()
    print("| Case | Units | Result, GB | Peak, GB | Entries read | Error | Times those of n / 10")
    for case in sys.argv[2:] or CASES:
        small = in_own_process(measure, case, n // 10)[0]
        costs, peak, error = in_own_process(measure, case, n)
        cells = f"{costs[0] / seconds:.1f} | {costs[1] / 1e9:.2f} | {peak / 1e9:.2f}"
        ratios = ", ".join(f"{ratio:.1f}" for ratio in costs / small)
        print(f"| {case} | {cells} | {costs[2] / n**2:.1%} | {error:.0e} | {ratios}", flush=True)
