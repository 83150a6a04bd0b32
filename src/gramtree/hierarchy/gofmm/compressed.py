"""The compressed matrix that `compress` returns."""

from typing import Any

import numpy as np

from gramtree.hierarchy.factors.lowrank import LowRank
from gramtree.hierarchy.gofmm.factor import Factor
from gramtree.hierarchy.gofmm.nested import Nested
from gramtree.hierarchy.gofmm.state import pack, unpack
from gramtree.hierarchy.gofmm.symmetric import SymmetricOperator
from gramtree.runtime.checks import Array, real_number, vectors, whole_number
from gramtree.runtime.memory import format_bytes


class CompressedMatrix(SymmetricOperator):
    """A symmetric approximation K̃ of a matrix K. `H @ W` multiplies by it, in float64.

    Attributes:
        form: the blocks and bases, or the one factor of a matrix that has a low rank throughout.
        error: ‖K̃W − KW‖ / ‖KW‖ for random W.
        sampled: whether `error` is an estimate from some rows of K, and not from every entry.
        entries: how many entries of K the compression evaluated or read.
    """

    def __init__(self, form: Nested | LowRank, error: float, sampled: bool, entries: int) -> None:
        super().__init__(len(form))
        self.form, self.error, self.sampled, self.entries = form, error, sampled, entries

    def __repr__(self) -> str:
        size, n = format_bytes(self.nbytes), self.shape[0]
        error = "sampled error" if self.sampled else "error"
        return f"<CompressedMatrix {n} × {n}, {size}, {error} {self.error:.1e}>"

    @property
    def nbytes(self) -> int:
        """The memory that the blocks, bases and indices take."""
        return self.form.nbytes

    @property
    def ranks(self) -> list[Array]:
        """The nodes' ranks on each level, from the leaves up."""
        return self.form.ranks

    def blocks(self) -> Array:
        """A row (top, bottom, left, right, rank) for each block, in the order of the tree's leaves.

        The rank of a block that is kept exactly is −1. Entries that no block covers are zero.
        """
        return self.form.blocks()

    def factorize(self, shift: Any = 0.0, *, memory: float | str | None = None) -> Factor:
        """A direct factorisation of K̃ + shift·I, near field included. It reads no entry of K.

        Args:
            shift: a number, or one for each diagonal entry.
            memory: a limit on the factor and its work space, as bytes or text such as "4GB".
        """
        return Factor(self, shift, memory)

    def diagonal(self) -> Array:
        """The n diagonal entries of K̃."""
        if isinstance(self.form, LowRank):
            return np.einsum("ij,ij->i", self.form.L, self.form.L)
        diagonal, near = np.zeros(self.shape[0]), self.form.near
        for (i, j), block in near.by_pair().items():
            if i == j:
                diagonal[near.groups[i]] = block.diagonal()
        return diagonal

    def to_dense(self) -> Array:
        """K̃ as an exactly symmetric n × n array."""
        return self.form.to_dense()

    def state(self) -> dict[str, Any]:
        """The plain arrays and numbers from which `from_state` rebuilds this matrix."""
        figures = {"error": self.error, "sampled": self.sampled, "entries": self.entries}
        return pack(self.form) | figures

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "CompressedMatrix":
        error = real_number("error", state["error"])
        sampled = state.get("sampled") is not False  # format 1 always sampled
        return cls(unpack(state), error, sampled, whole_number("entries", state["entries"], 0))

    def _matmat(self, W: Any) -> Array:
        return self.form.multiply(np.asarray(vectors("W", W, self.shape[0]), np.float64))
