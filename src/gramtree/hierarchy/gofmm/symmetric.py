"""What makes compressed matrices and their factors SciPy linear operators."""

import numpy as np
from scipy.sparse.linalg import LinearOperator


class SymmetricOperator(LinearOperator):
    """A symmetric float64 operator. Subclasses define `_matmat`."""

    def __init__(self, n: int) -> None:
        super().__init__(np.float64, (n, n))

    def _adjoint(self) -> "SymmetricOperator":
        return self

    _transpose = _adjoint
