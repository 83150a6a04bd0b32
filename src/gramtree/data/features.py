"""A table's columns as arrays: numbers, days for dates, and one feature for each category."""

import re
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gramtree.data import cells
from gramtree.data.columns import TARGET_NAMES, Columns, Kind, folded, key
from gramtree.data.tables import Table
from gramtree.runtime.checks import Array

MOST_CATEGORIES = 200
_FEW = 20  # different values, that need not repeat to be categories or classes


def choose_columns(table: Table, asked: Columns, labelled: bool | None) -> Columns:
    """The inputs and targets, as `table` spells them. `labelled` is as in `read_dataset`."""
    targets = asked.targets or usual_target(table, asked, y_is_input=labelled is False)
    if labelled and not targets:
        raise ValueError(
            f"cannot tell which column of {table.path} to predict; call it 'label', or fit with "
            f"--target NAME: {table.listing()}"
        )
    if not labelled and not all(key(name) in table.keys for name in targets):
        targets = ()
    outputs = [table.names[table.column(name)] for name in targets]
    unused = {*map(table.column, [*targets, *asked.ignored])}
    inputs = [name for name in asked.inputs or named(table) if table.column(name) not in unused]
    stated = {*map(table.column, asked.categories)}
    found = ((name, _kind(table, name, table.column(name) in stated)) for name in inputs)
    kinds = {name: kind for name, kind in found if kind} if asked.kinds is None else asked.kinds
    return Columns(inputs, outputs, kinds=kinds)


def named(table: Table) -> list[str]:
    """The columns that have a name. One without numbers the rows, or is empty."""
    for column, name in enumerate(table.names):
        if not name and table.frame[column].count() and table.frame[column].dtype.kind != "i":
            warnings.warn(f"left out column {column + 1} of {table.path}: no name", stacklevel=1)
    return list(filter(None, table.names))


def usual_target(table: Table, asked: Columns, y_is_input: bool) -> list[str]:
    """The column with a name that targets usually have. A "y" in the middle is a coordinate."""
    free = [*filter(None, table.keys)]
    names = TARGET_NAMES[: -1 if y_is_input or "y" in free[1:-1] else None]
    taken = {*map(key, [*asked.inputs, *asked.ignored])}
    return [name for name in names if name in free and name not in taken][:1]


def features(table: Table, names: Sequence[str], kinds: dict[str, Kind] | None = None) -> Array:
    """The values in these columns, with NaN for an empty cell."""
    if not names:
        raise ValueError(f"{table.path} has no columns left to read; {table.listing()}")
    return np.vstack([_values(table, name, (kinds or {}).get(name)).T for name in names]).T


def labels(table: Table, names: Sequence[str]) -> Array:
    """Numbers, or text if these are names or codes such as 007; NaN or "" for an empty cell."""
    texts = _each(table, names[0], str, "") if len(names) == 1 else np.array([])
    different = {*texts} - {""}
    measured = len(different) > _FEW or any(map(re.compile(r"\W*\d+[.,]\d").match, different))
    numeric = measured and _mostly(cells.NUMBER_LIKE.fullmatch, different - {"-"})
    numeric = numeric or all(map(cells.NUMBER.fullmatch, different))
    if not numeric or any(map(re.compile(r"0\d+|\d{16,}").fullmatch, different)):
        return texts.astype(str)
    numbers = features(table, names)
    whole = (numbers % 1 == 0).all() and np.abs(numbers).max() < 2**53
    return numbers.astype(np.int64) if whole else numbers


def _mostly(match: Callable[[str], Any], *groups: Collection[str]) -> bool:
    return any(2 * sum(map(bool, map(match, texts))) > len(texts) for texts in groups)


def _kind(table: Table, name: str, categorical: bool) -> Kind | None:
    """Dates or numbers if most of a column's cells look so, and otherwise categories."""
    column = table.frame[table.column(name)].dropna()
    if column.dtype.kind in "iuf" and not column.min() > 1e7:  # as a date such as 19580329 is
        return None
    texts = [*filter(None, _each(table, name, str, ""))]
    different = sorted({folded(text): text for text in reversed(texts)}.values())
    if not categorical and _mostly(cells.DATE.fullmatch, different):
        return _date_order(table, name, "date")
    plain = all(text.lower() in cells.WORDS for text in different)
    if not categorical and (plain or _mostly(cells.NUMBER_LIKE.fullmatch, texts, different)):
        return None
    if len(different) > min(MOST_CATEGORIES, max(len(texts) // 2, _FEW)):
        raise ValueError(
            f"{table.path}, column {name!r}: {len(different):,} different texts are too many for "
            "categories; leave the column out with --ignore"
        )
    return different


def _date_order(table: Table, name: str, known: str) -> str:
    shown = filter(None, _each(table, name, cells.date_order, None))
    return table.style.dates or (known if known != "date" else next(shown, "date"))


def _values(table: Table, name: str, kind: Kind | None) -> Array:
    column = table.frame[table.column(name)]
    if isinstance(kind, list):
        codes = {folded(category): code for code, category in enumerate(kind)}

        def code(text: str) -> float:
            if folded(text) not in codes and table.style.missing is None:
                raise ValueError("is a category that the model has not seen; see --missing")
            return codes.get(folded(text), np.nan)

        found = _each(table, name, code)[:, None]
        return np.where(np.isnan(found), np.nan, found == np.arange(len(kind)))
    if kind is not None:
        return _each(table, name, partial(cells.days, order=_date_order(table, name, kind)))
    with suppress(ValueError):  # plain numbers need no look at each cell
        plain = column.dtype.kind in "iuf" or table.decimal == "."
        if plain and not np.isinf(numbers := column.to_numpy(float, na_value=np.nan)).any():
            return numbers
    stated = table.style.decimal is not None
    return _each(table, name, partial(cells.number, decimal=table.decimal, stated=stated))


def _each(table: Table, name: str, convert: Callable[[str], Any], empty: Any = np.nan) -> Array:
    """`convert` of the text in each cell, which so has the same value in any company."""
    codes, different = pd.factorize(table.frame[table.column(name)])
    values = []
    for code, cell in enumerate(different.tolist()):
        text = cell if isinstance(cell, str) else f"{cell:.17g}"
        try:
            values.append(empty if text.lower() in cells.MISSING else convert(text))
        except ValueError as error:
            place = f"line {table.frame.index[codes == code][0]}, column {name!r}"
            raise ValueError(f"{table.path}, {place}: {text[:40]!r} {error}") from None
    return np.array([*values, empty], float if empty is np.nan else object)[codes]
