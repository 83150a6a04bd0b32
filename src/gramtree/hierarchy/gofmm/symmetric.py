"""What makes compressed matrices and their factors SciPy linear operators."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from gramtree.runtime.checks import Array, real_array, require_finite


class SymmetricOperator(LinearOperator):
    """A symmetric float64 operator. Subclasses define `_matmat` for checked (n, k) arrays."""

    def __init__(self, n: int) -> None:
        super().__init__(np.float64, (n, n))

    def columns(self, name: str, values: Any) -> Array:
        """A float64 (n, k) copy of `values`, or an error saying why they do not fit."""
        array, n = real_array(name, values), self.shape[0]
        if array.ndim not in (1, 2) or len(array) != n:
            raise ValueError(f"{name} must have shape ({n},) or ({n}, k), not {array.shape}")
        require_finite(name, array)
        return np.array(array if array.ndim == 2 else array[:, None], np.float64, order="C")

    def _adjoint(self) -> "SymmetricOperator":
        return self

    _transpose = _adjoint
