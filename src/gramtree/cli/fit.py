"""`gramtree fit`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

import gramtree as gt
from gramtree.cli import options
from gramtree.cli.output import report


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
    noise: Annotated[float | None, Option(help="The noise variance.  [default: learned]")] = None,
    ridge: Annotated[
        float | None, Option(help="The noise as a share of the kernel's mean diagonal.")
    ] = None,
    amplitude: Annotated[
        float | None, Option(help="A regression's factor on the kernel.  [default: learned]")
    ] = None,
    mean: Annotated[
        float | None, Option(help="A regression's prior mean.  [default: the targets' average]")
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
    float32: Annotated[
        bool | None,
        Option(
            "--float32/--float64",
            help="The precision of a network's kernel.  [default: float32 to classify]",
        ),
    ] = None,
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
    from gramtree.cli.learned import summary
    from gramtree.cli.reading import Reading
    from gramtree.cli.sources import (
        guard_files,
        input_shape,
        open_dataset,
        open_kernel,
        require_table,
    )
    from gramtree.cli.tasks import as_evaluated, estimator_for, precision_for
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
    sides = input_shape(shape, prior, given)
    dtype = precision_for(float32, prior, sides or given.inputs.shape[1:])
    reading, data, X = Reading.learn(labelled, style.missing, sides, scale, dtype == "float32")

    settings = options.given(noise=noise, ridge=ridge, dtype=dtype, zca=zca)
    settings |= options.given(tol=tol, method=method, seed=seed)
    settings |= {"optimize": optimize, "flip": flip, "memory": memory, "store": store}
    settings |= {"device": device, "client": scheduler}
    task = options.choice("--task", task, "classify", "regress")
    model, y = estimator_for(data, task, X.ndim > 2, approximate, amplitude, mean)
    model.set_params(kernel=prior, **settings)
    evaluation.check_plot(plot, model)
    if test is not None:  # now, so that a mistake in it does not cost the fit
        test_given = open_dataset(test, None, test_labels, reading.columns, True, style)
        test_data = evaluation.labelled_rows(test_given)
        test_rows, test_inputs = reading.inputs(test_data)
    sizes = len(X) * (1 + flip), len(test_inputs) if test else 0
    cost = estimate_cost(
        prior, as_evaluated(model, X), *sizes, backend_for(device, scheduler), memory
    )
    if estimate:
        return report(asdict(cost), json)
    announce(cost, approximate)

    start = time.perf_counter()
    model.fit(X, y)
    results = {"inputs": len(X)} | evaluation.gaps(given, labelled, style.missing)
    results |= summary(model, reading, json) | {"fit_seconds": time.perf_counter() - start}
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
