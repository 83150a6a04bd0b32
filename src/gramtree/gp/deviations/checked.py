"""Quadratic forms and log det A, for A = K + shift, by the cheapest way that passes its check.

way                 suits                                   its check
a direct factor     small or smooth problems                residuals against the true matrix
its pivots          smooth problems and many forms          a bound for each form
neighbours          many rows and few dimensions            random probes, for every form
iterative solves    few forms, or no memory for a factor    a bound from each residual
"""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gramtree.backends.base import Cross
from gramtree.errors import ConvergenceError, NotPositiveDefiniteError
from gramtree.gp.deviations.forms import ACCURACY, Forms, Precisions, Rounding, Variances
from gramtree.hierarchy.factor import Factor, column_dots
from gramtree.kernels.base import Kernel
from gramtree.kernels.evaluation import DOUBLE
from gramtree.runtime import progress
from gramtree.runtime.checks import Array
from gramtree.runtime.devices import moved
from gramtree.runtime.threads import spans, thread_count
from gramtree.solvers.determinant import estimated_logdet
from gramtree.solvers.solver import Solver

if TYPE_CHECKING:
    from gramtree.gp.deviations.local import Local

LOGDET_ERROR, LOGDET_ERROR_PER_ROW = 0.1, 2e-4
FACTOR_ERROR = ACCURACY / 10  # of a direct factor, as in `Solver.direct`
QUICK = 1.5  # seconds within which an exact way is taken, however fast another may be
PATIENCE = 30.0  # the same for the log-determinant
FEWEST_ROWS, MOST_FEATURES = 2000, 64  # for neighbours
LEAST_EIGENVALUE = 1e-10  # that a matrix with less noise is taken to have, over its diagonal
FINEST_TOL = 1e-13
UNEXPLAINED = 1e-2  # the share of a variance that a low-rank factor's pivots may leave
PIVOT_BATCH = 2048
TRIALS = 6  # columns of each kind that a factor is checked on
DOUBLE_ROUNDING = 2 * float(np.finfo(np.float64).eps)


