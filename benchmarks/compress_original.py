"""`compress` beside the C++ GOFMM and STRUMPACK, on 16,384 points in the unit cube.

python benchmarks/compress_original.py

The peers' figures are fixed ones, from one run at their best settings on two Zen 3 cores, with 64
right-hand sides and a shift of 0.01. Times are compared in units.
"""

import numpy as np
from common import best_time, unit

import gramtree as gt

N, SHIFT, PEERS_UNIT = 16_384, 0.01, 1.64
# Each peer's error; its seconds to compress, multiply, factorise and solve; and its MB
CASES = {
    (gt.Gaussian(0.2), 3): {
        "C++ GOFMM": (6.0e-7, 2.59, 0.103, 3.44, 0.14, 258),
        "STRUMPACK": (8.7e-7, 3.16, 0.053, 1.04, 0.14, 170),
    },
    (gt.Gaussian(1.0), 6): {
        "C++ GOFMM": (2.5e-7, 6.1, 0.172, 9.38, 0.23, 478),
        "STRUMPACK": (1.8e-6, 9.2, 0.086, 2.16, 0.21, 260),
    },
}


def measure(A, W, exact):
    compressing, H = best_time(lambda: gt.compress(A))
    multiplying, product = best_time(lambda: H @ W, repeats=20)
    factorising, F = best_time(lambda: H.factorize(SHIFT))
    solving, _ = best_time(lambda: F.solve(W), repeats=10)
    error = np.linalg.norm(product - exact) / np.linalg.norm(exact)
    return np.array([error, compressing, multiplying, factorising, solving, H.nbytes / 1e6])


def compare(kernel, dimensions, peers, seconds):
    rng = np.random.default_rng(0)
    X, W = rng.random((N, dimensions)), rng.standard_normal((N, 64))
    K, name = kernel(X), f"{dimensions}-D, h = {kernel.lengthscale:g}"
    exact = K @ W
    theirs = {peer: np.divide(row, [1, *[PEERS_UNIT] * 4, 1]) for peer, row in peers.items()}
    for peer, row in theirs.items():
        print(f"| {name} | {peer} | {row[0]:.1e}", *(f"{a:.3g}" for a in row[1:]), sep=" | ")
    best = np.min(list(theirs.values()), axis=0)
    for given, A in ("an array", K), ("a `KernelMatrix`", gt.KernelMatrix(kernel, X)):
        ours = measure(A, W, exact) / [1, *[seconds] * 4, 1]
        cells = [f"{a:.3g} ({b / a:.1f}×)" for a, b in zip(ours[1:], best[1:], strict=True)]
        print(f"| {name} | gramtree, {given} | {ours[0]:.1e}", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    seconds = unit()
    print("| Matrix | Code | Error | Compress | Product | Factor | Solve | MB")
    for case, peers in CASES.items():
        compare(*case, peers, seconds)
