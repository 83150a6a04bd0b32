"""`gramtree fit`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import gramtree as gt
from gramtree.cli import options
from gramtree.cli.output import report, warn

if TYPE_CHECKING:
    from gramtree.cli.reading import Reading
    from gramtree.data.sources import Dataset

_FEW_CLASSES = 20  # more whole numbers than this may as well be counts or prices


def fit(
    inputs: options.Inputs,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the model here.")
    ] = None,
    kernel: options.KernelName = None,
    labels: options.Labels = None,
    test: Annotated[
        str | None, Option(metavar="INPUTS", help="Then measure the model on this labelled data.")
    ] = None,
    test_labels: Annotated[str | None, Option(metavar="FILE", help="Labels for --test.")] = None,
    plot: options.Plot = None,
    target: Annotated[
        str | None, Option(metavar="NAME,…", help="The column(s) of a table to predict.")
    ] = None,
    columns: Annotated[
        str | None, Option(metavar="NAME,…", help="The input columns.  [default: all others]")
    ] = None,
    ignore: options.Ignore = None,
    categories: Annotated[
        str | None, Option(metavar="NAME,…", help="Columns of categories that look like numbers.")
    ] = None,
    missing: options.Missing = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    task: Annotated[
        str | None, Option(help="classify or regress.  [default: as the labels suggest]")
    ] = None,
    rows: options.Rows = None,
    shape: options.Shape = None,
    scale: options.Scale = None,
    noise: Annotated[
        float | None, Option(help="The noise variance.  [default: learned; tiny to classify]")
    ] = None,
    approximate: Annotated[
        bool, Option("--approximate", help="Classify from the hard inputs only: far less work.")
    ] = False,
    optimize: Annotated[
        bool, Option("--optimize", help="Learn the kernel's parameters too.")
    ] = False,
    zca: Annotated[
        float | None, Option(metavar="EPS", help="Whiten with this regularisation, such as 0.1.")
    ] = None,
    flip: Annotated[bool, Option("--flip", help="Also train on mirrored images.")] = False,
    float32: options.Float32 = False,
    tol: options.Tolerance = None,
    method: options.Method = None,
    memory: options.Memory = None,
    store: options.Store = None,
    seed: options.Seed = None,
    estimate: Annotated[
        bool, Option("--estimate", help="Only estimate the time and memory.")
    ] = False,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    json: options.Json = False,
) -> None:
    """Fit a Gaussian process to labelled data.

    Without --kernel, vectors get a learned Matérn kernel, and images a convolutional network.
    """
    from gramtree.backends.choice import backend_for
    from gramtree.cli import evaluation
    from gramtree.cli.cost import announce, estimate_cost
    from gramtree.cli.reading import Reading
    from gramtree.cli.sources import (
        guard_files,
        input_shape,
        open_dataset,
        open_kernel,
        require_table,
    )
    from gramtree.data.columns import Columns

    if output is None and test is None and not estimate:
        raise ValueError("give --output to keep the model, --test to measure it, or both")
    if test is None and (plot or test_labels):
        raise ValueError("--plot and --test-labels need --test")
    if target and labels:
        raise ValueError("--target and --labels both say what to predict; give one, and --ignore")
    guard_files([output, store, plot], inputs, labels, test, test_labels, kernel=kernel)
    style = options.parse_style(header, decimal, dates, missing)
    chosen = Columns(*map(options.parse_names, (columns, target, ignore, categories)))  # type: ignore[arg-type]
    given = open_dataset(inputs, rows, labels, chosen, True, style)
    require_table(given, columns=columns, target=target, ignore=ignore, categories=categories)
    labelled = evaluation.labelled_rows(given)
    prior = open_kernel(kernel) if kernel else None
    encoding = input_shape(shape, prior, given), scale, float32
    reading, data, X = Reading.learn(labelled, style.missing, *encoding)

    settings = options.given(noise=noise, zca=zca, tol=tol, method=method, seed=seed)
    settings |= {"optimize": optimize, "flip": flip, "memory": memory, "store": store}
    settings |= {"device": device, "client": scheduler}
    model, y = _estimator(
        data, options.choice("--task", task, "classify", "regress"), X.ndim == 4, approximate
    )
    model.set_params(kernel=prior, **settings)
    evaluation.check_plot(plot, model)
    if test is not None:  # now, so that a mistake in it does not cost the fit
        test_given = open_dataset(test, None, test_labels, reading.columns, True, style)
        test_data = evaluation.labelled_rows(test_given)
        test_rows, test_inputs = reading.inputs(test_data)
    sizes = len(X) * (1 + flip), len(test_inputs) if test else 0
    cost = estimate_cost(model.kernel, X, *sizes, backend_for(device, scheduler), memory)
    if estimate:
        return report(asdict(cost), json)
    announce(cost, approximate)

    start = time.perf_counter()
    model.fit(X, y)
    results = {"inputs": len(X)} | evaluation.gaps(given, labelled, style.missing)
    results |= _summary(model, reading) | {"fit_seconds": time.perf_counter() - start}
    model.reading_ = reading.plain()
    if output is not None:
        gt.save(model, output)
        results["model"] = str(output)
    if test is not None:
        measured = evaluation.evaluate(
            model, reading, test_data[test_rows], test_inputs, plot, json
        )[1]
        measured |= evaluation.gaps(test_given, test_data, style.missing)
        results |= {f"test_{name}": value for name, value in measured.items()}
    return report(results, json)


def _estimator(
    data: "Dataset", task: str | None, images: bool, approximate: bool
) -> tuple[Any, Any]:
    """The estimator that the task or else the labels call for, and the labels as it takes them."""
    import numpy as np

    from gramtree.cli.evaluation import class_labels
    from gramtree.data.columns import folded

    y: Any = data.labels if task == "regress" else class_labels(data)
    text = y.dtype.kind == "U"
    classes = y.ndim == 1 and (text or bool(np.all((y == np.round(1.0 * y)) & (abs(y) < 2.0**53))))
    if task is None and classes and not (images or approximate):
        distinct, repeating = len(np.unique(y)), len(y) // 2
        if distinct > (
            max(_FEW_CLASSES, repeating) if text else min(_FEW_CLASSES, max(repeating, 2))
        ):
            kind = f"texts, such as {str(y[0])!r}" if text else "whole numbers"
            raise ValueError(
                f"the labels of {data.name} are {distinct:,} different {kind}; "
                f"say --task classify{'' if text else ' or --task regress'}"
            )
    if task == "regress" or (task is None and not classes):
        if approximate:
            raise ValueError("--approximate is for classification, and this is a regression")
        if text:
            raise ValueError(f"the labels of {data.name} are text, such as {str(y.flat[0])!r}")
        return gt.GPRegressor(), y
    if not classes:
        raise ValueError(f"to classify, {data.name} needs one text or whole number for each input")
    if text and len(set(y)) > len({folded(label) for label in set(y)}):
        warn(
            "some labels differ only in letter case, spaces or a period; they are separate classes"
        )
    return gt.GPClassifier(approximate=approximate), y if text else y.astype(np.int64)


def _summary(model: Any, reading: "Reading") -> dict[str, Any]:
    from gramtree.cli.reading import described

    classes, support = getattr(model, "classes_", None), getattr(model, "support_", None)
    return {
        "shape": "×".join(map(str, reading.encoding.shape)),
        "divided_by": reading.encoding.scale if reading.encoding.scale != 1 else None,
        "columns": described(reading.columns) or None,
        "target": reading.columns.targets or None,
        "task": "regress" if classes is None else "classify",
        "classes": classes,
        "inputs_kept": None if support is None else len(support),
        "noise": model.noise_,
        "amplitude": model.amplitude_ if classes is None else None,
        "method": model.method_,
        "iterations": model.iterations_,
        "residual": model.residual_,
        "entries": model.entries_,
    }
