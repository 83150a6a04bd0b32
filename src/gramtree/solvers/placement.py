"""Where entries are evaluated and kept: here, on a card, or on a cluster's workers."""

import os
from typing import Any

from gramtree.cluster.matrices import ClusterMatrix, RemoteMatrix
from gramtree.cluster.workers import Workers
from gramtree.matrices.base import TILE, Matrix
from gramtree.matrices.card import CardMatrix
from gramtree.matrices.dense import DenseMatrix
from gramtree.matrices.tiled import TiledMatrix
from gramtree.runtime.devices import check_device, free_gpu_bytes, require_gpu
from gramtree.runtime.memory import SAFE_SHARE, memory_budget

SMALL_BYTES = 2**29  # ample for one tile, and cheaper than asking the system


class Placement:
    """The `device` and `client` of `solve`, checked. With a client the device is the workers'."""

    def __init__(self, device: Any = "cpu", client: Any = None) -> None:
        self.device = check_device(device)
        self.workers = None if client is None else Workers(client)
        self.on_card = self.device == "cuda" and client is None
        if self.on_card:
            require_gpu()

    def budget(self, memory: float | str | None, n: int) -> int:
        """The bytes to plan for, which hold for the host and for a card alike."""
        size = SMALL_BYTES if memory is None and n <= TILE else memory_budget(memory)
        return min(size, int(SAFE_SHARE * free_gpu_bytes())) if self.on_card else size

    def local(self, matrix: Matrix) -> Matrix:
        """`matrix`, evaluated on this process's device."""
        return matrix.on("cuda") if self.on_card else matrix

    def shared_out(self, matrix: Matrix) -> Matrix:
        """A `local` matrix whose blocks the workers evaluate, if there are any."""
        return RemoteMatrix(matrix, self.workers, self.device) if self.workers else matrix

    def keep(
        self, source: Matrix, room: int, host: int, store: str | os.PathLike[str] | None
    ) -> tuple[Matrix, int]:
        """A `local` matrix with its entries kept, and how many of the `room` bytes they take.

        What outgrows a card may take `host` bytes of the host before it goes to disk.
        """
        if self.on_card:
            direct = source.stored or CardMatrix.bytes_for(source) <= room
            backing = source if direct and store is None else TiledMatrix(source, host, store)
            card = CardMatrix(backing, room)
            return card, card.nbytes
        if store is None and source.stored:
            return source, 0
        matrix = self.shared_out(source)
        if store is None and isinstance(matrix, RemoteMatrix):
            return ClusterMatrix(matrix), 0
        if store is None and source.n <= TILE:
            whole = source.block(slice(None), slice(None))
            return DenseMatrix(whole), whole.nbytes
        tiled = TiledMatrix(matrix, room, store)
        return tiled, tiled.nbytes
