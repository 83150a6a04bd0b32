"""Matrices for the solvers' tests, made without gramtree."""

import numpy as np
from scipy.spatial.distance import cdist

import gramtree as gt

METHODS = ["auto", "cholesky", "multilevel", "gofmm", "vecchia"]


def exponential(n, dimensions=8, seed=0):
    """Of full rank in every block, like a network's kernel."""
    X = np.random.default_rng(seed).random((n, dimensions))
    return np.exp(-cdist(X, X) / 4)


def gaussian(n, dimensions=2, lengthscale=0.3, seed=0):
    """Numerically singular, with off-diagonal blocks of low rank."""
    X = np.random.default_rng(seed).random((n, dimensions)) / lengthscale
    return np.exp(-cdist(X, X, "sqeuclidean") / 2)


def with_spectrum(eigenvalues, seed=0):
    """Without any structure."""
    Q = np.linalg.qr(np.random.default_rng(seed).standard_normal([len(eigenvalues)] * 2))[0]
    K = Q * eigenvalues @ Q.T
    return (K + K.T) / 2


def lazy(K):
    return gt.LazyMatrix(len(K), lambda rows, cols: K[np.ix_(rows, cols)], dtype=K.dtype)


def residual(K, x, B, shift=0.0):
    """The worst column's, in float64."""
    A = K.astype(float) + np.diag(np.broadcast_to(shift, len(K)))
    return np.max(np.linalg.norm(B - A @ x, axis=0) / np.linalg.norm(B, axis=0))


def error(x, exact):
    return np.max(np.linalg.norm(x - exact, axis=0) / np.linalg.norm(exact, axis=0))
