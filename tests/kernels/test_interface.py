"""How network kernels are called, and how they meet awkward inputs."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from kernels import plain
from threadpoolctl import threadpool_limits

import gramtree as gt
from gramtree.kernels.cpu import compiler, program

SMALL = gt.architecture("n7")
DENSE = gt.Sequential(gt.Dense(2, 0.1), gt.ReLU(), gt.Dense())
POOLED = gt.Sequential(gt.Conv2d(3), gt.ReLU(), gt.AvgPool(2), gt.ReLU(), gt.Dense())
KERNELS = [SMALL, DENSE, POOLED, gt.NTK(SMALL), gt.Gaussian(2.0), gt.Matern(2.0, 0.5)]
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=range(len(KERNELS)))


@pytest.fixture
def X(rng):
    return rng.random((138, 1, 7, 7))


@each_kernel
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_split_gives_the_same_entries(kernel, dtype, X):
    X = X.astype(dtype)
    whole = kernel(X)
    assert np.array_equal(whole, whole.T)
    tol = 4 * np.finfo(dtype).eps * (kernel is POOLED)  # only a pool's order of sums can differ
    for n in (1, 7, 8, 9, 15, 16, 17, 31, 33, 101, 137):
        np.testing.assert_allclose(kernel(X[:n], X[n:]), whole[:n, n:], rtol=tol)
        np.testing.assert_allclose(kernel(X[:n]), whole[:n, :n], rtol=tol)
    np.testing.assert_allclose(kernel(X, diag=True), whole.diagonal(), rtol=tol)
    np.testing.assert_allclose(kernel(X[1:], X[:-1], diag=True), whole.diagonal(-1), rtol=tol)
    np.testing.assert_allclose(kernel(X[:9], X)[:, :9], whole[:9, :9], rtol=tol)
    assert np.array_equal(kernel(X, X.copy(), same=True), whole)


def test_panels_tiles_and_threads_do_not_change_entries(rng, monkeypatch):
    X = rng.random((700, 1, 7, 7))
    with threadpool_limits(1):
        expected = np.vstack([SMALL(rows, X) for rows in np.split(X, 14)])
    monkeypatch.setattr(program, "_PANEL_BYTES", 200_000)
    monkeypatch.setattr(program, "_TILE_BYTES", 50_000)
    monkeypatch.setattr(program, "_TILE_COST", 10_000)
    cut = program.CpuProgram(SMALL.plan(X.shape[1:]), X.dtype, tangent=False)
    assert np.array_equal(cut.block(X, None)[0], expected)
    assert np.array_equal(cut.block(X[:333], X)[0], expected[:333])


@each_kernel
def test_any_real_array_is_an_input(kernel, rng):
    pixels = rng.integers(0, 256, (5, 1, 7, 7), np.uint8)
    expected = kernel(pixels.astype(float))
    frozen = pixels.astype(">f8")
    frozen.flags.writeable = False
    for form in (pixels, pixels.tolist(), np.asfortranarray(pixels), frozen):
        assert np.array_equal(kernel(form), expected)
    assert kernel(pixels.astype(np.float32), pixels[:2].astype(float)).dtype == np.float64
    assert kernel(pixels[:0], pixels).shape == (0, 5)
    assert kernel(pixels, pixels[:0]).shape == (5, 0)
    assert kernel(pixels[:0], diag=True).shape == (0,)


@each_kernel
def test_kernels_are_values(kernel):
    assert pickle.loads(pickle.dumps(kernel)) == kernel
    assert (
        eval(repr(kernel), {name: getattr(gt, name) for name in dir(gt) if name in repr(kernel)})
        == kernel
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("tangent", [False, True])
def test_blank_images_and_regions_without_biases(dtype, tangent, rng):
    network = gt.Sequential(*[gt.Conv2d(3), gt.ReLU()] * 2, gt.Dense())
    X = np.zeros((4, 1, 3, 16), dtype)
    X[1, ..., :3] = 1e6 * rng.random((3, 3))
    X[2, ..., -3:] = rng.random((3, 3))
    X[3] = rng.random((3, 16))
    K = (gt.NTK(network) if tangent else network)(X)
    assert not K[0].any()
    assert K[1, 2] == 0
    np.testing.assert_allclose(K, plain.kernels(network, X, X)[tangent], rtol=1e-5)


def growing(layers):
    return gt.Sequential(
        *[part for i in range(1, layers + 1) for part in (gt.Dense(i * i), gt.ReLU())]
    )


@pytest.mark.parametrize(
    ("network", "scale"),
    [
        (growing(15), 1),
        (gt.Sequential(gt.Dense(1e60), gt.ReLU(), gt.Dense(1e-60)), 1),
        (gt.Sequential(gt.Dense(1e-60), gt.ReLU(), gt.Dense(1e60)), 1),
        (gt.Sequential(gt.Dense(1e-50), gt.ReLU()), 1e25),
        (gt.Sequential(gt.Dense(1e50), gt.ReLU()), 1e-25),
        (gt.Sequential(gt.Dense(1e40), gt.Erf()), 1e-20),
        (gt.Sequential(*[gt.Conv2d(3, var_weight=18), gt.ReLU()] * 150), 1),
    ],
)
def test_float32_survives_extreme_intermediate_values(network, scale, rng):
    X = (scale * rng.random((4, 3, 1, 1))).astype(np.float32)
    np.testing.assert_allclose(network(X), plain.kernels(network, X, X)[0], rtol=1e-5)


@pytest.mark.parametrize("network", [growing(30), gt.Dense(1e-60)])
def test_values_beyond_float32_are_refused(network, rng):
    X = rng.random((4, 3))
    assert (network(X) > 0).all()
    with pytest.raises(OverflowError, match="exceed float32"):
        network(X.astype(np.float32))


def test_values_beyond_float64_are_refused():
    with pytest.raises(OverflowError, match="exceed float64"):
        DENSE(np.full((2, 3), 1e200))


def test_a_wrong_output_size_lists_the_size_after_each_layer():
    with pytest.raises(ValueError, match=r"(?s)gives 2×2.*input: 16×16.*ReLU\(\): 8×8.*: 2×2"):
        gt.architecture("n1")(np.ones((2, 3, 16, 16)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: SMALL(X[:, 0]), r"X\[:, None\]"),
        (lambda X: SMALL(X[0, 0, 0]), "must have shape"),
        (lambda X: SMALL(X, X[..., 1:]), r"\(1, 7, 7\), but Z of \(1, 7, 6\)"),
        (lambda X: SMALL(X[..., 1:]), "7×7 window is too big"),
        (
            lambda X: SMALL(X, np.where(X[3, 0, 2, 1] == X, np.nan, X)),
            r"Z holds NaN at \[3, 0, 2, 1",
        ),
        (lambda X: SMALL(X + np.inf), "X holds infinity"),
        (lambda X: SMALL(X + 1j), "real numbers"),
        (lambda X: SMALL(X, X + 1, same=True), "X and Z differ"),
        (lambda X: SMALL(X, X[:3], diag=True), "as many X as Z"),
        (lambda X: POOLED(np.ones((1, 1, 9000, 9000), bool)), "above the limit"),
        (lambda X: SMALL(np.ma.masked_equal(X, X.max())), "X has masked"),
        (lambda X: SMALL(X, None, "ntk"), r"NTK\(network\)"),
        (lambda X: SMALL(X, X, ("nngp", "ntk")), r"NTK\(network\)"),
        (lambda X: POOLED(X.reshape(-1, 49)), r"Conv2d\(3\) takes images \(n, channels, height"),
        (lambda X: gt.GlobalAvgPool()(X.reshape(-1, 49)), "but the inputs are rows"),
        (lambda X: POOLED(np.ones((2, 32, 32, 3))), "channels last.*height, width.*moveaxis"),
        (lambda X: gt.NTK(SMALL)(X.transpose(0, 2, 3, 1)), "channels last"),
        (lambda X: gt.Conv1d(3)(np.ones((2, 500, 1))), r"channels last.*\(n, channels, length\)"),
        (lambda X: gt.Conv1d(3)(X), "takes signals"),
        (lambda X: gt.Conv2d((3, 3, 3)), "one for each axis"),
        (lambda X: gt.Standard(gt.ReLU(), 3), "takes a Dense"),
        (lambda X: gt.architecture("myrtle5")(np.ones((1, 1, 224, 224))), "above the limit"),
        (lambda X: gt.GlobalAvgPool()(np.ones((1, 1, 128, 129))), "more than 128×128"),
        (lambda X: gt.Sum([gt.Conv2d(3, 2), gt.ReLU()])(X), "4×4 and 7×7 cannot be added"),
        (lambda X: gt.Conv2d(0), "kernel_size must be"),
        (lambda X: gt.Conv2d(3, padding="SAME"), "padding.*xla-same"),
        (lambda X: gt.Dense(var_bias=-1), "var_bias must be"),
        (lambda X: gt.Sequential([gt.ReLU()]), "takes gramtree layers"),
        (lambda X: gt.Sum(gt.ReLU()), "a list of one or more"),
        (lambda X: gt.Mixture([gt.ReLU()], [1, 2]), "one for each branch"),
        (lambda X: gt.NTK(gt.Gaussian()), "takes a network"),
        (lambda X: gt.architecture("vgg"), "choose from convnet-gp"),
        (lambda X: gt.KernelMatrix(np.dot, X), "LazyMatrix"),
    ],
)
def test_bad_arguments_name_their_cause(call, message, X):
    with pytest.raises((ValueError, TypeError), match=message):
        call(X)


@pytest.mark.parametrize(
    "head", [gt.Dense(), pytest.param(gt.GlobalAvgPool(), marks=pytest.mark.slow)], ids=str
)
@pytest.mark.parametrize("activation", [gt.Erf(), gt.GELU()], ids=str)
def test_float32_keeps_five_digits_of_raw_pixels(activation, head, rng):
    X = rng.integers(0, 256, (12, 1, 8, 8)) * (rng.random((12, 1, 8, 8)) < 0.2)
    X = np.concatenate([X, X[:4] / 255]).astype(np.float32)
    network = gt.Sequential(*[gt.Conv2d(3, var_weight=2), activation] * 2, head)
    for kernel, expected in zip(
        [network, gt.NTK(network)], plain.kernels(network, X, X), strict=True
    ):
        K = kernel(X)
        np.testing.assert_allclose(K, expected, rtol=1e-5)
        np.testing.assert_allclose(kernel(X[10:], X[:13]), K[10:, :13], rtol=3e-7)
        assert np.array_equal(kernel(X, diag=True), K.diagonal())


def test_a_first_window_may_cover_the_whole_image(X):
    np.testing.assert_allclose(gt.Conv2d(7, padding="valid")(X), gt.Dense()(X), rtol=1e-15)


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ([gt.Conv2d(3), gt.ReLU()] * 3, (1, 1024, 1)),
        ([gt.Conv1d(3), gt.ReLU()] * 3, (1, 20_000)),
        ([gt.Dense(2, 0.1), gt.Erf()] * 1000, (5,)),
    ],
    ids=["tall", "long", "deep"],
)
def test_code_does_not_grow_with_length_or_depth(layers, shape, rng, monkeypatch, tmp_path):
    monkeypatch.setenv("GRAMTREE_CACHE", str(tmp_path))
    lines, parse = [], compiler.binding.parse_assembly
    monkeypatch.setattr(compiler.binding, "parse_assembly", lambda s: lines.append(s) or parse(s))
    monkeypatch.setattr(compiler, "_generator", lambda: str(tmp_path))
    gt.NTK(gt.Sequential(*layers, gt.Dense()))(rng.random((3, *shape)))
    assert 100 < "".join(lines).count("\n") < 20_000


def test_the_caches_of_compiled_code_are_bounded(tmp_path, monkeypatch, X):
    monkeypatch.setenv("GRAMTREE_CACHE", str(tmp_path))
    monkeypatch.setattr(compiler, "_CACHE_BYTES", 30_000, raising=False)
    monkeypatch.setattr(compiler, "_MOST_LIBRARIES", 2, raising=False)
    monkeypatch.setattr(compiler, "_libraries", {})
    (tmp_path / "notes.o").write_bytes(bytes(50_000))
    networks = [gt.Sequential(gt.Conv2d(size, 1, 4), gt.ReLU(), gt.Dense()) for size in range(2, 9)]
    values = [network(X[:3]) for network in networks]
    assert 50_000 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 80_000
    assert len(compiler._libraries) == 2
    assert np.array_equal(networks[0](X[:3]), values[0])  # code that is in use stays


def in_new_process(cache, before=""):
    code = f"""{before}
