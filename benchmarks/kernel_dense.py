"""A fully connected kernel on 3,072 features, beside BLAS's product and neural-tangents.

python benchmarks/kernel_dense.py PYTHON_WITH_NEURAL_TANGENTS [N]
"""

import sys
import time

import numpy as np
from common import best_time
from kernels import MLP, neural_tangents


def compare(python, dtype, n):
    inputs = np.random.default_rng(0).standard_normal((2 * n, 3072), dtype)
    X, Z = inputs[:n], inputs[n:]
    with neural_tangents(python, dtype) as peer:
        theirs, _ = peer(MLP, inputs, [n // 4, n], call="own")
    blas = best_time(lambda: X @ Z.T)[0]
    time.sleep(0.5)  # until BLAS's threads stop spinning
    cross, own = best_time(lambda: MLP(X, Z), 4)[0], best_time(lambda: MLP(X), 4)[0]
    print(
        f"| {dtype} | {cross:.2f} s | {blas:.2f} s | {blas / cross:.0%} | {own:.2f} s "
        f"| {n * n / theirs['rate']:.2f} s | {n * n / theirs['rate'] / own:.1f}× |",
        flush=True,
    )


def main(python, n=4096):
    print("| Precision | K(X, Z) | X·Zᵀ | Of BLAS's rate | K(X, X) | neural-tangents | Ratio |")
    for dtype in ("float32", "float64"):
        compare(python, dtype, int(n))


if __name__ == "__main__":
    main(*sys.argv[1:])
