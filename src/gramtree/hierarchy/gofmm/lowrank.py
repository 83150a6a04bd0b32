"""The low-rank form, in the scale of a metric."""

import numpy as np

from gramtree.hierarchy.distances import Metric
from gramtree.hierarchy.factors import lowrank
from gramtree.hierarchy.factors.lowrank import LowRank, Woodbury

__all__ = ["LowRank", "Woodbury", "low_rank"]


def low_rank(
    metric: Metric, trace: float, max_rank: int, rng: np.random.Generator
) -> LowRank | None:
    found = lowrank.low_rank(metric.matrix, trace / metric.scale, max_rank, rng)
    return found[0] if found else None
