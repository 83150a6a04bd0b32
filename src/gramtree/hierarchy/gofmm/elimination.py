"""The order of the direct factorisation, its need for memory, and its passage up the tree."""

from collections.abc import Callable

import numpy as np

from gramtree.hierarchy.gofmm.blocks import Groups, require_rows
from gramtree.hierarchy.gofmm.fronts import (
    CholeskyPivot,
    Front,
    Pivot,
    backward,
    eliminate,
    forward,
)
from gramtree.hierarchy.gofmm.nested import Nested
from gramtree.hierarchy.nodes import is_light, map_nodes
from gramtree.runtime import progress
from gramtree.runtime.checks import Array
from gramtree.runtime.memory import format_bytes
from gramtree.runtime.threads import serial_blas, thread_count

Pair = tuple[int, int]


class Elimination:
    """The factorisation of a nested form plus a diagonal `shift`, within `memory` bytes."""

    def __init__(self, form: Nested, shift: Array, memory: int) -> None:
        self._n, near = len(form), form.near_pairs()
        self._plan = _plan_fronts(form, near)
        if (needed := _peak_bytes(self._plan, near)) > memory:
            raise MemoryError(
                f"The factor needs {format_bytes(needed)}, above memory={format_bytes(memory)}. "
                "Raise memory, or compress with a larger tol or with budget=0, for no near field."
            )
        self._pivots = _eliminate_all(self._plan, form, near, shift)
        self._all = [pivot for level in self._pivots for pivot in level]
        self.nbytes = sum(pivot.factor.nbytes + pivot.coupling.nbytes for pivot in self._all)
        self.positive_definite = all(isinstance(pivot, CholeskyPivot) for pivot in self._all)
        self.stable = self.positive_definite  # rows are exchanged only within a front

    def sweep(self, X: Array) -> Array:
        """Overwrite X with the solution."""
        require_rows(self._n, X)

        def visit(step: Callable[[Front, Pivot, Array], None], height: int) -> None:
            fronts, pivots = self._plan[height], self._pivots[height]
            light = is_light(len(fronts[0].unknowns) ** 2 / 2, X)
            map_nodes(lambda j: step(fronts[j], pivots[j], X), len(fronts), light)

        with serial_blas:
            for height in range(len(self._plan)):
                visit(forward, height)
            for height in reversed(range(len(self._plan))):
                visit(backward, height)
        return X

    def logdet(self) -> float:
        return 2 * float(np.log(np.concatenate([p.factor.diagonal() for p in self._all])).sum())


def _plan_fronts(form: Nested, near: list[Array]) -> list[list[Front]]:
    """Each level's fronts, from the leaves up. `near` has each level's near pairs."""
    n = len(form)
    due, position = np.empty(n, np.intp), np.empty(n, np.intp)
    plan, arriving = [], form.near.groups
    delayed = Groups(arriving.indices[:0], np.zeros_like(arriving.sizes))
    for height, ((bases, _), pairs) in enumerate(zip(form.levels, near, strict=True)):
        # Nodes i and j first share an ancestor as many levels up as i XOR j has bits.
        waits = np.zeros(len(arriving), np.intp)
        np.maximum.at(waits, pairs, np.frexp(pairs[:, :1] ^ pairs[:, 1:])[1])
        fronts, coefficients = [], bases.coefficients()
        for j, (skeleton, rest) in enumerate(zip(bases.skeletons, bases.rests, strict=True)):
            due[rest] = height + waits[j]
            later = due[delayed[j]] > height
            unknowns = np.concatenate([skeleton, delayed[j][later], rest, delayed[j][~later]])
            start = len(skeleton) + int(later.sum())
            kept = start + len(rest) if waits[j] else start
            position[arriving[j]] = np.arange(len(unknowns))
            span = slice(start, start + len(rest))
            fronts.append(Front(unknowns, position[unknowns], kept, span, coefficients[j]))
        plan.append(fronts)
        if len(fronts) > 1:
            arriving = Groups.of(front.unknowns[: front.kept] for front in fronts).parents()
            delayed = Groups.of(f.unknowns[f.rank : f.kept] for f in fronts).parents()
    return plan


def _peak_bytes(plan: list[list[Front]], near: list[Array]) -> int:
    """A bound on the memory that `_eliminate_all` takes."""
    factor = peak = below = 0
    for height, fronts in enumerate(plan):
        sizes, kept = np.array([(len(front.unknowns), front.kept) for front in fronts]).T
        left = int(kept[near[height]].prod(axis=1).sum())
        factor += int(sizes @ (sizes - kept))
        work = 3 * min(thread_count(), len(fronts)) * int(sizes.max()) ** 2
        peak, below = max(peak, factor + below + left + work), left
    return 8 * peak


def _eliminate_all(
    plan: list[list[Front]], form: Nested, near: list[Array], shift: Array
) -> list[list[Pivot]]:
    """Each front's pivot, for the matrix with `shift` added to its diagonal."""
    pivots: list[list[Pivot]] = []
    left: dict[Pair, Array] = {}  # the blocks between near nodes, over the unknowns they kept

    def assemble(i: int, j: int) -> Array:
        if height:
            return _merge(i, j, plan[height - 1], left, stored)
        return stored[i, j] if (i, j) in stored else np.zeros((len(plan[0][i].unknowns),) * 2)

    def reduce(k: int) -> tuple[Pivot | None, Array]:
        i, j = pairs[k]
        rows, cols = plan[height][i], plan[height][j]
        block = assemble(i, j).take(rows.order, axis=0).take(cols.order, axis=1)
        if i == j and not height:
            block.flat[:: len(block) + 1] += shift[rows.unknowns]
        rows.transform(block)
        cols.transform(block.T)
        return eliminate(rows, block) if i == j else (None, block[: rows.kept, : cols.kept].copy())

    with progress.task("Factorising", len(plan)) as advance:
        for height in range(len(plan)):
            pairs = list(map(tuple, near[height].tolist()))
            stored = (form.levels[height - 1].far if height else form.near).by_pair()
            results = map_nodes(reduce, len(pairs), light=len(plan[height][0].unknowns) < 100)
            pivots.append([pivot for pivot, _ in results if pivot is not None])
            left = {pair: block for pair, (_, block) in zip(pairs, results, strict=True)}
            advance(1)
    return pivots


def _merge(
    i: int, j: int, children: list[Front], near: dict[Pair, Array], far: dict[Pair, Array]
) -> Array:
    """The block between nodes i ≤ j, from the four between their children."""
    tops, sides = ([0, children[2 * k].kept, children[2 * k + 1].kept] for k in (i, j))
    merged = np.zeros((sum(tops), sum(sides)))
    for down, across in np.ndindex(2, 2):
        a, b = 2 * i + down, 2 * j + across
        pair = min(a, b), max(a, b)
        block = near.get(pair, far.get(pair))  # a far block spans the skeletons only
        if block is None:
            continue
        block = block if a <= b else block.T
        merged[tops[down] :, sides[across] :][: block.shape[0], : block.shape[1]] = block
    return merged
