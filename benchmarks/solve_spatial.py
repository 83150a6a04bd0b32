"""`solve` with its defaults on a large map, for four kernels at three length scales.

python benchmarks/solve_spatial.py land-temperature.npz    the satellite data of Heaton et al.
python benchmarks/solve_spatial.py 1000000                 so many scattered points, sampled

Further arguments such as 10,1.5 or 1,None choose a factor on the length scales and a smoothness.
Each solve has a process of its own, with the compiled code cached. Times include the imports of
Numba and SciPy's sparse modules. Scattered points have the map's density.
"""

import ast
import itertools
import sys
import time

import numpy as np
from common import in_own_process, peak_bytes, unit

import gramtree as gt

LENGTHS, SHIFT, SPACING = np.array([0.048, 0.030]), 0.0075, 0.011


def measure(source, nu, factor):
    if source.isdigit():
        rng = np.random.default_rng(0)
        X = rng.random((int(source), 2)) * SPACING * int(source) ** 0.5
        b = rng.standard_normal(len(X))
    else:
        data = np.load(source)
        X, b = data["x_train"], data["y_train"] - data["y_train"].mean()
    kernel = gt.Matern(factor * LENGTHS, nu) if nu else gt.Gaussian(factor * LENGTHS)
    start = time.perf_counter()
    check = "sampled" if source.isdigit() else "exact"
    s = gt.solve(gt.KernelMatrix(kernel, X), b, SHIFT, check=check)
    stages = "; ".join(f"{each.stage}: {each.iterations} iterations" for each in s.attempts)
    return time.perf_counter() - start, peak_bytes(), s.residual, stages


if __name__ == "__main__":
    source, seconds_per_unit = sys.argv[1], unit()
    cases = itertools.product([1, 0.1, 10], [1.5, 0.5, 2.5, None])
    for factor, nu in map(ast.literal_eval, sys.argv[2:]) if sys.argv[2:] else cases:
        seconds, peak, residual, stages = in_own_process(measure, source, nu, factor)
        print(
            f"{f'Matérn {nu}' if nu else 'Gaussian':10} {factor:>3}×: {seconds:5.1f} s, "
            f"{seconds / seconds_per_unit:5.1f} units, {peak / 1e9:.2f} GB, "
            f"residual {residual:.1e}; {stages}",
            flush=True,
        )
