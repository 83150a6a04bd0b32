"""Draws the pictures of how-it-works.md into this folder."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.linalg import svdvals
from sklearn.datasets import load_digits

import gramtree as gt
from gramtree.cli.pictures import draw_blocks
from gramtree.hierarchy.factors.multilevel import Ranks, multilevel
from gramtree.hierarchy.factors.schur import Target

HERE = Path(__file__).parent
points = np.random.default_rng(0).random((1792, 2))
net = gt.Sequential(*[gt.Conv2d(3, var_weight=2.0), gt.ReLU()] * 3, gt.Dense())
smooth = gt.KernelMatrix(gt.Matern(0.3), points)
network = gt.KernelMatrix(net, load_digits().images[:1792, None] / 16)
draw_blocks(HERE / "blocks.png", gt.compress(smooth, leaf_size=56, budget=0.05))

figure = Figure(figsize=(9, 4), layout="constrained")
spectra, pattern = figure.subplots(1, 2)
for name, A in ("Matérn, 2-D points", smooth), ("CNN-GP, digits", network):
    halves = gt.compress(A, leaf_size=A.n // 2).form.near.groups
    values = svdvals(A.block(*halves))
    spectra.semilogy(values / values[0], label=name)
spectra.set(title="The block between two halves", xlabel="rank", ylabel="singular value")
spectra.legend()

factor = multilevel(Target(network, network.check(), network.dtype), Ranks(192, 64, 160), 0)
nodes = [(depth, node) for depth, level in enumerate(factor.levels) for node in level]
pivots = [node.points[: sum(panel.shape[1] for panel in node.panels)] for _, node in nodes]
position, depths = np.argsort(np.concatenate(pivots)), np.full(network.shape, np.nan)
for (depth, node), own in zip(nodes, pivots, strict=True):
    depths[np.ix_(position[node.points], position[own])] = depth
depths[np.triu_indices(network.n, 1)] = np.nan
pattern.imshow(depths, cmap="viridis", interpolation="nearest")
pattern.set(title="The multilevel factor, coloured by level")
figure.savefig(HERE / "multilevel.png", dpi=100)
