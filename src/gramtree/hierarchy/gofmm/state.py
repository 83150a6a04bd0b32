"""A compressed matrix as a few flat arrays, and back again with every size and index checked."""

from typing import Any

import numpy as np

from gramtree.hierarchy.gofmm import lists
from gramtree.hierarchy.gofmm.blocks import Blocks, Level, block_shapes, carve, join_siblings
from gramtree.hierarchy.gofmm.lowrank import LowRank
from gramtree.hierarchy.gofmm.nested import Nested
from gramtree.runtime.checks import Array, require_finite


def pack(form: Nested | LowRank) -> dict[str, Any]:
    """The far lists are left out, since they follow from the near ones."""
    if isinstance(form, LowRank):
        return {"factor": form.L.T}
    near = form.near
    return {
        "leaves": np.concatenate(near.groups),
        "leaf_sizes": np.array(list(map(len, near.groups))),
        "near_pairs": near.pairs,
        "near_blocks": near.values,
        "levels": [
            {
                "ranks": np.array(list(map(len, level.skeletons))),
                "skeletons": np.concatenate(level.skeletons),
                "rests": np.concatenate(level.rests),
                "coefficients": np.concatenate(level.coefficients, axis=None),
                "far_blocks": level.far.values,
            }
            for level in form.levels
        ],
    }


def unpack(state: dict[str, Any]) -> Nested | LowRank:
    """The inverse of `pack`. Raises ValueError if the arrays do not fit together."""
    if "factor" in state:
        require_finite("factor", factor := _array(state, "factor", "f", ndim=2))
        _require("factor", len(factor) < factor.shape[1])
        return LowRank(factor.T)
    sizes = _array(state, "leaf_sizes", "i")
    leaves = _groups(state, "leaves", sizes)
    n = int(sizes.sum())
    _require("leaves", n > 0 and np.array_equal(np.sort(np.concatenate(leaves)), np.arange(n)))
    _require("levels", len(leaves) * 2 == 2 ** len(state["levels"]))
    pairs = _array(state, "near_pairs", "i", ndim=2)
    _require("near_pairs", pairs.shape[1] == 2 and np.all((pairs >= 0) & (pairs < len(leaves))))
    upper = lists.count_pairs(pairs[:, 0], pairs[:, 1], (len(leaves), len(leaves)))
    near = lists.near_lists(upper + upper.T)
    _require("near_pairs", np.array_equal(pairs, lists.upper_pairs(near[-1])))
    levels, candidates = [], leaves
    for arrays, far in zip(state["levels"], lists.far_lists(near)[::-1], strict=True):
        levels.append(_level(arrays, candidates, lists.upper_pairs(far)))
        candidates = join_siblings(levels[-1].skeletons)
    _require("ranks", not len(levels[-1].skeletons[0]))
    values = _values(state, "near_blocks", block_shapes(leaves, pairs))
    return Nested(Blocks(leaves, pairs, values), levels)


def _level(arrays: dict[str, Any], candidates: list[Array], pairs: Array) -> Level:
    ranks = _array(arrays, "ranks", "i")
    _require("ranks", len(ranks) == len(candidates))
    shapes = np.stack([list(map(len, candidates)) - ranks, ranks], axis=1)
    skeletons, rests = _groups(arrays, "skeletons", ranks), _groups(arrays, "rests", shapes[:, 0])
    for skeleton, rest, held in zip(skeletons, rests, candidates, strict=True):
        _require("skeletons", np.array_equal(np.sort(np.append(skeleton, rest)), np.sort(held)))
    coefficients = carve(_values(arrays, "coefficients", shapes), shapes)
    far = _values(arrays, "far_blocks", block_shapes(skeletons, pairs))
    return Level(skeletons, rests, coefficients, Blocks(skeletons, pairs, far))


def _groups(state: dict[str, Any], name: str, sizes: Array) -> list[Array]:
    indices = _array(state, name, "i")
    _require(name, np.all((sizes >= 0) & (sizes <= len(indices))) and sizes.sum() == len(indices))
    return np.split(indices, np.cumsum(sizes)[:-1])


def _values(state: dict[str, Any], name: str, shapes: Array) -> Array:
    values = _array(state, name, "f")
    _require(name, len(values) == shapes.prod(axis=1).sum())
    require_finite(name, values)
    return values


def _array(state: dict[str, Any], name: str, kind: str, ndim: int = 1) -> Array:
    array = state.get(name)
    _require(name, isinstance(array, np.ndarray) and (array.dtype.kind, array.ndim) == (kind, ndim))
    return np.ascontiguousarray(array, np.int64 if kind == "i" else np.float64)


def _require(name: str, condition: Any) -> None:
    if not condition:
        raise ValueError(f"{name!r} does not fit the rest of the compressed matrix")
