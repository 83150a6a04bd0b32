"""The predictions of `neural_tangents.predict` for the mean squared error.

The end of training is a checked solve, and finite times come from an eigendecomposition. Both are
in float64; results have the precision of the kernel. `diag_reg` is added to the diagonal, times
its mean unless `diag_reg_absolute_scale` is set.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from gramtree.nt.arrays import asked, like, selected
from gramtree.nt.dynamics import Dynamics, matrix
from gramtree.nt.unsupported import missing, refuse
from gramtree.runtime.checks import Array, real_array, require_finite, working_dtype

_BOTH = "nngp", "ntk"

__getattr__ = missing(__name__)


class Gaussian(NamedTuple):
    """A mean of the outputs' shape, and the covariance between inputs, the same for each output."""

    mean: Any
    covariance: Any


class _Targets:
    """`y_train` as `columns`, (n, outputs), and the way back."""

    def __init__(self, y_train: Any, trace_axes: int | Sequence[int]) -> None:
        y = real_array("y_train", y_train)
        traced = np.lib.array_utils.normalize_axis_tuple(trace_axes, y.ndim, "trace_axes")
        kept = [axis for axis in range(y.ndim) if axis not in traced or y.ndim == 1]
        if len(kept) != 1:
            refuse(
                f"kernels with an axis for outputs, as trace_axes={trace_axes} implies for y_train "
                f"of shape {y.shape}",
                "name every axis of y_train but that of the inputs",
            )
        self._given, self._shape, self._axis = y_train, y.shape, kept[0]
        self.n, self.columns = y.shape[self._axis], self.as_columns("y_train", y_train)

    def as_columns(self, name: str, values: Any, n: int | None = None) -> Array:
        """`values`, broadcast to the outputs for `n` inputs."""
        if getattr(values, "requires_grad", False):
            raise TypeError(f"{name} requires gradients, which predict does not give")
        shape = list(self._shape)
        shape[self._axis] = shape[self._axis] if n is None else n
        outputs = np.moveaxis(np.broadcast_to(real_array(name, values), shape), self._axis, 0)
        require_finite(name, outputs)
        return outputs.reshape(len(outputs), np.prod(outputs.shape[1:], dtype=int)).astype(float)

    def outputs(self, columns: Array, K: Array) -> Any:
        """The reverse, after any axes of times, in the precision of K."""
        others = np.delete(self._shape, self._axis)
        values, first = columns.reshape(*columns.shape[:-1], *others), columns.ndim - 2
        return self.result(np.moveaxis(values, first, first + self._axis), K)

    def result(self, values: Array, K: Array) -> Any:
        return like(values.astype(working_dtype(K)), self._given)

    def times(self, t: Any, learning_rate: float) -> Array | None:
        if t is None:
            return None
        times = real_array("t", t).astype(float) * float(learning_rate) / self.columns.size
        if not (times >= 0).all():
            raise ValueError(f"t and learning_rate must be at least 0, not {t} and {learning_rate}")
        return times


def _part(name: str, kernels: Any, kind: str, shape: tuple[int | None, int | None]) -> Array:
    """The matrix `kind` of a named tuple or a `Kernel`; a plain matrix is of every kind."""
    if not hasattr(kernels, "shape") and getattr(kernels, kind, None) is None:
        raise ValueError(f"{name} must be a matrix, or a named tuple that has {kind!r}")
    return matrix(name, kernels if hasattr(kernels, "shape") else getattr(kernels, kind), shape)