import gramtree as gt, numpy as np
X = np.cos(np.arange(19 * 49)).reshape(19, 1, 7, 7)
network = gt.Sequential(gt.Conv2d(3), gt.GELU(), gt.AvgPool(3), gt.ReLU(), gt.Dense())
print(*(k(X.astype(t)).sum() for k in (network, gt.Matern(5)) for t in "fd"))"""
    variables = os.environ | {"GRAMTREE_CACHE": str(cache)}
    return np.array(
        subprocess.check_output([sys.executable, "-c", code], env=variables).split(), float
    )


def test_compiled_code_is_cached_and_a_damaged_or_unwritable_cache_does_no_harm(tmp_path):
    expected = in_new_process(tmp_path)
    forbid = "import llvmlite.binding as b; b.TargetMachine.emit_object = None"
    assert np.array_equal(in_new_process(tmp_path, forbid), expected)
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:-100])
    assert np.array_equal(in_new_process(tmp_path), expected)
    assert np.array_equal(in_new_process(file / "below a file"), expected)


def test_a_processor_without_wide_vectors_gives_the_same_values(tmp_path):
    baseline = """
import llvmlite.binding as b
b.get_host_cpu_name, b.get_host_cpu_features = lambda: "generic", b.FeatureMap"""
    np.testing.assert_allclose(in_new_process(tmp_path, baseline), in_new_process(tmp_path), 1e-6)


POOLED_FIT = """
import numpy as np, gramtree as gt
rng = np.random.default_rng(0)
X = rng.random((500, 3, 32, 32), np.float32)
net = gt.Sequential(gt.Conv2d(3), gt.ReLU(), gt.GlobalAvgPool())
assert np.isfinite(gt.GPClassifier(net, memory="1GB").fit(X, np.arange(500) % 3).residual_)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_global_pooling_stays_within_a_gigabyte():
    assert 1024 * int(subprocess.check_output([sys.executable, "-c", POOLED_FIT])) < 1e9
