"""Times neural-tangents for kernels.py, which starts it in an environment of its own.

Each line of input is a JSON request; each line of output gives pairs per second and a few entries.
"""

import json
import sys
import time
import warnings
from unittest import mock

for unused in ("tensorflow", "tf2jax", "neural_tangents.experimental"):
    sys.modules[unused] = mock.MagicMock()

import jax  # noqa: E402
import numpy as np  # noqa: E402
from neural_tangents import stax  # noqa: E402

warnings.filterwarnings("ignore", "`FanIn` layers assume")
jax.config.update("jax_enable_x64", sys.argv[1] == "float64")


def translate(spec):
    """The stax layer for one of gramtree's specs."""
    kind = spec["type"]
    scales = {"W_std": spec.get("var_weight", 1) ** 0.5, "b_std": spec.get("var_bias", 0) ** 0.5}
    if kind == "Conv2d":
        padding = {"same": "SAME", 0: "VALID"}[spec["padding"]]
        return stax.Conv(1, (spec["kernel_size"],) * 2, (spec["stride"],) * 2, padding, **scales)
    if kind == "Dense":
        return stax.serial(stax.Flatten(), stax.Dense(1, **scales))
    if kind == "AvgPool":
        return stax.AvgPool((spec["kernel_size"],) * 2, (spec["kernel_size"],) * 2)
    if kind == "Sequential":
        return stax.serial(stax.Identity(), *map(translate, spec["mods"]))
    if kind == "Sum":
        return add(*map(translate, spec["mods"]))
    plain = {"ReLU": stax.Relu, "Erf": stax.Erf, "GELU": stax.Gelu}
    return (plain | {"GlobalAvgPool": stax.GlobalAvgPool})[kind]()


def add(*branches):
    """The sum of the branches' kernels. stax.FanInSum refuses a branch that ends in a ReLU."""
    return stax.serial(
        stax.FanOut(len(branches)), stax.parallel(*map(gaussian, branches)), stax.FanInSum()
    )


def gaussian(branch):
    init, apply, kernel = branch

    def marked(inputs, **options):
        return kernel(inputs, **options).replace(is_gaussian=True)

    marked.__dict__.update(kernel.__dict__)
    return init, apply, marked


def measure(request):
    X = np.load(request["inputs"])
    X = X.transpose(0, 2, 3, 1) if X.ndim == 4 else X
    kernel = stax.serial(translate(request["network"]), stax.Flatten())[2]

    def cross(x, z, _=None):
        return kernel(x, z, request["kind"])

    def gradient(x, z, cotangent):
        """By both inputs. XLA would spend minutes on folding a constant cotangent."""
        return jax.value_and_grad(lambda *both: (cotangent * cross(*both)).sum(), (0, 1))(x, z)

    calls = {"cross": cross, "own": lambda x, *_: cross(x, None), "gradient": gradient}
    jitted = jax.jit(calls[request.get("call", "cross")])
    rates = []
    for batch in request["batches"]:
        x, z = jax.device_put(X[:batch]), jax.device_put(X[len(X) // 2 :][:batch])
        ones = jax.numpy.ones((batch, batch), X.dtype)
        values = jax.block_until_ready(jitted(x, z, ones))
        for _ in range(request.get("repeats", 3)):
            start = time.perf_counter()
            jax.block_until_ready(jitted(x, z, ones))
            rates.append(batch**2 / (time.perf_counter() - start))
    if request.get("call") == "gradient":
        return {"rate": max(rates), "values": float(np.linalg.norm(np.float64(values[1][0])))}
    return {"rate": max(rates), "values": np.asarray(values)[:2, :2].tolist()}


for line in sys.stdin:
    print(json.dumps(measure(json.loads(line))), flush=True)