class _Ensemble:
    """The outputs of infinitely many networks that are trained on one set."""

    def __init__(self, kernel: Callable[[str], Array], y: _Targets, *ridge: Any) -> None:
        self.y = y
        self.dynamics = functools.cache(lambda kind: Dynamics(kernel(kind), *ridge))
        self._final = functools.cache(lambda kind: self.dynamics(kind).weights(None, y.columns))

    def at(
        self, t: Array | None, get: str, cross: Any, prior: Callable[[str], Array] | None
    ) -> Any:
        """`cross(kind)` is the test-train kernel, if there is a test set. `prior` is its own."""
        kind, start = ("ntk", "ntk") if get == "ntkgp" else (get, "nngp")
        if kind not in _BOTH:
            raise ValueError(f"get must name 'nngp', 'ntk' or 'ntkgp', not {get!r}")
        flow, y = self.dynamics(kind), self.y.columns
        if cross is None:
            mean = y - flow.remaining(t, y)
        else:
            mean = cross(kind) @ (self._final(kind) if t is None else flow.weights(t, y))
        if prior is None:
            return self.y.outputs(mean, flow.K)
        if cross is None and t is None:
            covariance = np.zeros(flow.K.shape)
        elif cross is None:
            initial = flow.with_shift() if kind == start else self.dynamics(start).K
            covariance = flow.remaining(t, flow.remaining(t, initial).mT)
        elif kind == start:
            twice = None if t is None else 2 * t
            covariance = prior(start) - cross(kind) @ flow.weights(twice, cross(kind).T)
        else:
            gains = flow.weights(t, cross(kind).T)
            lost = cross(start) @ gains
            covariance = prior(start) + gains.mT @ (self.dynamics(start).K @ gains) - lost - lost.mT
        return Gaussian(self.y.outputs(mean, flow.K), self.y.result(covariance, flow.K))


def gp_inference(
    k_train_train: Any,
    y_train: Any,
    diag_reg: float = 0.0,
    diag_reg_absolute_scale: bool = False,
    trace_axes: int | Sequence[int] = (-1,),
) -> Callable[..., Any]:
    """The posterior of a Gaussian process, or the end of training, from given kernels.

    Args:
        k_train_train: a matrix, or a named tuple of `nngp` and `ntk`.
        y_train: (n, outputs).

    Returns:
        `predict_fn(get=None, k_test_train=None, k_test_test=None)`. `get` is "nngp", "ntk",
        "ntkgp" (the process whose kernel is the NTK) or several. It gives means, or with
        `k_test_test` a `Gaussian`, for the test set or else the training set.

    Raises:
        NotPositiveDefiniteError, ConvergenceError: from `predict_fn`, if `diag_reg` is too small.

    Example:
        >>> predict_fn = gp_inference(np.eye(2), np.ones((2, 1)), diag_reg=1)
        >>> predict_fn("nngp", np.eye(2)).round(6).tolist()
        [[0.5], [0.5]]
    """
    y = _Targets(y_train, trace_axes)
    train = functools.partial(_part, "k_train_train", k_train_train, shape=(y.n, y.n))
    ensemble = _Ensemble(train, y, diag_reg, diag_reg_absolute_scale)

    def predict_fn(get: Any = None, k_test_train: Any = None, k_test_test: Any = None) -> Any:
        get = _BOTH if get is None else get
        cross = functools.partial(_part, "k_test_train", k_test_train, shape=(None, y.n))

        def prior(kind: str) -> Array:
            return _part("k_test_test", k_test_test, kind, (len(cross(kind)),) * 2)

        given = None if k_test_train is None else cross, None if k_test_test is None else prior
        plain = hasattr(k_train_train, "shape") or hasattr(k_test_train, "shape")
        if all(given) and plain and "ntk" in asked(get):
            raise ValueError("The NTK's covariance needs named tuples with both nngp and ntk")
        return selected("Gaussians", get, lambda name: ensemble.at(None, name, *given))

    return predict_fn


