"""A solve with the ConvNet GP on one and on two single-threaded Dask workers.

MNIST=folder python benchmarks/cluster.py [n]
"""

import sys

import numpy as np
from common import best_time, mnist
from distributed import Client, LocalCluster

import gramtree as gt


def measure(A, B, workers):
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **options) as c, Client(c) as client:
        solver = gt.Solver(A, client=client)
        seconds, s = best_time(lambda: solver.solve(B), repeats=1)
        tiles = solver._workspace.matrix
        product = best_time(lambda: tiles.product(B))[0]
        print(
            f"{workers} worker(s): {seconds:.1f} s, {s.iterations} iterations, residual "
            f"{s.residual:.1e}, a product {product:.2f} s, tiles held "
            f"{[len(own) for own in tiles.holdings(range(tiles.tiling.shape[0])).values()]}",
            flush=True,
        )
    return seconds


if __name__ == "__main__":
    n = int(sys.argv[1]) if sys.argv[1:] else 16_384
    X, labels = (part[5000 : 5000 + n] for part in mnist())
    A = gt.KernelMatrix(gt.architecture("convnet-gp"), X.astype(np.float32))
    B = np.where(labels[:, None] == np.arange(10), 1.0, -1.0)
    print(f"speed-up {measure(A, B, 1) / measure(A, B, 2):.2f}×")
