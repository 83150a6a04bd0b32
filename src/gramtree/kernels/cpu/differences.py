"""Weighted sums of the differences between inputs, which turn ∂k/∂r² into gradients.

Each difference is formed before it is weighted. Expanding the squares into matrix products would
lose the digits of close pairs, whose weights are the largest.
"""

import numpy as np

from gramtree.matrices.base import index_sets
from gramtree.runtime.checks import Array
from gramtree.runtime.jit import REORDERED, compiled


def squares_in_blocks(X: Array, rows: Array, first: Array, second: Array) -> Array:
    """Σ first[b, i, j]·second[b, i, j]·(X[rows[b, i]] − X[rows[b, j]])² for each feature.

    Both weights must be symmetric in i and j.
    """
    rows = index_sets(rows, None, len(X))[0]
    if not first.shape == second.shape == (*rows.shape, rows.shape[1]):
        raise ValueError(f"weights of shape {first.shape} do not suit blocks of {rows.shape}")
    X, first, second = (np.ascontiguousarray(a, np.float64) for a in (X, first, second))
    return _squares_in_blocks(X, rows, first, second)


def differences(X: Array, Z: Array, weights: Array) -> tuple[Array, Array, Array]:
    """With D = weights[i, j]·(X[i] − Z[j]): its sums over j, over i, and Σ D·(X[i] − Z[j])."""
    if weights.shape != (len(X), len(Z)) or X.shape[1:] != Z.shape[1:]:
        raise ValueError(f"weights of shape {weights.shape} do not suit {X.shape} and {Z.shape}")
    X, across, weights = (np.ascontiguousarray(a, np.float64) for a in (X, Z.T, weights))
    by_x, by_z, squares = _differences(X, across, weights)
    return by_x, by_z.T, squares


@compiled(fastmath=REORDERED)
def _squares_in_blocks(X: Array, rows: Array, first: Array, second: Array) -> Array:
    size, features = rows.shape[1], X.shape[1]
    squares, inputs, weights = np.zeros(features), np.empty((features, size)), np.empty(size)
    for b in range(len(rows)):
        for i in range(size):
            for k in range(features):
                inputs[k, i] = X[rows[b, i], k]
        for i in range(1, size):
            width = min((i + 15) // 16 * 16, size)  # whole vectors, filled up with zeros
            for j in range(width):
                weights[j] = first[b, i, j] * second[b, i, j] if j < i else 0.0
            for k in range(features):
                own, total = inputs[k, i], 0.0
                for j in range(width):
                    difference = inputs[k, j] - own
                    total += weights[j] * difference * difference
                squares[k] += 2 * total
    return squares


@compiled(fastmath=REORDERED)
def _differences(X: Array, across: Array, weights: Array) -> tuple[Array, Array, Array]:
    by_x, by_z, squares = np.zeros_like(X), np.zeros_like(across), np.zeros(len(across))
    for i in range(len(X)):
        for k in range(len(across)):
            own, total, square = X[i, k], 0.0, 0.0
            for j in range(across.shape[1]):
                difference = own - across[k, j]
                weighted = weights[i, j] * difference
                by_z[k, j] += weighted
                total += weighted
                square += weighted * difference
            by_x[i, k] = total
            squares[k] += square
    return by_x, by_z, squares