def gradient_descent_mse_ensemble(
    kernel_fn: Callable[..., Any],
    x_train: Any,
    y_train: Any,
    learning_rate: float = 1.0,
    diag_reg: float = 0.0,
    diag_reg_absolute_scale: bool = False,
    trace_axes: int | Sequence[int] = (-1,),
    **options: Any,
) -> Callable[..., Any]:
    """The outputs of infinitely many infinitely wide networks, trained by gradient flow.

    Args:
        kernel_fn: called as kernel_fn(x1, x2, "nngp" or "ntk", **options).

    Returns:
        `predict_fn(t=None, x_test=None, get=None, compute_cov=False)`. `t` is a time, an array of
        times, or None for the end of training. `get` is "nngp" (only the last layer is trained),
        "ntk" or both. It gives means, or with `compute_cov` a `Gaussian`, for `x_test` or else for
        the training set.

    Raises:
        NotPositiveDefiniteError, ConvergenceError: from `predict_fn`, if `diag_reg` is too small.
    """
    y = _Targets(y_train, trace_axes)

    def kernel(x1: Any, x2: Any, shape: tuple[int, int]) -> Callable[[str], Array]:
        return functools.cache(lambda kind: matrix(kind, kernel_fn(x1, x2, kind, **options), shape))

    ensemble = _Ensemble(kernel(x_train, None, (y.n, y.n)), y, diag_reg, diag_reg_absolute_scale)

    def predict_fn(
        t: Any = None, x_test: Any = None, get: Any = None, compute_cov: bool = False
    ) -> Any:
        get, m = _BOTH if get is None else get, 0 if x_test is None else len(x_test)
        if not set(asked(get)) <= set(_BOTH):
            raise ValueError(f"get must name 'nngp', 'ntk' or both, not {get!r}")
        cross = None if x_test is None else kernel(x_test, x_train, (m, y.n))
        prior, times = (
            kernel(x_test, None, (m, m)) if compute_cov else None,
            y.times(t, learning_rate),
        )
        return selected("Gaussians", get, lambda name: ensemble.at(times, name, cross, prior))

    return predict_fn


def gradient_descent_mse(
    k_train_train: Any,
    y_train: Any,
    learning_rate: float = 1.0,
    diag_reg: float = 0.0,
    diag_reg_absolute_scale: bool = False,
    trace_axes: int | Sequence[int] = (-1,),
) -> Callable[..., Any]:
    """The outputs of one linearised network, trained by gradient flow.

    Returns:
        `predict_fn(t=None, fx_train_0=0.0, fx_test_0=None, k_test_train=None)`. From the outputs
        before training, it gives those at `t` for each set whose are not None; for both, as a pair.

    Raises:
        NotPositiveDefiniteError, ConvergenceError: from `predict_fn`, if `diag_reg` is too small.
    """
    y = _Targets(y_train, trace_axes)
    K = matrix("k_train_train", k_train_train, (y.n, y.n))
    flow = Dynamics(K, diag_reg, diag_reg_absolute_scale)

    def predict_fn(
        t: Any = None, fx_train_0: Any = 0.0, fx_test_0: Any = None, k_test_train: Any = None
    ) -> Any:
        if fx_train_0 is None and fx_test_0 is None:
            raise ValueError(
                "fx_train_0 and fx_test_0 are both None, so there is nothing to predict"
            )
        if fx_test_0 is not None and k_test_train is None:
            raise ValueError("Predictions from fx_test_0 need k_test_train")
        error = y.columns - (0 if fx_train_0 is None else y.as_columns("fx_train_0", fx_train_0))
        times = y.times(t, learning_rate)
        results = [] if fx_train_0 is None else [y.columns - flow.remaining(times, error)]
        if fx_test_0 is not None:
            cross = matrix("k_test_train", k_test_train, (None, y.n))
            start = y.as_columns("fx_test_0", fx_test_0, len(cross))
            results.append(start + cross @ flow.weights(times, error))
        outputs = tuple(y.outputs(result, K) for result in results)
        return outputs if len(outputs) == 2 else outputs[0]

    return predict_fn


def max_learning_rate(
    ntk_train_train: Any, y_train_size: int | None = None, momentum: float = 0.0, eps: float = 1e-12
) -> float:
    """The step above which gradient descent on the mean squared error diverges.

    `y_train_size` is the number of targets, inputs × outputs; the number of inputs unless given.
    """
    n = len(ntk_train_train)
    K = matrix("ntk_train_train", ntk_train_train, (n, n)).astype(float)
    (largest,) = scipy.linalg.eigvalsh(K, subset_by_index=(n - 1, n - 1), overwrite_a=True)
    return float(
        2 * (1 + momentum) * (n if y_train_size is None else y_train_size) / (largest + eps)
    )
