"""Models, compressed matrices and factors as files: a zip of .npy arrays and one JSON manifest."""

import hashlib
import importlib
import json
import os
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gramtree.data.arrays import file_kind, open_zip, read_npy
from gramtree.data.writing import atomic
from gramtree.kernels.base import Kernel
from gramtree.kernels.graph import AxesError
from gramtree.kernels.spec import from_spec, to_spec
from gramtree.runtime.checks import Array

FORMAT = 2
MAX_MANIFEST = 200_000_000  # bytes
_MANIFEST = "gramtree.json"
# The only classes that a file can bring into being. Each has `state` and `from_state`.
_MODULES = {
    "GPRegressor": "gramtree.gp.regressor",
    "GPClassifier": "gramtree.gp.classifier",
    "CompressedMatrix": "gramtree.hierarchy.gofmm.compressed",
    "Factor": "gramtree.hierarchy.gofmm.factor",
}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, a compressed matrix or its factor to one file, without pickle.

    The file appears only when it is complete; until then any earlier one stays.

    Args:
        model: a `GPRegressor`, a `GPClassifier`, or what `compress` or `factorize` returned.
        path: the file to write.

    Raises:
        TypeError: `model` is something else, or has a kernel that is not gramtree's own.
        OSError: the file cannot be written.

    Example:
        >>> gt.save(gt.GPRegressor().fit(X, y), "houses.model")
    """
    if not _savable(model):
        raise TypeError(f"save takes a {', '.join(_MODULES)}, not a {type(model).__name__}")
    arrays: list[Array] = []
    content = _encode(model, arrays)
    if (reading := getattr(model, "reading_", None)) is not None:
        content["reading"] = _encode(reading, arrays)
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        manifest = {"format": FORMAT, "sha256": _digest(content, archive), "content": content}
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest))


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` or `gramtree fit` wrote, in this release or any earlier one.

    No code in the file is run.

    Args:
        path: the file.

    Returns:
        The estimator, compressed matrix or factor.

    Raises:
        ValueError: the file is damaged, was altered, or comes from a later release.

    Example:
        >>> gt.load("houses.model").predict(X)
    """
    path = Path(path)
    foreign = ValueError(f"{path} was not written by gramtree's save or fit")
    if file_kind(path) != "npz":
        raise foreign
    with open_zip(path) as archive:
        if _MANIFEST not in archive.namelist():
            raise foreign
        try:
            manifest = _manifest(archive)
            if manifest["format"] <= FORMAT:
                return _verified(manifest, archive)
        except MemoryError:
            raise
        except Exception as error:  # a wrong manifest can make any constructor fail in any way
            reason = error if isinstance(error, ValueError | EOFError) else repr(error)
            raise ValueError(f"{path} is truncated or damaged ({reason})") from error
    raise ValueError(
        f"{path} has format {manifest['format']}, and this gramtree reads 1 to {FORMAT}; upgrade it"
    )


def _savable(value: Any) -> bool:
    return _MODULES.get(type(value).__name__) == type(value).__module__


def _manifest(archive: zipfile.ZipFile) -> Any:
    if archive.getinfo(_MANIFEST).file_size > MAX_MANIFEST:
        raise ValueError(f"its manifest is over {MAX_MANIFEST:,} bytes")
    return json.loads(archive.read(_MANIFEST))


def _digest(content: Any, archive: zipfile.ZipFile) -> str:
    """What ties a manifest to its arrays. The zip's checksums only guard each member alone."""
    arrays = {each.filename: each.CRC for each in archive.filelist if each.filename != _MANIFEST}
    return hashlib.sha256(json.dumps([content, arrays], sort_keys=True).encode()).hexdigest()


def _verified(manifest: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    content = manifest["content"]
    if manifest["format"] != 1 or "sha256" in manifest:
        if manifest["sha256"] != _digest(content, archive):
            raise ValueError("its manifest does not match its checksum")
        return _revive(content, archive)
    try:
        _try_out(loaded := _revive(content, archive))  # format 1 has no such checksum
    except AxesError:  # its networks took inputs of any shape as having their channels first
        _try_out(loaded := _revive(_channels_first(content), archive))
    return loaded


def _channels_first(value: Any) -> Any:
    """A part of a manifest, with `ChannelsFirst` before each network in it."""
    if isinstance(value, list):
        return list(map(_channels_first, value))
    if not isinstance(value, dict):
        return value
    if "type" in value and value["type"] != "NTK":
        return ["ChannelsFirst", value]
    return {key: _channels_first(item) for key, item in value.items()}


def _try_out(loaded: Any) -> None:
    """Use a model or matrix once, so that parts which do not fit together fail now."""
    if hasattr(loaded, "input_shape_"):
        predict = getattr(loaded, "predict_proba", loaded.predict)
        with warnings.catch_warnings(action="ignore"):  # that the input has no column names
            answer = predict(np.ones((1, *loaded.input_shape_)))
        if answer.size != len(getattr(loaded, "classes_", answer.flat)):
            raise ValueError("its classes and weights differ in number")
    else:
        answer = loaded @ np.ones(loaded.shape[1])
    if not np.isfinite(answer).all():
        raise ValueError("it gives values that are not finite")


def _encode(value: Any, arrays: list[Array]) -> Any:
    """`value` as JSON, in which every object has a key that says what it is."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if _savable(value):
        return {"class": type(value).__name__, "state": _encode(value.state(), arrays)}
    if isinstance(value, Kernel):
        return {"kernel": to_spec(value)}
    if not hasattr(value, "__array__"):
        raise TypeError(f"a {type(value).__name__} cannot be saved; use numbers or text")
    array = np.asarray(value)
    if array.dtype.hasobject:
        return {"objects": _encode(array.tolist(), arrays)}
    arrays.append(array)
    return {"array": len(arrays) - 1}


def _revive(value: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    kind = getattr(importlib.import_module(_MODULES[value["class"]]), value["class"])
    revived = kind.from_state(state := _decode(value["state"], archive))
    if hasattr(revived, "predict"):  # how `gramtree fit` read its file, which only `predict` uses
        revived.reading_ = _decode(value.get("reading"), archive)
        if (fitted := state["fitted"]).get("reading_"):  # where format 1 has it
            revived.reading_ = {"span": fitted["input_range_"]} | fitted["reading_"]
    return revived


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {key: _decode(item, archive) for key, item in value["dict"].items()}
    if "class" in value:
        return _revive(value, archive)
    if "kernel" in value:
        return from_spec(value["kernel"])
    if "objects" in value:
        return np.array(value["objects"], object)
    return read_npy("an array", archive.open(f"{value['array']}.npy"))
