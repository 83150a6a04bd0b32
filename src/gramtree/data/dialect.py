"""How a text table is laid out: its separator, decimal mark, title lines and header."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import chain, dropwhile
from typing import NamedTuple

from gramtree.data.cells import AMBIGUOUS, DATE, MISSING, NUMBER, NUMBER_LIKE, WORDS
from gramtree.data.columns import Style, key

Rows = dict[int, list[str]]  # by the lines above them; the cells up to the last that is filled


class Dialect(NamedTuple):
    """`skip` lines come before the values. `decimal` is None if the cells do not show it."""

    separator: str
    decimal: str | None
    skip: int
    header: list[str] | None
    width: int


def sniff(lines: list[str], style: Style, names: Collection[str]) -> Dialect:
    """The dialect of a table that starts with `lines`, and whose header may hold these `names`."""
    splits = {separator: _rows(lines, separator) for separator in "\t;|, "}
    # Commas also stand inside numbers, and spaces inside text, so they come last.
    ending = "".join(lines).rstrip()[-1:]  # a separator, if the last column is empty
    cutting = [each for each in "\t;|," if _usual_width(splits[each])[0] > 1 or each == ending]
    last = next(reversed(splits[" "].values()), [])
    spaced = any(map(NUMBER.fullmatch, last)) and not DATE.fullmatch(" ".join(last))
    separator = max(cutting or " \t"[not spaced], key=lambda each: _sense(splits[each]))
    rows, width = list(splits[separator].values()), _usual_width(splits[separator])[0]
    top = next((i for i, cells in enumerate(rows) if not _is_title(cells, width)), 0)
    named = bool(rows) and _is_header(rows[top:], style, names)
    # With no header below it, a short line may be a row, or a name above decimal commas.
    doubtful = (separator, width) == (",", 2) or any(map(NUMBER.fullmatch, chain(*rows[:top])))
    if top and doubtful and not named:
        top, named = 0, _is_header(rows, style, names)
    if not (values := rows[top + named :]):
        raise ValueError("holds no rows of values")
    telling = (cell for row in values for cell in row if not AMBIGUOUS.fullmatch(cell))
    marks = {parts["mark"] for parts in map(NUMBER.fullmatch, telling) if parts and parts["mark"]}
    marks = marks or ({".", ","} if separator == ";" else {"."})
    decimal = style.decimal or (marks.pop() if len(marks) == 1 else None)
    skip, header = list(splits[separator])[top + named], rows[top] if named else None
    return Dialect(separator, decimal, skip, header, len(header) if header else width)


def _rows(lines: list[str], separator: str) -> Rows:
    uncommented = list(dropwhile(re.compile(r"# |#?\s*$").match, lines))
    reader = csv.reader(uncommented, delimiter=separator, skipinitialspace=True)
    rows, above = {}, (comments := len(lines) - len(uncommented))
    with suppress(csv.Error):  # a cell of over 128 kB: this is not the separator
        for row in reader:
            if cells := list(dropwhile(lambda cell: not cell, map(str.strip, reversed(row)))):
                rows[above] = cells[::-1]
            above = comments + reader.line_num
    return rows


def _usual_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of cells (the later one in a tie), and how many rows have it."""
    return Counter(map(len, reversed(rows.values()))).most_common(1)[0] if rows else (0, 0)


def _sense(rows: Rows) -> tuple[int, int]:
    """How well a separator cuts: the characters in numbers and dates, then the regular rows."""
    values = [c for c in chain(*rows.values()) if NUMBER.fullmatch(c) or DATE.fullmatch(c)]
    return sum(map(len, values)), _usual_width(rows)[1]


def _is_title(cells: list[str], width: int) -> bool:
    first = next(filter(None, cells))
    return first.startswith("# ") or (len(cells) < width and not _is_value(first))


def _is_header(rows: list[list[str]], style: Style, names: Collection[str]) -> bool:
    """Whether the first row has an expected name, words above values, or pandas' 0, 1, 2, …"""
    first, *below = rows
    # A word among fractions is more often a bad value than a name.
    fractions = any(parts and parts["mark"] for parts in map(NUMBER.fullmatch, first))
    for column, cell in enumerate(first):
        cells = [row[column] for row in below if row[column:]]
        values = [_is_value(each) for each in cells if each.lower() not in MISSING]
        word = cell.lower() not in MISSING and not _is_value(cell) and not fractions
        asked = key(cell) in names and not cell.isdigit()
        if cell not in cells and (asked or (word and 2 * sum(values) > len(values))):
            return True
    counting = [str(column) for column in range(len(first))]
    if style.header is None and first == counting and first[1:] and below and "0" not in names:
        raise ValueError("starts with 0, 1, …, as names or values; give --header or --no-header")
    likely = first in (counting, ["", *counting[:-1]]) and bool(first[1:] and below)
    return likely if style.header is None else style.header


def _is_value(cell: str) -> bool:
    return bool(NUMBER_LIKE.fullmatch(cell) or DATE.fullmatch(cell) or cell.lower() in WORDS)
