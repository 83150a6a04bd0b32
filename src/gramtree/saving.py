"""Models, compressed matrices and factors as files: a zip of .npy arrays and one JSON manifest."""

import importlib
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gramtree.data.arrays import Archive, file_kind, open_npz
from gramtree.data.writing import atomic
from gramtree.kernels.base import Kernel
from gramtree.kernels.spec import from_spec, to_spec
from gramtree.runtime.checks import Array

FORMAT = 1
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
    """
    if not _savable(model):
        raise TypeError(f"save takes a {', '.join(_MODULES)}, not a {type(model).__name__}")
    arrays: list[Array] = []
    manifest = {"format": FORMAT, "content": _encode(model, arrays)}
    with atomic(path) as file, zipfile.ZipFile(file, "w") as members:
        members.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest))
        for number, array in enumerate(arrays):
            with members.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """What `save` wrote. No code in the file is run, and damage is an error."""
    path = Path(path)
    if file_kind(path) != "npz":
        raise ValueError(f"{path} was not written by gramtree's save or fit")
    with open_npz(path) as archive:
        try:
            return _revive(_manifest(archive)["content"], archive)
        except (LookupError, TypeError, AttributeError, RecursionError, json.JSONDecodeError) as e:
            raise ValueError(f"{path} is damaged ({type(e).__name__}: {e})") from e


def _savable(value: Any) -> bool:
    return _MODULES.get(type(value).__name__) == type(value).__module__


def _manifest(archive: Archive) -> dict[str, Any]:
    if _MANIFEST not in archive.members.namelist():
        raise ValueError(f"{archive.path} was not written by gramtree's save or fit")
    if archive.members.getinfo(_MANIFEST).file_size > MAX_MANIFEST:
        raise ValueError(f"{archive.path} is damaged: its manifest is over {MAX_MANIFEST:,} bytes")
    manifest = json.loads(archive.members.read(_MANIFEST))
    if manifest["format"] > FORMAT:
        raise ValueError(
            f"{archive.path} has format {manifest['format']}, and this gramtree reads up to "
            f"{FORMAT}; upgrade it"
        )
    return manifest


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


def _revive(value: dict[str, Any], archive: Archive) -> Any:
    kind = getattr(importlib.import_module(_MODULES[value["class"]]), value["class"])
    return kind.from_state(_decode(value["state"], archive))


def _decode(value: Any, archive: Archive) -> Any:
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
    return archive.array(str(value["array"]))
