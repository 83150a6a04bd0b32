"""What deviations cost beside the fit, at given parameters, and their error at some inputs.

python benchmarks/gp_deviations.py CASE...

CASE is short or two-scales, on the land temperatures of Heaton et al. (2019), or wide, which has
25,000 rows of 8 features. The variable TABLES names the folder of land-temperature.npz.
"""

import os
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
from common import in_own_process, peak_bytes, unit

import gramtree as gt

LENGTHS = np.array([0.048, 0.030])


def problem(case):
    if case == "wide":
        rng = np.random.default_rng(0)
        X, Z = rng.random((25_000, 8)), rng.random((1000, 8))
        return gt.Matern(1.0, 2.5), X, np.sin(3 * X).sum(axis=1), Z
    data = np.load(Path(os.environ["TABLES"]) / "land-temperature.npz")
    kernels = {
        "short": gt.Matern(LENGTHS),
        "two-scales": 0.3 * gt.Matern(0.6 * LENGTHS) + 0.7 * gt.Matern(20 * LENGTHS, 0.5),
    }
    y = data["y_train"]
    return kernels[case], data["x_train"], (y - y.mean()) / y.std(), data["x_test"]


def measure(case):
    kernel, X, y, Z = problem(case)
    times = [perf_counter()]
    model = gt.GPRegressor(kernel, 0.0075).fit(X, y)
    times.append(perf_counter())
    std = model.predict(Z, return_std=True)[1]
    times.append(perf_counter())
    peak = peak_bytes()
    # A covariance never comes from neighbours.
    some = np.random.default_rng(0).choice(len(Z), 16, replace=False)
    exact = np.sqrt(model.predict(Z[some], return_cov=True)[1].diagonal())
    return len(Z), np.diff(times), peak, np.abs(std[some] / exact - 1).max()


if __name__ == "__main__":
    seconds_per_unit = unit()
    for case in sys.argv[1:]:
        count, (fit, std), peak, error = in_own_process(measure, case)
        print(
            f"{case}: fit {fit:.1f} s ({fit / seconds_per_unit:.1f} units), {count:,} deviations "
            f"{std:.1f} s ({std / seconds_per_unit:.1f} units), {peak / 1e9:.2f} GB, "
            f"worst of 16 off by {error:.2%}",
            flush=True,
        )
