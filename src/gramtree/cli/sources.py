"""Kernels, inputs and matrices from what was typed. Import this only once a command runs."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np

import gramtree as gt
from gramtree.cli.options import parse_names, parse_rows, parse_shape
from gramtree.cli.output import note
from gramtree.cli.reading import described, first_empty_cell, incomplete_rows
from gramtree.data.columns import Columns, Style, key
from gramtree.data.encoding import Encoding
from gramtree.data.sources import Dataset, files_read, read_dataset
from gramtree.data.writing import check_outputs
from gramtree.kernels.base import Kernel
from gramtree.kernels.expression import parse_kernel
from gramtree.matrices.base import Matrix
from gramtree.matrices.dense import as_matrix

MAX_KERNEL_FILE = 1_000_000  # bytes
_FORMULAS = ("gaussian", "matern", "rationalquadratic", "periodic", "linear")


def open_kernel(text: str) -> Kernel:
    """The kernel that --kernel names."""
    name, *numbers = text.split(":")
    if name.lower() == "ntk":
        return gt.NTK(open_kernel(text[len("ntk:") :]))  # type: ignore[arg-type]
    if text.lower().endswith((".json", ".toml")):
        return _read_kernel(Path(text))
    if "(" in text:
        return parse_kernel(text)
    if (name := key(name)) not in _FORMULAS:
        try:
            return gt.architecture(text.lower())
        except ValueError as error:
            raise ValueError(f"{error}; or {', '.join(_FORMULAS)}: see --help") from error
    if not numbers and name != "linear":
        raise ValueError(f"--kernel {text} needs a length scale, as in {text}:0.5")
    return parse_kernel(f"{name}({', '.join(map(_decimal, numbers))})")


def _decimal(text: str) -> str:
    try:
        return repr(float(text))
    except ValueError:
        raise ValueError(f"--kernel has {text!r} where a number such as 0.5 belongs") from None


def _read_kernel(path: Path) -> Kernel:
    from gramtree.kernels.spec import from_spec

    if path.stat().st_size > MAX_KERNEL_FILE:
        raise ValueError(f"{path} is over {MAX_KERNEL_FILE:,} bytes, the limit for a kernel file")
    parse = json.loads if path.suffix.lower() == ".json" else tomllib.loads
    try:
        return from_spec(parse(path.read_text("utf-8-sig")))
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error


def guard_files(
    outputs: list[Path | None], *sources: str | None, kernel: str | None = None
) -> None:
    """As `check_outputs`, for all the files that these arguments make a command read."""
    files = [file for source in sources if source is not None for file in files_read(source)]
    check_outputs(outputs, [*files, kernel and re.sub("(?i)^ntk:", "", kernel)])


def open_dataset(
    source: str,
    rows: str | None,
    labels: str | None,
    columns: Columns,
    labelled: bool | None,
    style: Style,
) -> Dataset:
    """As `read_dataset`, for the rows that --rows selects."""
    data = read_dataset(source, labels, columns, labelled, style)
    chosen = data[parse_rows(rows, len(data.inputs))]
    if labelled and data.files is not None and labels is None:
        present, kept = (len(np.unique(np.asarray(each.labels))) for each in (data, chosen))
        if kept < present:
            raise ValueError(
                f"--rows {rows} takes {kept} of the {present} classes of {source}, whose images "
                "are in order of class; to sample them all give a step, as in --rows ::10"
            )
    return chosen


def input_shape(text: str | None, kernel: Kernel | None, data: Dataset) -> tuple[int, ...] | None:
    """The shape of one input, if --shape gives it or the kernel takes (channels, length)."""
    shape = parse_shape(text)
    if "Conv1d(" not in repr(kernel):
        return shape
    return (1, *data.inputs.shape[1:])[-2:] if shape is None else shape[-2:]


def require_table(data: Dataset, **options: object) -> None:
    """Refuse options that only a table has a use for, if `data` is none."""
    if data.lines is None and (unused := [name for name, value in options.items() if value]):
        raise ValueError(f"--{unused[0]} is for tables, and {data.name} is none")


def open_matrix(
    source: str,
    kernel: str | None,
    rows: str | None,
    float32: bool,
    shape: str | None,
    scale: float | None,
    ignore: str | None,
    style: Style,
) -> Matrix:
    """The matrix in a file or, with a `kernel`, that kernel's matrix of the inputs in it."""
    columns = Columns(ignored=parse_names(ignore), kinds=None if kernel else {})
    data = read_dataset(source, columns=columns, labelled=False, style=style)
    require_table(data, ignore=ignore)
    selected = parse_rows(rows, len(data.inputs))
    if data.lines is not None and incomplete_rows(data[selected]).any():
        raise ValueError(f"{first_empty_cell(data[selected])}; fill it or remove the row")
    if kernel is not None:
        if data.columns.kinds or data.columns.targets:
            note(f"The inputs are the columns {', '.join(described(data.columns))}.")
        chosen = open_kernel(kernel)
        encoding = Encoding.infer(data[selected], input_shape(shape, chosen, data), scale, float32)
        return gt.KernelMatrix(chosen, encoding.apply(data[selected]))
    if data.inputs.shape != (len(data.inputs),) * 2:
        raise ValueError(
            f"{source} has shape {data.inputs.shape}, which is not a square matrix; "
            "if it holds inputs, give a --kernel"
        )
    if float32 or shape is not None or scale is not None:
        raise ValueError("--float32, --shape and --scale apply to inputs, so they need a --kernel")
    return as_matrix(data.inputs[selected, selected])
