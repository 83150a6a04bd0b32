"""Writes reference.npz with neural-tangents, in float64.

python tests/stax/make_reference.py [FILE [FIRST_SEED LAST_SEED]]

It needs an environment of its own: jax==0.4.30 jaxlib==0.4.30 "numpy<2" frozendict, and then
neural-tangents==0.6.5 with --no-deps.
"""

import sys
import warnings
from pathlib import Path
from unittest import mock

for unused in ("tensorflow", "tf2jax", "neural_tangents.experimental"):
    sys.modules[unused] = mock.MagicMock()

import cases  # noqa: E402
import jax  # noqa: E402
import neural_tangents as nt  # noqa: E402
import numpy as np  # noqa: E402

warnings.filterwarnings("ignore", "`FanIn` layers assume")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_disable_most_optimizations", True)


def both_kinds(results, x1, x2):
    return jax.jit(lambda *inputs: [results(*inputs, kind) for kind in ("nngp", "ntk")])(x1, x2)


def random_case(seed):
    network, shape = cases.random_network(nt.stax, seed)
    x1, x2, cross, own = cases.random_inputs(seed, shape)

    def results(x1, x2, kind):
        values, pull = jax.vjp(lambda x, z, w, b: network(w, b)(x, z, kind), x1, x2, 1.0, 1.0)
        square, pull_square = jax.vjp(lambda x: network(1.0, 1.0)(x, None, kind), x1)
        return values, pull(cross), square * (own != 0), pull_square(own), square.diagonal()

    return both_kinds(results, x1, x2)


def fixed_case(kernel_fn, x1, x2):
    def results(x1, x2, kind):
        values, pull = jax.vjp(lambda x: kernel_fn(x, x2, kind), x1)
        return values, pull(np.ones(values.shape))[0].ravel()[:: 1 + x1.size // 200]

    return both_kinds(results, x1, x2)


def main(file=None, first=None, last=None):
    seeds = range(int(first or 0), int(last or 23) + 1)
    found = {f"random {seed}": random_case(seed) for seed in seeds}
    if first is None:
        for name, (layer, inputs) in cases.fixed_networks(nt.stax).items():
            found[name] = fixed_case(layer[2], *inputs)
        resnet = jax.jit(cases.wide_resnet(nt.stax, 4), static_argnums=2)
        found["wide resnet"] = resnet(*cases.normal(0, 2, 1, 32, 32, 3), ("nngp", "ntk"))
        found |= {"readme": list(cases.readme(nt)), "predictions": list(cases.predictions(nt))}
    arrays = {}
    for name, tree in found.items():
        leaves = cases.leaves(tree)
        arrays[name] = np.concatenate([leaf.ravel() for leaf in leaves])
        arrays[f"{name} shapes"] = " ".join("×".join(map(str, leaf.shape)) for leaf in leaves)
    np.savez_compressed(file or Path(__file__).with_name("reference.npz"), **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
