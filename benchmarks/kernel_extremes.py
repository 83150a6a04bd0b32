"""First calls, with an empty cache, and rates for long inputs and deep networks.

python benchmarks/kernel_extremes.py
"""

import os
import tempfile

import numpy as np
from common import best_time

import gramtree as gt

IMAGES, SIGNALS = [gt.Conv2d(3), gt.ReLU()] * 3, [gt.Conv1d(9), gt.ReLU(), gt.AvgPool(4)] * 3
DEEP = gt.NTK(gt.Sequential(*[gt.Dense(2, 0.1), gt.Erf()] * 1000))
# name: (kernel, input shape, batch)
CASES = {
    "3 layers on 1024×1": (gt.Sequential(*IMAGES, gt.Dense()), (1, 1024, 1), 512),
    "3 layers on 512×512": (gt.Sequential(*IMAGES, gt.Dense()), (1, 512, 512), 32),
    "3 layers and pools on 16,000 samples": (gt.Sequential(*SIGNALS, gt.Dense()), (1, 16_000), 32),
    "NTK of 1,000 layers with erf": (DEEP, (10,), 128),
}


def measure(name, kernel, shape, n):
    X, Z = np.random.default_rng(0).random((2, n, *shape), np.float32)
    first = best_time(lambda: kernel(X[:2], Z[:2]), 1)[0]
    print(f"| {name} | {first:.1f} s | {n * n / best_time(lambda: kernel(X, Z), 2)[0]:,.0f} |")


if __name__ == "__main__":
    print("| Network | First call | Pairs/s |")
    with tempfile.TemporaryDirectory() as os.environ["GRAMTREE_CACHE"]:
        for name, case in CASES.items():
            measure(name, *case)
