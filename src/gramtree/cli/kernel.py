"""`gramtree kernel`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gramtree.cli import options
from gramtree.cli.output import report
from gramtree.data.writing import atomic

_OTHER_FORMATS = (".npz", ".gz", ".csv", ".tsv", ".txt", ".json", ".mat", ".pt", ".pkl")


def kernel(
    inputs: options.Inputs,
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The HDF5 store to fill or to resume, or a .npy file.",
        ),
    ],
    kernel: options.KernelName,
    rows: options.Rows = None,
    shape: options.Shape = None,
    scale: options.Scale = None,
    ignore: options.Ignore = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    float32: options.Float32 = False,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    json: options.Json = False,
) -> None:
    """Compute a kernel matrix into a file that --store can use, or into a .npy file."""
    import numpy as np

    from gramtree.backends.choice import backend_for
    from gramtree.cli.cost import announce, estimate_cost
    from gramtree.cli.sources import guard_files, open_matrix
    from gramtree.runtime.memory import require_room

    guard_files([output], inputs, kernel=kernel)
    if output.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"the matrix is written as .h5 or .npy, so --output cannot be {output}")
    style = options.parse_style(header, decimal, dates)
    matrix: Any = open_matrix(inputs, kernel, rows, float32, shape, scale, ignore, style)
    backend = backend_for(device, scheduler)
    matrix = backend.place(matrix)
    cost = estimate_cost(matrix.kernel, matrix.X, matrix.n, 0, backend)
    announce(replace(cost, solve_seconds=0, factor_bytes=0, overflow_bytes=0))
    start = time.perf_counter()
    if output.suffix.lower() == ".npy":
        require_room(f"{output}, unlike a .h5 file,", matrix.n**2 * matrix.dtype.itemsize)
        with atomic(output) as file:
            np.save(file, backend.distribute(matrix).block(slice(None), slice(None)))
    else:
        backend.fill_store(matrix, output)
    results = {
        "n": matrix.n,
        "precision": matrix.dtype.name,
        "entries": matrix.entries,
        "seconds": time.perf_counter() - start,
        "output": str(output),
        "file_bytes": output.stat().st_size,
    }
    report(results, json)
