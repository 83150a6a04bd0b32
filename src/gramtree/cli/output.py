"""What the commands print: results on standard output, progress and notes on standard error."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from gramtree.runtime import progress

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def report(results: dict[str, Any], as_json: bool) -> None:
    """Print results as one JSON object or as aligned lines, leaving out those that are None.

    In the lines, keys that end in "seconds" or "bytes" get units, and those that end in
    "accuracy", "error_rate" or "share" become percentages.
    """
    results = {key: value for key, value in results.items() if value is not None}
    if as_json:
        write(json.dumps(results, default=lambda value: value.tolist()) + "\n")
        return
    lines = dict(_line(key, value) for key, value in results.items())
    width = max(map(len, lines))
    write("".join(f"{name:{width}}  {text}\n" for name, text in lines.items()))


def write(text: str) -> None:
    """Print results now, so that a full disk behind standard output is an error with a name."""
    try:
        print(text, end="", flush=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, "standard output") from error


def _line(key: str, value: Any) -> tuple[str, str]:
    from gramtree.runtime.memory import format_bytes

    name = key.replace("_", " ")
    if key.endswith("seconds"):
        return name.replace("seconds", "time"), progress.format_seconds(value)
    if key.endswith("bytes"):
        return name.replace("bytes", "size"), format_bytes(value)
    if key.endswith(("accuracy", "error_rate", "share")):
        return name, f"{value:.2%}"
    return name, _text(value)


def _text(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value[:16])) + (", …" if len(value) > 16 else "")
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return str(value) if str(value).isprintable() else repr(value)


def note(text: str) -> None:
    """Tell the user something that is not a result."""
    print(text, file=sys.stderr)


def warn(text: str) -> None:
    """Tell the user about something that may be a mistake."""
    note(f"Warning: {text}")


def progress_bars() -> AbstractContextManager[None]:
    """Show the tasks begun inside this block as bars, if standard error is a terminal."""
    return progress.shown_by(_bar if sys.stderr.isatty() else None)


@contextmanager
def _bar(description: str, total: float | None) -> Iterator[progress.Advance]:
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TimeElapsedColumn(),
        rich.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with rich.Progress(*columns, console=console, transient=True, refresh_per_second=4) as bars:
        task = bars.add_task(description, total=total)
        yield lambda amount: bars.advance(task, amount)


def csv_text(columns: dict[str, list[Any]]) -> str:
    """A table as CSV. An apostrophe guards text that a spreadsheet would run as a formula."""
    text = io.StringIO()
    # Quotes keep a label whole in a spreadsheet that splits at semicolons or tabs.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in (columns, *zip(*columns.values(), strict=True))
    )
    return text.getvalue()
