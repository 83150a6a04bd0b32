"""Many kinds of positive semi-definite matrix, each in an order that says nothing."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from sklearn.datasets import load_digits, make_blobs, make_swiss_roll
from sklearn.neighbors import kneighbors_graph

import gramtree as gt


def inverse(matrix):
    result = linalg.solve(matrix.toarray(), np.eye(matrix.shape[0]), assume_a="pos")
    return (result + result.T) / 2


def grid_laplacian(n):
    side = int(n**0.5)
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line)


def graph_laplacian(points):
    edges = kneighbors_graph(points, 6)
    return csgraph.laplacian(edges + edges.T) + 0.01 * sparse.eye_array(len(points))


def diffusion_map(points):
    K = gt.Gaussian(2.0)(points)
    for power in 1, 0.5:  # takes out the density, then makes the Markov matrix symmetric
        scales = K.sum(axis=1) ** -power
        K *= np.outer(scales, scales)
    return K


def clusters(n):
    return make_blobs([n // 2, n // 4, n // 4], 4, cluster_std=[1, 0.1, 2], random_state=0)[0]


def digits(n, rng):
    """scikit-learn's, with noise to tell the repeats apart."""
    images = load_digits().images[:, None] / 16
    return images[np.arange(n) % len(images)] + 0.05 * rng.random((n, 1, 8, 8))


CNN = gt.Sequential(*[gt.Conv2d(3, var_weight=2.0, var_bias=0.1), gt.ReLU()] * 3, gt.Dense())
KINDS = {
    "Gaussian, 1-D, h = 0.0005": lambda n, rng: gt.Gaussian(0.0005)(rng.random((n, 1))),
    "Gaussian, 2-D, h = 0.02": lambda n, rng: gt.Gaussian(0.02)(rng.random((n, 2))),
    "Gaussian, 3-D, h = 0.2": lambda n, rng: gt.Gaussian(0.2)(rng.random((n, 3))),
    "Gaussian, 10-D, h = 2": lambda n, rng: gt.Gaussian(2.0)(rng.random((n, 10))),
    "Matérn ½, 2-D": lambda n, rng: gt.Matern(0.3, 0.5)(rng.random((n, 2))),
    "Matérn 3/2, 4-D": lambda n, rng: gt.Matern(0.5, 1.5)(rng.random((n, 4))),
    "Matérn 5/2, 10-D": lambda n, rng: gt.Matern(2.0, 2.5)(rng.random((n, 10))),
    "Gaussian, clusters in 4-D": lambda n, rng: gt.Gaussian(2.0)(clusters(n)),
    "Inverse Laplacian, grid": lambda n, rng: inverse(grid_laplacian(n)),
    "Inverse Laplacian, graph": lambda n, rng: inverse(graph_laplacian(rng.normal(size=(n, 3)))),
    "Diffusion map": lambda n, rng: diffusion_map(make_swiss_roll(n, random_state=0)[0]),
    "CNN-GP, digits": lambda n, rng: CNN(digits(n, rng)),
}


def shuffled(kind, n, rng):
    K = KINDS[kind](n, rng)
    order = rng.permutation(len(K))
    return K[np.ix_(order, order)]


def product_error(H, K, rng):
    """‖K̃W − KW‖ / ‖KW‖ for Gaussian W."""
    W = rng.standard_normal((len(K), 64))
    exact = K @ W
    return np.linalg.norm(H @ W - exact) / np.linalg.norm(exact)
