"""Network kernels on an NVIDIA GPU. Exits with 1 if a target, which is for an H100, is missed.

MNIST=folder python benchmarks/gpu.py           all three parts below
             python benchmarks/gpu.py rates     pairs a second, with the values checked on the CPU
MNIST=folder python benchmarks/gpu.py mnist     the paper's split, fitted and predicted
             python benchmarks/gpu.py torch     the rates beside torch.compile's; it compiles long
             python benchmarks/gpu.py --count   the code's cost, from its disassembly, with no GPU

The parts need the extra cuda13 or cuda, and the last one torch. Counting needs the packages
cuda-bindings, nvidia-cuda-nvrtc and nvidia-cuda-nvdisasm.
"""

import argparse
import functools
import os
import sys
import tempfile
import time

import numpy as np
from common import best_time, in_own_process, mnist, mnist_folder

import gramtree as gt
from gramtree.runtime.devices import require_gpu

GREY, COLOUR = (1, 28, 28), (3, 32, 32)
NAMED = dict.fromkeys(["convnet-gp", "residual-cnn-gp", "resnet-gp", "n5"], GREY)
NAMED |= dict.fromkeys(["myrtle5", "myrtle7", "myrtle10"], COLOUR)
SHANKAR = [f"shankar{depth}{kind}" for kind in ("", "-exp") for depth in (5, 7, 10)]
NAMED |= dict.fromkeys(SHANKAR, COLOUR)
NETWORKS = {name: (gt.architecture(name), shape) for name, shape in NAMED.items()}


def layers(size, count, **options):
    return [gt.Conv2d(size, var_weight=2.0, var_bias=0.1, **options), gt.ReLU()] * count


# Two networks that the generator was not tuned to.
NETWORKS["strided"] = (
    gt.Sequential(
        *layers(5, 2), *layers(3, 1, stride=2), *layers(3, 2, dilation=2), *layers(1, 1), gt.Dense()
    ),
    COLOUR,
)
NETWORKS["residual-pooled"] = (
    gt.Sequential(
        *(gt.Conv2d(3), gt.resnet_block(), gt.ReLU(), gt.AvgPool(2)),
        *(*layers(5, 2), gt.GlobalAvgPool(), gt.Dense()),
    ),
    GREY,
)

MOST_COST, USUAL_COST, MOST_SECONDS = {"convnet-gp": 28, "myrtle10": 28}, 40, 5
LEAST_RATE, LEAST_RATIO = {"convnet-gp": 100e6, "myrtle10": 220e3}, 5
MNIST_SECONDS, MNIST_MISTAKES, MNIST_ROWS = 25, 103, 50_000
SIDES = {"gramtree": (8192, 512), "torch": (256, 8)}  # of a timed block, without and with pools


def report(line, met=True):
    print(line if met else f"{line}   MISSED", flush=True)
    return met


def count(names):
    """The cost of a position is 32 × a pair's warp instructions over its activations' values."""
    import gpu_count

    from gramtree.kernels.cuda.program import Code

    print("float32 on sm_90      Cost  Limit  Registers  Spilled bytes  Seconds to compile")
    for name in names:
        network, shape = NETWORKS[name]
        for tangent in False, True:
            plan = network.plan(shape, True, tangent)
            code = Code(plan, np.dtype(np.float32), tangent, gpu_count.SHARED[90])
            made = gpu_count.compiled(code.text)
            instructions = gpu_count.instructions_of_a_pair(code, made.cubin)
            cost = 32 * sum(instructions.values()) / gpu_count.activation_values(code)
            limit, spills = MOST_COST.get(name, USUAL_COST) * (1 + tangent), made.spills["cross"]
            spilt = spills and name in MOST_COST and not tangent
            yield report(
                f"{name + ' NTK' * tangent:20}{cost:6.1f}{limit:7}{made.registers['cross']:11}"
                f"{spills:15}{made.seconds:20.1f}",
                cost <= limit and made.seconds <= MOST_SECONDS and not spilt,
            )


