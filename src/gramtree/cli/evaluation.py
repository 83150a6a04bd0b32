"""Predictions as columns of a table, and how well they match known labels."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from sklearn.base import is_classifier

from gramtree.cli.output import warn
from gramtree.cli.pictures import check_picture, draw_confusion
from gramtree.cli.reading import Reading, has_target, incomplete_rows
from gramtree.data.sources import Dataset
from gramtree.runtime.checks import Array


def check_plot(plot: Path | None, model: Any) -> None:
    """Refuse, before the work, a plot that could not be drawn after it."""
    if plot is not None and not is_classifier(model):
        raise ValueError("--plot draws a confusion matrix, so it is for classification")
    check_picture(plot)


def labelled_rows(data: Dataset) -> Dataset:
    """The rows that have a label or all their targets, of which there must be some."""
    if not (known := has_target(data)).any():
        raise ValueError(f"no row of {data.name} has a label or target")
    return data if known.all() else data[known]


def gaps(given: Dataset, used: Dataset, missing: str | None) -> dict[str, Any]:
    """How many of the rows `given` lack a target, and how many of those `used` an input."""
    lacking = 0 if given.labels is None else int(np.sum(~has_target(given)))
    treated = "rows_filled" if missing == "fill" else "rows_dropped_for_empty_cells"
    return {
        "rows_without_target": lacking or None,
        treated: int(incomplete_rows(used).sum()) or None,
    }


def class_labels(data: Dataset) -> Array:
    """The labels, with one-hot rows turned into the number of their column."""
    labels = np.asarray(data.labels)
    one_hot = labels.ndim == 2 and labels.dtype.kind != "U" and np.isin(labels, (0, 1)).all()
    return labels.argmax(axis=1) if one_hot and (labels.sum(axis=1) == 1).all() else labels


def evaluate(
    model: Any,
    reading: Reading,
    data: Dataset,
    X: Array,
    plot: Path | None,
    detailed: bool,
    std: dict[str, bool] | None = None,
) -> tuple[dict[str, Array], dict[str, Any]]:
    """The predictions by column, and figures about them.

    `detailed` adds the confusion matrix, and `std` holds the regressor's arguments for deviations.
    """
    start = time.perf_counter()
    with warnings.catch_warnings():  # the columns were matched by name when they were read
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        targets = reading.columns.targets
        columns = _classify(model, X) if is_classifier(model) else _regress(model, targets, X, std)
    results: dict[str, Any] = {"inputs": len(X), "seconds": time.perf_counter() - start}
    if not (known := has_target(data)).any():
        return columns, results
    data = replace(data, inputs=np.empty((len(X), 0)))[known]
    if not is_classifier(model):
        means = [values for name, values in columns.items() if name.startswith("prediction")]
        return columns, results | _regression_errors(data, np.column_stack(means)[known])
    names, confusion = _confusion(model.classes_, data, columns["prediction"][known])
    accuracy = float(confusion.trace() / known.sum())
    results |= {"accuracy": accuracy, "errors": int(known.sum() - confusion.trace())}
    results["error_rate"] = results["errors"] / int(known.sum())
    if detailed:
        results["confusion"] = {"classes": names, "counts": confusion}
    if plot is not None:
        draw_confusion(plot, names, confusion, accuracy)
    return columns, results


def _classify(model: Any, X: Array) -> dict[str, Array]:
    probabilities = model.predict_proba(X)
    classes = model.classes_.astype(str) if model.classes_.dtype == object else model.classes_
    by_class = {f"p({name})": p for name, p in zip(classes, probabilities.T, strict=True)}
    return {"prediction": classes[probabilities.argmax(axis=1)], **by_class}


def _regress(
    model: Any, named: Sequence[str], X: Array, std: dict[str, bool] | None
) -> dict[str, Array]:
    predicted = model.predict(X, **std) if std else [model.predict(X)]
    columns = {}
    for kind, values in zip(("prediction", "std"), predicted, strict=False):
        if values.ndim == 1:
            columns[kind] = values
            continue
        names = named or range(1, values.shape[1] + 1)
        columns |= {f"{kind}({name})": each for name, each in zip(names, values.T, strict=True)}
    return columns


def _regression_errors(data: Dataset, means: Array) -> dict[str, Any]:
    truth = np.reshape(data.labels, (len(means), -1))  # type: ignore[arg-type]
    if truth.dtype.kind == "U" or truth.shape != means.shape:
        raise ValueError(
            f"the targets of {data.name} are not {means.shape[1]} number(s) for each input"
        )
    errors, variances = np.mean((truth - means) ** 2, axis=0), truth.var(axis=0)
    r2 = float(np.mean(1 - errors / variances)) if np.ptp(1.0 * truth, axis=0).all() else None
    return {"rmse": float(np.sqrt(errors.mean())), "r2": r2}


def _confusion(classes: Array, data: Dataset, predicted: Array) -> tuple[list[str], Array]:
    """Labels are compared as text, as one file may hold the number 7 and another the name "7"."""
    if (labels := class_labels(data)).ndim != 1:
        raise ValueError(f"{data.name} has several labels for each input")
    names, truth = _as_text(classes), _as_text(labels)
    if unknown := sorted(set(truth) - set(names)):
        warn(
            f"{data.name} has {len(unknown)} label(s) that the model has not seen, such as "
            f"{unknown[0]!r}; they count as errors"
        )
        names, truth = (
            [*names, "(other)"],
            np.where(np.isin(truth, names), truth, "(other)").tolist(),
        )
    codes = {name: code for code, name in enumerate(names)}
    confusion = np.zeros((len(names), len(names)), int)
    np.add.at(
        confusion, tuple([codes[n] for n in each] for each in (truth, _as_text(predicted))), 1
    )
    return names, confusion


def _as_text(labels: Any) -> list[str]:
    return [
        normalize(
            "NFC", str(int(label) if isinstance(label, float | bool) and label % 1 == 0 else label)
        )
        for label in labels.tolist()
    ]
