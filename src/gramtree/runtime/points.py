"""Points sorted into compact groups, as the leaves of a k-d tree are."""

import numpy as np

from gramtree.runtime.checks import Array

SAMPLE = 32  # points of a node that choose the feature along which it is split


def compact_order(X: Array, lengths: Array, leaf: int) -> Array:
    """An order of the rows of X in which each aligned run of `leaf`·2ⁱ is a node of a k-d tree.

    `lengths` are the units in which the features' ranges are compared.
    """
    n, features = X.shape
    order, values = np.arange(n), np.ascontiguousarray(X).ravel()
    size = leaf << (-(-n // leaf) - 1).bit_length()
    while size > leaf:
        whole = n // size * size
        for nodes in order[:whole].reshape(-1, size), order[None, whole:]:
            if nodes.size and nodes.shape[1] > size // 2:
                sample = X[nodes[:, :: max(nodes.shape[1] // SAMPLE, 1)].T]
                widest = (np.ptp(sample, axis=0) / lengths).argmax(axis=1)
                keys = values.take(nodes * features + widest[:, None])
                halves = keys.argpartition(size // 2, axis=1)
                nodes[...] = nodes.take(halves + size * np.arange(len(nodes))[:, None])
        size //= 2
    return order


def boxes(X: Array, leaf: int) -> Array:
    """(2, leaves, features): the least and the greatest values in each run of `leaf` rows."""
    starts = np.arange(0, len(X), leaf)
    return np.stack([np.minimum.reduceat(X, starts), np.maximum.reduceat(X, starts)], dtype=float)
