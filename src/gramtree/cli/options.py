"""The options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gramtree.data.columns import Style

Inputs = Annotated[
    str,
    Argument(
        metavar="INPUTS",
        help="An IDX, .npy, .npz or CSV file, an image, a folder of images, or mnist[:test] or "
        "fashion-mnist[:test].",
    ),
]
MatrixSource = Annotated[
    str,
    Argument(metavar="MATRIX", help="A square matrix in a .npy file; with --kernel, any inputs."),
]
KernelName = Annotated[
    str | None,
    Option(
        "--kernel",
        "--architecture",
        "-k",
        metavar="KERNEL",
        help="An architecture from the list below, a JSON or TOML file, or ntk: before "
        "either; gaussian:LENGTHSCALE, matern:LENGTHSCALE[:NU], periodic:PERIOD[:LENGTHSCALE], "
        "rational-quadratic:LENGTHSCALE[:ALPHA] or linear; or a sum or product such as "
        "'3 * Gaussian(7) * Periodic(1.3) + Linear()'.",
    ),
]
Labels = Annotated[
    str | None,
    Option(metavar="FILE", help="Labels or targets, if the inputs come without them."),
]
Rows = Annotated[
    str | None, Option(metavar="START:STOP", help="Use only these inputs, as a Python slice.")
]
Shape = Annotated[
    str | None, Option(metavar="CxHxW", help="Read each row as an image, such as 1x28x28.")
]
Scale = Annotated[
    float | None,
    Option(help="Divide inputs by this.  [default: 255 for images of bytes, else 1]"),
]
Ignore = Annotated[
    str | None, Option(metavar="NAME,…", help="Columns of a table that are not inputs.")
]
Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header",
        help="Whether a table's first row is names, where its cells do not show it.",
    ),
]
Decimal = Annotated[
    str | None,
    Option(metavar="point|comma", help="A table's decimal mark; the other separates thousands."),
]
Dates = Annotated[
    str | None, Option(metavar="day-first|month-first", help="How to read a date like 01/02/2024.")
]
Missing = Annotated[
    str | None,
    Option(
        metavar="drop|fill",
        help="Leave out the rows with an empty input cell, or fill it with the column's mean.",
    ),
]
Float32 = Annotated[
    bool, Option("--float32", help="Evaluate the kernel in float32: faster, in half the memory.")
]
Memory = Annotated[
    str | None,
    Option(
        metavar="SIZE", help="Memory to plan for, such as 8GB.  [default: most of what is free]"
    ),
]
Store = Annotated[
    Path | None,
    Option(metavar="FILE", help="Keep the kernel matrix in this HDF5 file, and resume from it."),
]
Device = Annotated[str, Option(help="cpu, or cuda for an NVIDIA GPU.")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Use this Dask scheduler's workers, such as tcp://node:8786."),
]
Tolerance = Annotated[
    float | None, Option(help="The largest relative residual allowed.  [default: 1e-6]")
]
Method = Annotated[
    str | None,
    Option(help="cholesky, multilevel, gofmm or vecchia.  [default: chosen for the matrix]"),
]
Plot = Annotated[
    Path | None, Option(metavar="FILE", help="Draw the confusion matrix, as PNG, PDF or SVG.")
]
Seed = Annotated[int | None, Option(help="The seed of all random choices.  [default: 0]")]
Json = Annotated[bool, Option("--json", help="Print the results as one JSON object.")]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set, so that the library's own defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}


def choice(option: str, value: str | None, *allowed: str) -> str | None:
    """`value`, if it is one of those allowed or was not given."""
    if value is not None and value.lower() not in allowed:
        raise ValueError(f"{option} must be {' or '.join(allowed)}, not {value!r}")
    return value and value.lower()


def parse_style(
    header: bool | None, decimal: str | None, dates: str | None, missing: str | None = None
) -> Style:
    """What the options say about tables."""
    marks = {"point": ".", "comma": ",", None: None}
    return Style(
        header,
        marks[choice("--decimal", decimal, "point", "comma")],
        choice("--dates", dates, "day-first", "month-first"),
        choice("--missing", missing, "drop", "fill"),
    )


def parse_rows(text: str | None, n: int) -> slice:
    """The rows that --rows selects from n."""
    if text is None:
        return slice(None)
    match = re.fullmatch(r"\s*(-?\d+)?\s*:\s*(-?\d+)?\s*(?::\s*([1-9]\d*))?\s*", text)
    if not match:
        raise ValueError(f"--rows must look like 5000:55000 or :1000, not {text!r}")
    rows = slice(*(None if bound is None else int(bound) for bound in match.groups()))
    if not range(n)[rows] or max(abs(rows.start or 0), abs(rows.stop or 0)) > n:
        raise ValueError(f"--rows {text} is empty or reaches beyond the {n:,} inputs")
    return rows


def parse_shape(text: str | None) -> tuple[int, ...] | None:
    """The (channels, height, width) that --shape gives."""
    if text is None:
        return None
    if not re.fullmatch(r"[1-9]\d*([x×,][1-9]\d*){1,2}", text.lower().replace(" ", "")):
        raise ValueError(f"--shape must look like 1x28x28 or 28x28, not {text!r}")
    return (1, *map(int, re.findall(r"\d+", text)))[-3:]


def parse_names(text: str | None) -> list[str]:
    """The names in a list with commas."""
    return [name.strip() for name in (text or "").split(",") if name.strip()]
