"""`solve` on the stored ConvNet GP matrix of MNIST, against ideal Cholesky.

MNIST=folder python benchmarks/solve_convnet.py STORE.h5

The store, of the paper's 50,000 images in float32, is filled if need be. It is solved from its
tiles, and its first 16,384 rows as a float64 array. The right-hand sides are the ten classes as ±1.
"""

import sys

import numpy as np
from common import best_time, mnist, unit

import gramtree as gt
from gramtree.matrices.tiled import HostTiles


def measure(A, B, repeats):
    seconds, s = best_time(lambda: gt.solve(A, B), repeats)
    seconds_per_unit = unit()
    ideal = seconds_per_unit * len(B) ** 3 / 3 / (2 * 4096**3)
    print(
        f"n = {len(B):,}, {s.method}: {seconds:.1f} s, {seconds / seconds_per_unit:.1f} units, "
        f"{ideal / seconds:.2f}× ideal Cholesky, {s.iterations} iterations, "
        f"residual {s.residual:.1e}",
        flush=True,
    )


if __name__ == "__main__":
    images, labels = (part[5000:55000] for part in mnist())
    B = np.where(labels[:, None] == np.arange(10), 1.0, -1.0)
    matrix = gt.KernelMatrix(gt.architecture("convnet-gp"), images.astype(np.float32))
    tiles, first = HostTiles(matrix, 2**40, sys.argv[1]).leading(), slice(0, 16_384)
    measure(tiles.block(first, first).astype(np.float64), B[first], repeats=2)
    measure(tiles, B, repeats=1)
