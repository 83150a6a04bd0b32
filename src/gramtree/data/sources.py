"""One way to read inputs and labels, whatever kind of file or folder holds them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gramtree.data import folders
from gramtree.data.arrays import file_kind, open_bytes, open_zip, read_idx, read_npy
from gramtree.data.columns import TARGET_NAMES, Columns, Style
from gramtree.runtime.checks import Array

_OPENML = {"mnist": "mnist_784", "fashion-mnist": "Fashion-MNIST"}
_PARTS = {"train": slice(60_000), "test": slice(60_000, None)}
_INPUT_NAMES = ("x", "images", "inputs", "data", "features", "arr_0")
_LABEL_NAMES = (*TARGET_NAMES, "targets", "arr_1")
_UNSTATED = Style()


@dataclass(frozen=True)
class Dataset:
    """Inputs and labels as a file holds them, and each one's line in a table or image file."""

    name: str
    inputs: Array
    labels: Array | None = None
    columns: Columns = field(default_factory=Columns)
    files: Array | None = None
    lines: Array | None = None

    def __getitem__(self, rows: slice | Array) -> "Dataset":
        arrays: Any = {name: each for name, each in vars(self).items() if hasattr(each, "shape")}
        return replace(self, **{name: each[rows] for name, each in arrays.items()})


def files_read(source: str) -> list[Path]:
    """The files that reading `source` may open, so that no output takes their place."""
    path, _ = _locate(source)
    nearby = [*path.glob("*"), *path.glob("*/*")] if path.is_dir() else []
    return [path, *_idx_labels(path), *filter(folders.is_image, nearby)]


def read_dataset(
    source: str,
    labels: str | None = None,
    columns: Columns | None = None,
    labelled: bool | None = None,
    style: Style = _UNSTATED,
) -> Dataset:
    """Read a file, a folder, or a data set by name; `labels` is a file that holds only labels.

    `labelled` is True if there must be labels, and False if they are of no use.
    """
    data = _read(source, columns or Columns(), False if labels else labelled, style)
    if data.inputs.dtype.kind not in "biuf" or not (data.inputs.ndim and data.inputs.size):
        held = f"{data.inputs.dtype.name} values of shape {data.inputs.shape}"
        raise ValueError(f"{source} holds no inputs, which must be numbers, but {held}")
    values = data.labels if labels is None else read_labels(labels, style)
    if values is None and labelled:
        raise ValueError(f"{source} has no labels; give them in a file of their own")
    if values is None or (labelled is False and not labels):
        return replace(data, labels=None)
    if values.ndim > 2 or values.shape[:1] != data.inputs.shape[:1] or not values.size:
        held = f"{labels or 'it'} has labels of shape {values.shape}"
        raise ValueError(f"{source} holds {len(data.inputs):,} inputs, but {held}")
    values = np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values
    return replace(data, labels=values.reshape(-1) if values.size == len(values) else values)


def read_labels(source: str, style: Style = _UNSTATED, every_column: bool = False) -> Array:
    """The labels or targets in a file or, with `every_column`, its right-hand sides."""
    path, part = _locate(source)
    if file_kind(path) != "text":
        return _read_array(path, part, _LABEL_NAMES)
    from gramtree.data import features, tables  # pandas is slow to import

    table = tables.Table(path, style, Columns())
    target = [] if every_column else features.usual_target(table, Columns(), "x" in table.keys)
    names = target or features.named(table)
    values = (features.features if every_column else features.labels)(table, names)
    return values.ravel() if len(names) == 1 else values


def _locate(source: str) -> tuple[Path, str]:
    """The path and the part of "data.npz:train" or "mnist:test"."""
    name, _, part = source.rpartition(":")
    if not Path(source).exists() and (name.lower() in _OPENML or Path(name).is_file()):
        if name.lower() not in _OPENML and file_kind(Path(name)) != "npz":
            raise ValueError(f"{name} has no part {part!r}; only .npz files have parts")
        return Path(name), part
    return Path(source), ""


def _read(source: str, columns: Columns, labelled: bool | None, style: Style) -> Dataset:
    path, part = _locate(source)
    if str(path).lower() in _OPENML and (part or not path.exists()):
        return _fetch(str(path).lower(), part or "train")
    if path.is_dir() or folders.is_image(path):
        files, classes = folders.list_images(path) if path.is_dir() else ([path], None)
        names = np.array(["/".join(file.parts[-1 if classes is None else -2 :]) for file in files])
        return Dataset(source, folders.read_images(files), classes, files=names)
    if (kind := file_kind(path)) == "text":
        from gramtree.data import features, tables

        table = tables.Table(path, style, columns)
        used = features.choose_columns(table, columns, labelled)
        inputs, wanted = features.features(table, used.inputs, used.kinds), labelled is not False
        labels = features.labels(table, used.targets) if used.targets and wanted else None
        return Dataset(source, inputs, labels, used, lines=table.frame.index.to_numpy())
    inputs, labels = _read_array(path, part, _INPUT_NAMES), None
    if kind == "npz" and len(_members(path)) > 1 and (name := _member(path, part, _LABEL_NAMES)):
        labels = _read_array(path, name, ())
    elif kind == "idx" and (siblings := _idx_labels(path)):
        labels = read_labels(str(siblings[0]))
    return Dataset(source, inputs, labels)


def _read_array(path: Path, part: str, names: Sequence[str]) -> Array:
    if (kind := file_kind(path)) != "npz":
        with open_bytes(path) as file:
            return (read_npy if kind == "npy" else read_idx)(path, file)
    if not (members := _members(path)):
        raise ValueError(f"{path} is a zip file without arrays; unpack it, or save a table as CSV")
    only = members[0] if len(members) == 1 and not part else None
    if not (name := part if part in members else only or _member(path, part, names)):
        raise ValueError(
            f"{path} holds the arrays {', '.join(members[:12])}; name one as {path}:NAME, "
            f"or a pair such as x_train and y_train as {path}:train"
        )
    with open_zip(path) as archive:
        return read_npy(f"{name} in {path}", archive.open(f"{name}.npy"))


def _members(path: Path) -> list[str]:
    with open_zip(path) as archive:
        return [name[:-4] for name in archive.namelist() if name.endswith(".npy")]


def _member(path: Path, part: str, names: Sequence[str]) -> str | None:
    """The array called one of `names`, or with a `part` such as x_train or train_images."""
    members = {name.lower(): name for name in _members(path)}
    wanted = (form for name in names for form in (f"{name}_{part}", f"{part}_{name}"))
    return next(filter(None, (members.get(form.strip("_").lower()) for form in wanted)), None)


def _idx_labels(path: Path) -> list[Path]:
    """The label files that MNIST's naming puts beside a file of images."""
    stem, found = re.subn(r"images(.)idx3", r"labels\1idx1", path.name.removesuffix(".gz"))
    return [*filter(Path.is_file, map(path.with_name, [stem, f"{stem}.gz"] if found else []))]


def _fetch(name: str, part: str) -> Dataset:
    from sklearn.datasets import fetch_openml

    if part not in _PARTS:
        raise ValueError(f"{name} has the parts train and test, not {part!r}")
    try:
        pixels, labels = fetch_openml(_OPENML[name], version=1, as_frame=False, return_X_y=True)
    except OSError as error:
        raise ValueError(f"could not download {name} ({error}); give its IDX file") from error
    images = pixels[_PARTS[part]].astype(np.uint8).reshape(-1, 1, 28, 28)
    return Dataset(f"{name}:{part}", images, labels[_PARTS[part]].astype(np.int64))
