"""`gramtree solve`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gramtree as gt
from gramtree.cli import options
from gramtree.cli.output import report
from gramtree.data.writing import atomic


def solve(
    matrix: options.MatrixSource,
    rhs: Annotated[
        str | None,
        Argument(
            metavar="[B]",
            help="Right-hand sides, (n,) or (n, k), in a .npy or CSV file.  "
            "[default: one, uniform on [0, 1]]",
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write x to this .npy file.")
    ] = None,
    kernel: options.KernelName = None,
    shift: Annotated[float | None, Option(help="Add this to the diagonal.  [default: 0]")] = None,
    tol: options.Tolerance = None,
    method: options.Method = None,
    rows: options.Rows = None,
    shape: options.Shape = None,
    scale: options.Scale = None,
    ignore: options.Ignore = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    float32: options.Float32 = False,
    memory: options.Memory = None,
    store: options.Store = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    json: options.Json = False,
) -> None:
    """Solve (K + shift·I) x = B and check the residual."""
    import numpy as np

    from gramtree.cli.sources import guard_files, open_matrix
    from gramtree.data.sources import read_labels

    guard_files([output, store], matrix, rhs, kernel=kernel)
    if output is not None and output.suffix.lower() != ".npy":
        raise ValueError(f"the solution is written as .npy, so --output cannot be {output}")
    style = options.parse_style(header, decimal, dates)
    A = open_matrix(matrix, kernel, rows, float32, shape, scale, ignore, style)
    B = (
        np.random.default_rng(0).random(A.n)
        if rhs is None
        else read_labels(rhs, style, every_column=True)
    )
    settings = options.given(shift=shift, tol=tol, method=method, memory=memory, store=store)
    start = time.perf_counter()
    solution = gt.solve(A, B, device=device, client=scheduler, **settings)
    seconds = time.perf_counter() - start
    if output is not None:
        with atomic(output) as file:
            np.save(file, solution.x)
    results = {
        "n": A.n,
        "right_hand_sides": B.size // A.n,
        "method": solution.method,
        "iterations": solution.iterations,
        "residual": solution.residual,
        "entries": solution.entries,
        "seconds": seconds,
        "output": output and str(output),
    }
    report(results, json)