def images(name, library, dtype=np.float32):
    network, shape = NETWORKS[name]
    side = SIDES[library][network.plan(shape).pooled_area > 1]
    return (np.random.default_rng(0).random((2, side, *shape)) - 0.5).astype(dtype)


@functools.cache
def rate(name, tangent=False, dtype=np.float32):
    """Pairs a second from inputs on the GPU to entries there; the error; the first call's time."""
    kernel = gt.NTK(NETWORKS[name][0]) if tangent else NETWORKS[name][0]
    X, Z = images(name, "gramtree", dtype)
    x, z = map(require_gpu().asarray, (X, Z))
    first, _ = best_time(lambda: kernel(x[:2], z[:2]), repeats=1)
    seconds, corner = best_time(lambda: kernel(x, z)[-3:, -3:].get(), repeats=2)
    error = abs(corner / kernel(X[-3:].astype(float), Z[-3:].astype(float)) - 1).max()
    return len(X) * len(Z) / seconds, error, first


def rates(names):
    for name in names:
        variants = {"": (False, np.float32), " NTK": (True, np.float32), " float64": (False, float)}
        for label, variant in variants.items():
            pairs, error, first = rate(name, *variant)
            yield report(
                f"{name + label:25}{pairs:15,.0f} pairs/s, error {error:.0e}, "
                f"first call {first:.1f} s",
                pairs >= LEAST_RATE.get(name + label, 0) and error <= 1e-5,
            )


def beside_torch(names, device="cuda"):
    import gpu_torch
    import torch

    for name in (name for name in names if name not in SHANKAR):  # gpu_torch has only ReLU
        (network, shape), (X, Z) = NETWORKS[name], images(name, "torch")
        tensors, best = (torch.from_numpy(side).to(device) for side in (X, Z)), 0
        for form, function in gpu_torch.forms(network.plan(shape, True, False), *tensors):
            values = function().cpu()
            np.testing.assert_allclose(values[:2, :2], network(X[:2], Z[:2]), rtol=1e-3)
            # Several calls for each wait, so that it pays for no latency.
            seconds, _ = best_time(lambda f=function: [f() for _ in range(10)][-1].cpu())
            best = max(best, pairs := 10 * len(X) * len(Z) / seconds)
            print(f"  torch.compile, {form}: {pairs:,.0f} pairs/s", flush=True)
        torch.cuda.empty_cache()
        ratio = rate(name, False, np.float32)[0] / best
        yield report(f"{name}: {ratio:.1f}× torch.compile", ratio >= LEAST_RATIO)


def fit_mnist(cache):
    """In a process of its own, so that the time includes loading CuPy and the kernels."""
    os.environ.update(CUPY_CACHE_DIR=cache, GRAMTREE_CACHE=cache)
    X, y = (part[5000 : 5000 + MNIST_ROWS] for part in mnist())
    Z, truth = (part[: MNIST_ROWS // 5] for part in mnist("t10k"))
    X, Z = X.astype(np.float32), Z.astype(np.float32)
    start = time.perf_counter()
    predicted = gt.GPClassifier(gt.architecture("convnet-gp"), device="cuda").fit(X, y).predict(Z)
    return time.perf_counter() - start, int(np.sum(predicted != truth)), len(Z)


def mnist_split(names):
    with tempfile.TemporaryDirectory() as cache:
        for label, limit in ("an empty cache", np.inf), ("the cache filled", MNIST_SECONDS):
            seconds, mistakes, tests = in_own_process(fit_mnist, cache)
            yield report(
                f"MNIST with {label}: {seconds:.1f} s, {mistakes / tests:.2%} error",
                seconds <= limit and mistakes <= MNIST_MISTAKES,
            )


def main():
    parts = {"rates": rates, "mnist": mnist_split, "torch": beside_torch}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--count", action="store_true")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    options = parser.parse_args()
    chosen = [count] if options.count else [parts[options.part]] if options.part else parts.values()
    if not options.count:
        try:
            require_gpu()
        except (ImportError, OSError) as error:
            sys.exit(f"{error}\nWithout a GPU, pass --count.")
    if mnist_split in chosen:
        mnist_folder()  # now, rather than after the rates
    met = [result for part in chosen for result in part(options.networks)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
