"""A value with its gradient by both inputs: beside the value alone, and beside neural-tangents.

python benchmarks/kernel_gradients.py PYTHON_WITH_NEURAL_TANGENTS [CASE ...]
"""

import sys

import numpy as np
from common import best_time
from kernels import CASES, neural_tangents

import gramtree as gt

# name: (our batch, the peer's batches, of which its best counts)
BATCHES = {
    "convnet-gp": (1024, [16, 32]),
    "myrtle5": (32, [1, 2]),
    "3 layers with erf": (1024, [32, 64]),
    "dense, 784 features": (4096, [1024, 2048]),
}


def compare(name, peer):
    (network, shape, *_), (n, batches) = CASES[name], BATCHES[name]
    *body, last = network.mods
    if getattr(last, "padding", None) == 0:  # the same kernel, which the peer differentiates faster
        network = gt.Sequential(*body, gt.Dense(last.var_weight, last.var_bias))
    inputs = np.random.default_rng(0).standard_normal((2 * n, *shape), np.float32)
    X, Z, ones = inputs[:n], inputs[n:], np.ones((n, n), np.float32)
    theirs, _ = peer(network, inputs, batches, call="gradient", repeats=2)
    few, everything = slice(batches[-1]), ["X", "Z", "parameters"]
    ours = network.vjp(X[few], Z[few], ones[few, few], wrt=["X", "Z"]).X
    network.vjp(X[few], Z[few], ones[few, few], wrt=everything)
    value = best_time(lambda: network(X, Z))[0]
    both = value + best_time(lambda: network.vjp(X, Z, ones, wrt=["X", "Z"]), 2)[0]
    full = value + best_time(lambda: network.vjp(X, Z, ones, wrt=everything), 2)[0]
    rate, difference = n * n / both, np.linalg.norm(ours.astype(float)) / theirs["values"] - 1
    print(
        f"| {name} | {both / value:.1f}× | {full / value:.1f}× | {rate:,.0f} "
        f"| {theirs['rate']:,.1f} | {rate / theirs['rate']:.1f}× | {abs(difference):.0e} |",
        flush=True,
    )


def main(python, *names):
    print("| Network | Cost | With parameters | Pairs/s | neural-tangents | Ratio | Difference |")
    with neural_tangents(python, "float32") as peer:
        for name in names or BATCHES:
            compare(name, peer)


if __name__ == "__main__":
    main(*sys.argv[1:])