class Checked:
    """What one posterior has built for this: a factor, neighbourhoods and probes."""

    def __init__(self, kernel: Kernel, X: Array, solver: Solver, cross: Cross, seed: int) -> None:
        self._kernel, self.X, self._solver, self._seed = kernel, X, solver, seed
        self.cross, self._logdet_defect = cross, np.inf
        self._shift = np.broadcast_to(solver.shift, solver.n)
        self._diagonal = solver.diagonal + self._shift
        self._logdet_error = LOGDET_ERROR + LOGDET_ERROR_PER_ROW * solver.n
        self._factor: Factor | None = None
        self._failure: Exception | None = None  # why there can be no factor
        self._solved = 0  # columns so far; many small calls justify a factor as one large one does

    def forms(self, forms: Forms) -> tuple[Array, Array]:
        """Each q, to `ACCURACY` of its size but for rounding, and the error of that rounding."""
        q, error = np.full(len(forms), np.nan), np.zeros(len(forms))
        self._from_neighbours(forms, q, error)
        if np.isnan(q).any():
            self._prepare(int(np.isnan(q).sum()))
            self._from_pivots(forms, q, error)
        if len(left := np.flatnonzero(np.isnan(q))):
            with progress.task("Predicting", len(left)) as advance:
                for span in spans(len(left), self._solver.columns):
                    which = left[span]
                    B = forms.columns(which)
                    q[which], error[which], _ = self._batch(forms, which, B)
                    advance(len(which))
        return q, error

    def gram(self, forms: Forms) -> tuple[Array, Array]:
        """Bᵀ·A⁻¹·B for all the vectors, and the error of rounding in its diagonal."""
        self._prepare(len(forms))
        which = np.arange(len(forms))
        B = forms.columns(which)
        q, error, solved = self._batch(forms, which, B)
        gram = self._factor.gram(B) if self._factor else moved(B).T @ solved
        gram = (gram + gram.T) / 2
        np.fill_diagonal(gram, q)
        return gram, error

    def inverse_blocks(self, rows: Array) -> Array | None:
        """The block of A⁻¹ at each line of `rows`, or None if rounding spoils one."""
        count, size = rows.shape
        if size == 1:
            q, error = self.forms(Precisions(self.X, rows[:, 0]))
            return q[:, None, None] if (error <= ACCURACY * q).all() else None
        self._prepare(rows.size)
        blocks = np.empty((count, size, size))
        for span in spans(count, max(min(self._solver.columns, 256) // size, 1)):
            gram, error = self.gram(Precisions(self.X, rows[span].ravel()))
            if not (error <= ACCURACY * gram.diagonal()).all():
                return None
            blocks[span] = np.einsum("iaib->iab", gram.reshape((len(gram) // size, size) * 2))
        return blocks

    @cached_property
    def logdet(self) -> float:
        """log det A, to `LOGDET_ERROR` and `LOGDET_ERROR_PER_ROW`."""
        solver, forecast = self._solver, self._solver.forecast(12)
        if forecast.direct > max(PATIENCE, 2 * forecast.solving) and self._may_be_local():
            rng = np.random.default_rng(self._seed)
            with suppress(MemoryError):
                arguments = solver.sparse_factor(60), self._logdet_error, rng
                if (estimate := estimated_logdet(solver.multiply, *arguments)) is not None:
                    return estimate
        if (factor := self._checked_factor()) is None:
            assert self._failure is not None
            raise self._failure
        if not self._logdet_defect <= self._logdet_error:
            raise too_near_singular(f"the likelihood to within {self._logdet_error / 2:.2g}")
        return factor.logdet()

    @cached_property
    def _rounding(self) -> Rounding:
        unit = DOUBLE_ROUNDING
        if self.X.dtype == np.float32:  # a deep network's entries lose more than one rounding
            sample = self.X[:: -(-len(self.X) // 8)]
            single, double = self.cross.among(sample), self._kernel.block(sample, None, DOUBLE)
            scale = np.sqrt(np.outer(double.diagonal(), double.diagonal()))
            unit = max(np.max(np.abs(single - double) / (scale + 1e-300)), 2.0**-23)
        return Rounding(unit, self._diagonal, self._shift)

    def _may_be_local(self) -> bool:
        """Only a formula is sure to be cheap, and to take any inputs."""
        suits = len(self.X) >= FEWEST_ROWS and self.X.ndim == 2 and self.X.shape[1] <= MOST_FEATURES
        return suits and self._kernel.fused(self.X.shape[1]) is not None

    @cached_property
    def _local(self) -> "Local":
        from gramtree.gp.deviations.local import Local

        return Local(self._kernel, self.X, self._solver, self._rounding, self._seed)

    def _from_neighbours(self, forms: Forms, q: Array, error: Array) -> None:
        solver, probed = self._solver, None
        if not self._may_be_local() or not len(forms) or solver.forecast(len(forms)).least <= QUICK:
            return
        from gramtree.gp.deviations.local import PROBES, STAGES  # it loads SciPy's k-d tree

        for stage in STAGES:
            left = int(np.isnan(q).sum())
            if not left or 2 * stage.most > solver.n:
                return
            if not solver.fits(12 * stage.most**2 * thread_count()):
                return
            local, others = self._local, solver.forecast(left + self._solved)
            groups, flops = local.pilot(forms, stage, q)
            seconds = flops / others.flops
            setup = 0 if local.has_probes else solver.forecast(PROBES).solving / 2
            # Until neighbours have worked once, they must promise much, since they may fail.
            if (3 * (seconds + setup) if probed is None else seconds) > others.least:
                return
            if probed is None and not local.promising(forms, stage):
                continue
            probed = forms.product(local.probes[0]) if probed is None else probed
            passing = local.attempt(forms, groups, probed, q, error)
            # Unless nearly all pass, the rest need a factor or more neighbours all the same.
            if np.isnan(q).any() and seconds < passing**3 * others.least:
                local.improve(forms, stage, probed, q, error)

    def _from_pivots(self, forms: Forms, q: Array, error: Array) -> None:
        """With a low-rank factor, the variances that its pivots all but explain.

        If they leave a share s of a variance, it is off by at most 2·√(s·FACTOR_ERROR) of itself.
        """
        interpolation = self._factor.interpolation if self._factor else None
        if not (interpolation and isinstance(forms, Variances)):
            return
        left = np.flatnonzero(np.isnan(q))
        for span in spans(len(left), PIVOT_BATCH):
            which = left[span]
            explained, values = interpolation.forms(forms.rows(interpolation.pivots, which))
            size, error[which] = (
                forms.size(values, which),
                self._rounding.bound(forms, which, values),
            )
            covered = np.abs(forms.prior[which] - explained) < UNEXPLAINED * size
            q[which] = np.where(covered & (error[which] < ACCURACY * size), values, np.nan)
        if not np.isnan(q).all():
            forms.product(np.empty((self._solver.n, 0)))  # for the means

    def _prepare(self, columns: int) -> None:
        """Make a factor, unless iterations are cheaper or there can be none."""
        self._solved += columns
        solver, low_rank = self._solver, self._factor and self._factor.interpolation
        many = columns >= 2 * solver.n and self._may_be_local() and solver.fits(12 * solver.n**2)
        if many and not low_rank:  # the fit's Cholesky factor would hide one of low rank
            self._solver, self._factor = solver.with_shift(solver.shift), None
        if self._factor is None:
            forecast = self._solver.forecast(self._solved)
            if forecast.direct <= max(QUICK, forecast.solving):
                self._checked_factor()

    def _checked_factor(self) -> Factor | None:
        for error in FACTOR_ERROR, 0.0:
            if not (self._factor or self._failure):
                try:
                    self._factor = self._if_accurate(self._solver.direct(error), exact=not error)
                except (MemoryError, ConvergenceError) as failure:
                    self._failure = failure.with_traceback(None)
        return self._factor

    def _if_accurate(self, factor: Factor, exact: bool) -> Factor | None:
        """`factor`, if one product with the true matrix confirms it.

        The trials are variances at training inputs, which are the smallest, and random signs g,
        for which gᵀ·(I − A·M⁻¹)·g averages the error of the log-determinant.
        """
        solver, rng = self._solver, np.random.default_rng(self._seed)
        rows = rng.choice(solver.n, TRIALS)
        trials = Variances(self._kernel, self.X, self.cross, self.X[rows], np.empty((solver.n, 0)))
        which = np.arange(TRIALS)
        B = np.hstack([moved(trials.columns(which)), rng.choice([-1.0, 1.0], (solver.n, TRIALS))])
        with suppress(NotPositiveDefiniteError):  # a compression's factor may find itself too weak
            W = moved(factor.solve(B))
            R = B - solver.multiply(W)
            defects = column_dots(B, R)[TRIALS:]
            self._logdet_defect = abs(defects.mean()) + 2 * defects.std() / np.sqrt(TRIALS)
            B, W, R = B[:, which], W[:, which], R[:, which]
            q = column_dots(B, W) + column_dots(W, R)  # right to second order in R
            rounding = Rounding(4 * DOUBLE_ROUNDING, self._diagonal, self._shift)
            allowed = ACCURACY * trials.size(q, which) + rounding.of(trials.prior, W)
            logdet_passes = exact or self._logdet_defect <= self._logdet_error
            if logdet_passes and (np.abs(factor.quadratic(B) - q) <= allowed).all():
                return factor
        if exact:
            raise too_near_singular("a factor that passes its check")
        return None

    def _batch(self, forms: Forms, which: Array, B: Array) -> tuple[Array, Array, Array | None]:
        """q for the columns B, its error beyond `ACCURACY`, and without a factor A⁻¹·B."""
        result = None
        if self._factor is None:
            with suppress(ConvergenceError):
                result = self._iterate(forms, which, moved(B))
            if result and (result[1] <= ACCURACY * forms.size(result[0], which)).all():
                return result
        if (direct := self._checked_factor()) is None:
            if result is None:
                raise too_near_singular("iterations to give its deviations") from self._failure
            return result
        q = direct.quadratic(B)
        return q, self._rounding.error(forms, which, q, lambda m: direct.solve(B[:, m])), None

    def _iterate(self, forms: Forms, which: Array, B: Array) -> tuple[Array, Array, Array]:
        """With a residual r, bᵀ·w is off by at most ‖r‖·‖w‖ + ‖r‖²/λ_min(A)."""
        least = max(self._shift.min(), LEAST_EIGENVALUE * self._diagonal.min())
        lengths, prior = np.linalg.norm(B, axis=0) + 1e-300, forms.prior[which]
        size = np.where(prior > 0, prior / 100, 1 / self._diagonal.max())  # a first guess
        residual = np.inf
        while True:
            tol = max(0.9 * ACCURACY * np.min(np.sqrt(size * least) / lengths), FINEST_TOL)
            if residual <= tol:
                break
            solution = self._solver.solve(B, min(tol / 3, 0.01))
            W, residual = solution.x, solution.residual
            q = column_dots(B, W)
            size = forms.size(q, which)
        r = residual * lengths
        excess = np.maximum(r * (np.linalg.norm(W, axis=0) + r / least) - ACCURACY * size, 0)
        return q, excess + self._rounding.error(forms, which, q, lambda mask: W[:, mask]), W


def too_near_singular(wanted: str) -> ConvergenceError:
    return ConvergenceError(
        f"The kernel matrix with its noise is too near singular for {wanted} in float64. "
        "Raise noise."
    )
