"""`gramtree predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import gramtree as gt
from gramtree.cli import options
from gramtree.cli.output import csv_text, note, report, write
from gramtree.data.writing import atomic


def predict(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A file written by fit.")],
    inputs: options.Inputs,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the predictions to this CSV file.  [default: print them if the inputs "
            "have no labels]",
        ),
    ] = None,
    labels: options.Labels = None,
    plot: options.Plot = None,
    std: Annotated[
        bool, Option("--std", help="Add a regression's standard deviations, without the noise.")
    ] = False,
    with_noise: Annotated[
        bool, Option("--with-noise", help="As --std, but of a new measurement: with the noise.")
    ] = False,
    rows: options.Rows = None,
    missing: options.Missing = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    json: options.Json = False,
) -> None:
    """Predict with a model, and measure it if the labels are known."""
    from gramtree.cli import evaluation
    from gramtree.cli.reading import Reading, has_target
    from gramtree.cli.sources import guard_files, open_dataset

    guard_files([output, plot], str(model_file), inputs, labels)
    if output is not None and output.suffix.lower() in (".npy", ".npz", ".xlsx", ".json"):
        raise ValueError(f"predictions are written as CSV, so --output cannot be {output}")
    model = gt.load(model_file)
    if not hasattr(model, "predict"):
        raise ValueError(f"{model_file} holds a {type(model).__name__}, not a model")
    model.set_params(device=device, client=scheduler)
    if (std := std or with_noise) and hasattr(model, "classes_"):
        raise ValueError("--std is for regression; a classifier gives probabilities")
    evaluation.check_plot(plot, model)
    reading = Reading.of(model, model_file)
    style = options.parse_style(header, decimal, dates, missing or reading.missing)
    data = open_dataset(inputs, rows, labels, reading.columns, None, style)
    if plot is not None:
        evaluation.labelled_rows(data)
    if not (measurable := has_target(data).any()):
        data = replace(data, labels=None)
    usable, X = replace(reading, missing=style.missing).inputs(data)
    kept = data if usable.all() else data[usable]
    asked = {"return_std": True, "with_noise": with_noise} if std else {}
    columns, results = evaluation.evaluate(model, reading, kept, X, plot, json, asked)
    gaps = evaluation.gaps(data, data, style.missing)
    table = {} if data.files is None else {"file": data.files.tolist()}
    table |= {name: _spread(values.tolist(), usable) for name, values in columns.items()}
    if output is not None:
        with atomic(output) as file:
            file.write(csv_text(table).encode(errors="backslashreplace"))
        report(results | gaps | {"output": str(output)}, json)
    elif json:
        report(results | gaps | {"predictions": table}, json)
    elif std or not measurable:
        write(csv_text(table))
        for name in filter(gaps.get, gaps):
            note(f"{name.replace('_', ' ').capitalize()}: {gaps[name]:,}")
    else:
        report(results | gaps, json)


def _spread(values: list[Any], usable: Any) -> list[Any]:
    """One value for each row of the file, so None for a row that was left out."""
    remaining = iter(values)
    return [next(remaining) if kept else None for kept in usable]
