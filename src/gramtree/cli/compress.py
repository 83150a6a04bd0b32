"""`gramtree compress`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

import gramtree as gt
from gramtree.cli import options
from gramtree.cli.output import report


def compress(
    matrix: options.MatrixSource,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write it here, for gt.load.")
    ] = None,
    kernel: options.KernelName = None,
    tol: Annotated[
        float | None, Option(help="The relative error of products.  [default: 1e-6]")
    ] = None,
    leaf_size: Annotated[
        int | None, Option(help="The most indices in a leaf.  [default: as memory allows]")
    ] = None,
    max_rank: Annotated[
        int | None, Option(help="The most indices in a skeleton.  [default: no limit]")
    ] = None,
    neighbors: Annotated[
        int | None, Option(help="Neighbours to find for each index.  [default: 12]")
    ] = None,
    budget: Annotated[
        float | None,
        Option(help="The share of off-diagonal blocks to keep exactly.  [default: as needed]"),
    ] = None,
    distance: Annotated[str | None, Option(help="kernel or angle.  [default: kernel]")] = None,
    check: Annotated[
        str | None, Option(help="Measure the error: auto, exact or sampled.  [default: auto]")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the blocks, as PNG, PDF or SVG.")
    ] = None,
    rows: options.Rows = None,
    shape: options.Shape = None,
    scale: options.Scale = None,
    ignore: options.Ignore = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    float32: options.Float32 = False,
    memory: options.Memory = None,
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """Compress a matrix, and report its error, size and ranks."""
    from gramtree.cli.pictures import check_picture, draw_blocks
    from gramtree.cli.sources import guard_files, open_matrix

    guard_files([output, plot], matrix, kernel=kernel)
    if output is not None and output.suffix.lower() in (".npy", ".npz", ".h5", ".csv"):
        raise ValueError(f"the result is a file for gt.load, so --output cannot be {output}")
    check_picture(plot)
    style = options.parse_style(header, decimal, dates)
    A = open_matrix(matrix, kernel, rows, float32, shape, scale, ignore, style)
    settings = options.given(tol=tol, leaf_size=leaf_size, max_rank=max_rank, neighbors=neighbors)
    settings |= options.given(
        budget=budget, distance=distance, check=check, memory=memory, seed=seed
    )
    start = time.perf_counter()
    H = gt.compress(A, **settings)
    seconds = time.perf_counter() - start
    if output is not None:
        gt.save(H, output)
    if plot is not None:
        draw_blocks(plot, H)
    results = {
        "n": A.n,
        "error": H.error,
        "error_is_sampled": H.sampled,
        "compressed_bytes": H.nbytes,
        "dense_bytes": 8 * A.n**2,
        "entries_read_share": H.entries / A.n**2,
        "mean_ranks_from_leaves": [round(ranks.mean()) for ranks in H.ranks] or None,
        "largest_ranks_from_leaves": [int(ranks.max()) for ranks in H.ranks] or None,
        "seconds": seconds,
        "output": output and str(output),
    }
    report(results, json)
