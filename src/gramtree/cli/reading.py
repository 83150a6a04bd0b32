"""How `fit` turned its file into inputs. The model's file keeps this, and `predict` repeats it."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gramtree.cli.output import warn
from gramtree.data.columns import Columns
from gramtree.data.encoding import Encoding
from gramtree.data.sources import Dataset
from gramtree.runtime.checks import Array, real_number

_ROUNDING = 1e-3  # of pixels that were whitened in float32, and restored
_OTHER_SCALE = 40  # a ratio of brightness that no lighting explains


@dataclass(frozen=True)
class Reading:
    """The columns and their encoding, and what happens to an empty cell.

    Attributes:
        span: the least and the largest value in the training inputs.
        missing: what --missing said.
        means: of each feature of a table, over the training rows; they fill empty cells.
    """

    encoding: Encoding
    columns: Columns
    span: tuple[float, float]
    missing: str | None = None
    means: Array | None = None

    def __post_init__(self) -> None:
        """A model's file may be wrong here, and should not fail later under another name."""
        real_number("scale", self.encoding.scale, positive=True)
        if not all(isinstance(name, str) for name in [*self.columns.inputs, *self.columns.targets]):
            raise TypeError("the names of columns must be text")
        if self.encoding.dtype not in ("float32", "float64"):
            raise TypeError(f"inputs cannot be {self.encoding.dtype!r}")

    @classmethod
    def learn(
        cls, data: Dataset, missing: str | None, *encoding: Any
    ) -> tuple[Self, Dataset, Array]:
        """The reading of training data, with the rows that it keeps and their inputs."""
        data = data[_usable_rows(data, missing)] if _empty_cells(data).any() else data
        means = None
        if data.inputs.ndim <= 2:
            present = ~_empty_cells(data)
            if not (used := present.any(axis=0)).all():
                where = first_empty_cell(replace(data, inputs=np.where(used, 0, data.inputs)))
                raise ValueError(f"{where}, like all of its column; see --ignore")
            means = data.inputs.mean(axis=0, dtype=np.float64, where=present)
        filled = _filled(data, means)
        found = Encoding.infer(filled, *encoding)
        X = found.apply(filled)
        return cls(found, data.columns, (float(X.min()), float(X.max())), missing, means), data, X

    @classmethod
    def of(cls, model: Any, file: Path) -> Self:
        """What `fit` kept with a model; for one fitted in Python, what its inputs show."""
        try:
            return cls._shown(model) if model.reading_ is None else cls._kept(model.reading_)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"{file} is damaged ({error!r})") from error

    @classmethod
    def _kept(cls, kept: dict[str, Any]) -> Self:
        encoding = Encoding(**kept["encoding"] | {"shape": tuple(kept["encoding"]["shape"])})
        columns = Columns(**kept["columns"] | {"kinds": kept["columns"].get("kinds") or {}})
        low, high = map(float, kept["span"])
        return cls(encoding, columns, (low, high), kept.get("missing"), kept.get("means"))

    @classmethod
    def _shown(cls, model: Any) -> Self:
        X = model._original_inputs()
        low, high = float(X.min()), float(X.max())
        unit = low >= -_ROUNDING and high <= 1 + _ROUNDING
        source = "float64" if ((X > _ROUNDING) & (X < 1 - _ROUNDING)).any() else "bool"
        encoding = Encoding(model.input_shape_, 1.0, unit, "float64", source)
        names = list(getattr(model, "feature_names_in_", ()))
        return cls(encoding, Columns(names, kinds={}), (low, high))

    def plain(self) -> dict[str, Any]:
        """As data that a model's file can hold."""
        return asdict(self)

    def inputs(self, data: Dataset) -> tuple[Array, Array]:
        """Which rows of new data can be predicted, and their inputs."""
        rows = _usable_rows(data, self.missing)
        if self.means is None and self.missing == "fill" and _empty_cells(data).any():
            raise ValueError("this model keeps no means to fill cells with; give --missing drop")
        X = self.encoding.apply(_filled(data if rows.all() else data[rows], self.means))
        self._check_brightness(data.name, X)
        return rows, X

    def _check_brightness(self, name: str, X: Array) -> None:
        """Refuse images on another scale than the training images, such as 0–255 against ±3."""
        low, high = self.span
        seen, now = max(-low, high), max(-X.min(), X.max())
        if X.ndim > 2 and now and not seen / _OTHER_SCALE < now < seen * _OTHER_SCALE:
            problem = (
                f"the values of {name} span {X.min():.3g} to {X.max():.3g} as the model reads "
                f"them, but it was fitted on {low:.3g} to {high:.3g}"
            )
            if now > seen:
                raise ValueError(f"{problem}; scale them as for training")
            warn(f"{problem}; unless they are that dark, scale them as for training")


def incomplete_rows(data: Dataset) -> Any:
    """Which rows have an empty input cell."""
    return _empty_cells(data).reshape(len(data.inputs), -1).any(axis=1)


def has_target(data: Dataset) -> Any:
    """Which rows have their label, or all their targets."""
    labels = np.full(len(data.inputs), "") if data.labels is None else data.labels
    lacking = labels == "" if labels.dtype.kind == "U" else np.isnan(labels)
    return ~lacking.reshape(len(labels), -1).any(axis=1)


def _empty_cells(data: Dataset) -> Array:
    """Where vectors hold NaN. In images NaN is an error."""
    return np.isnan(data.inputs) if data.inputs.ndim <= 2 else np.zeros(len(data.inputs), bool)


def _usable_rows(data: Dataset, missing: str | None) -> Array:
    incomplete = incomplete_rows(data)
    if missing is None and incomplete.any():
        raise ValueError(
            f"{first_empty_cell(data)}, as in {incomplete.sum():,} row(s) in all; "
            "give --missing drop to leave them out, or --missing fill to use the column's mean"
        )
    if missing == "drop" and incomplete.all():
        raise ValueError(f"{first_empty_cell(data)}, and no row is complete; see --ignore")
    return ~incomplete if missing == "drop" else np.ones(len(incomplete), bool)


def first_empty_cell(data: Dataset) -> str:
    """The start of a message about it."""
    place = np.argwhere(_empty_cells(data))[0].tolist()
    if data.lines is None:
        return f"{data.name} holds NaN at {place}"
    column = _features(data.columns)[place[1]][0]
    return f"{data.name}, line {data.lines[place[0]]}, column {column!r}: the cell is empty"


def _filled(data: Dataset, means: Array | None) -> Dataset:
    if means is None or not (empty := _empty_cells(data)).any():
        return data
    return replace(data, inputs=np.where(empty, means, data.inputs))


def _features(columns: Columns) -> list[tuple[str, str]]:
    """The column behind each feature, and its category if it stands for one."""
    groups = {name: kind for name, kind in (columns.kinds or {}).items() if isinstance(kind, list)}
    return [(name, category) for name in columns.inputs for category in groups.get(name, [""])]


def feature_names(columns: Columns) -> list[str]:
    """Such as "year" or "island=Biscoe"."""
    return [f"{name}={category}" if category else name for name, category in _features(columns)]


def described(columns: Columns) -> list[str]:
    """The input columns, each with how it is read unless that is as numbers."""
    kinds = columns.kinds or {}
    notes = {
        name: f" ({len(kind)} categories)" if isinstance(kind, list) else " (days since 1970)"
        for name, kind in kinds.items()
    }
    return [name + notes.get(name, "") for name in columns.inputs]
