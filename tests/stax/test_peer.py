"""gramtree.nt against the values that neural-tangents gives for the same programs.

For more random networks, write a file with make_reference.py and name it in NT_REFERENCE.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from stax import cases

from gramtree import nt

REFERENCE = np.load(os.environ.get("NT_REFERENCE") or Path(__file__).with_name("reference.npz"))
SEEDS = [int(name.split()[1]) for name in REFERENCE if name[0] == "r" and name[-1].isdigit()]
FIXED = cases.fixed_networks(nt.stax)
SLOW = "long pooled", "wide"
QUICK = 4  # random networks that are not marked slow


def assert_matches(name, tree, tol):
    """Each array has the peer's shape, and its values to `tol` of the largest."""
    leaves = cases.leaves(tree)
    assert " ".join("×".join(map(str, a.shape)) for a in leaves) == REFERENCE[f"{name} shapes"]
    expected = np.split(REFERENCE[name], np.cumsum([leaf.size for leaf in leaves])[:-1])
    for i, (leaf, theirs) in enumerate(zip(leaves, expected, strict=True)):
        error, size = np.abs(leaf.ravel() - theirs).max(), np.abs(theirs).max()
        assert error <= (tol[i] if np.ndim(tol) else tol) * size + 1e-14, f"array {i}"


@pytest.mark.parametrize(
    "seed", [*SEEDS[:QUICK], *(pytest.param(s, marks=pytest.mark.slow) for s in SEEDS[QUICK:])]
)
def test_random_networks_with_all_their_gradients(seed):
    torch = pytest.importorskip("torch")
    network, shape = cases.random_network(nt.stax, seed)
    x1, x2, cross, own = map(torch.tensor, cases.random_inputs(seed, shape))
    w, b = torch.ones(2, dtype=torch.float64)
    leaves = [leaf.requires_grad_() for leaf in (x1, x2, w, b)]
    found = []
    for kind in ("nngp", "ntk"):
        values, square = network(w, b)(x1, x2, kind), network(w, b)(x1, None, kind)
        found += values, *torch.autograd.grad(values, leaves, cross, materialize_grads=True)
        found += square * (own != 0), *torch.autograd.grad(square, x1, own), square.diagonal()
    tolerances = [1e-9] * (len(found) - 1) + [1e-7]  # the peer's own error on the NTK's diagonal
    assert_matches(f"random {seed}", [tensor.detach().numpy() for tensor in found], tolerances)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in FIXED]
)
def test_blank_long_and_flattened_inputs(name):
    torch = pytest.importorskip("torch")
    (_, _, kernel_fn), (x1, x2) = FIXED[name]
    x1, found = torch.tensor(x1, requires_grad=True), []
    for kind in ("nngp", "ntk"):
        (gradient,) = torch.autograd.grad((values := kernel_fn(x1, x2, kind)).sum(), x1)
        found += values.detach(), gradient.ravel()[:: 1 + x1.numel() // 200]
    assert_matches(name, [tensor.numpy() for tensor in found], 1e-9)


@pytest.mark.slow
def test_the_wide_resnet_of_the_readme():
    x1, x2 = cases.normal(0, 2, 1, 32, 32, 3)
    assert_matches("wide resnet", cases.wide_resnet(nt.stax, 4)(x1, x2, ("nngp", "ntk")), 1e-9)


def test_the_readme_and_infinite_fcn():
    assert_matches("readme", list(cases.readme(nt)), [1e-9] * 6 + [1e-6] * 4)


def test_predictions():
    assert_matches("predictions", list(cases.predictions(nt)), 1e-6)
