"""`solve`: one call from a matrix to a checked answer."""

import os
from typing import Any

from gramtree.runtime.checks import vectors
from gramtree.solvers.compressed import solvable
from gramtree.solvers.solver import OneSolve, Solution


def solve(
    A: Any,
    B: Any,
    shift: Any = 0.0,
    tol: float = 1e-6,
    method: str = "auto",
    *,
    memory: float | str | None = None,
    store: str | os.PathLike[str] | None = None,
    device: Any = None,
    client: Any = None,
    seed: int = 0,
    check: str = "exact",
) -> Solution:
    """Solve (A + shift·I)·x = B for a symmetric positive definite A.

    It returns only if ‖b − (A + shift·I)x‖ / ‖b‖ ≤ tol for every column b, recomputed in float64
    from the true entries. Nothing but `shift` is ever added to the system.

    Args:
        A: a KernelMatrix, a LazyMatrix, a square array or memory map, a sparse matrix, or the
            result of `compress`.
        B: of shape (n,) or (n, k).
        shift: a number, or one for each row.
        method: "cholesky", "multilevel", "gofmm", "vecchia", or "auto" to choose among them.
        memory: a limit as bytes or text such as "4GB"; by default a safe share of what is free.
            Entries that exceed it go to disk.
        store: an HDF5 file in which to keep the entries, and from which a run resumes.
        device: "cpu", or "cuda" for the first visible NVIDIA GPU; by default, where A lies.
        client: a Dask client or a scheduler's address. Its workers evaluate the entries on their
            `device`, and hold and multiply them.
        seed: of the random choices.
        check: "sampled" lets a compressed matrix be checked on some of its rows.

    Raises:
        NotPositiveDefiniteError: if the matrix is indefinite, or singular with B outside its range.
        ConvergenceError: if the residual stays above `tol`. It carries the best solution.
    """
    matrix = solvable(A)
    B = vectors("B", B, matrix.n)
    solver = OneSolve(
        matrix, shift, method, memory=memory, store=store, device=device, client=client, seed=seed
    )
    return solver.solve(B, tol, check)
