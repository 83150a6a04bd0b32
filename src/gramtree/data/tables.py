"""The cells of a CSV file or other delimited text, by column and line."""

import io
import re
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from gramtree.data.arrays import open_bytes
from gramtree.data.columns import TARGET_NAMES, Columns, Style, key
from gramtree.data.dialect import sniff

MAX_LINE = 10_000_000  # characters
_SAMPLE = 100  # lines from which the layout is inferred
_EXACT = {"float_precision": "round_trip"} if pd.__version__.startswith(("2.", "3.0.")) else {}


class Table:
    """A table whose columns are named by its header or, without one, "1", "2", …"""

    def __init__(self, path: Path, style: Style, asked: Columns) -> None:
        self.path, self.style = path, style
        with open_bytes(path) as file, io.TextIOWrapper(file, "utf-8-sig") as text:
            try:
                self._read(text, asked)
            except UnicodeError as error:
                problem = "is neither IDX, .npy, .npz nor UTF-8 text; save a table as 'CSV UTF-8'"
                raise ValueError(f"{path} {problem}") from error
            except ValueError as error:
                raise ValueError(f"{path} {error}") from error

    def _read(self, text: io.TextIOWrapper, asked: Columns) -> None:
        """Sets `frame` to the rows that are not empty, indexed by their lines in the file."""
        lines = list(islice(iter(lambda: text.readline(MAX_LINE), ""), _SAMPLE))
        if any(len(line) == MAX_LINE for line in lines):
            raise ValueError(f"has a line of over {MAX_LINE:,} characters; save it as .npy")
        if any(map(re.compile("[\0-\b]").search, lines)):
            raise UnicodeError
        expected = {*map(key, [*TARGET_NAMES, *asked.inputs, *asked.targets, *asked.ignored])}
        separator, self.decimal, skip, self.header, width = sniff(lines, self.style, expected)
        self.names = self.header or [str(column + 1) for column in range(width)]
        self.keys = np.array([*map(key, self.names)])
        verbatim = {*map(key, [*TARGET_NAMES, *asked.targets, *(asked.kinds or asked.categories)])}
        longest = 0 if separator == " " else max(line.count(separator) + 1 for line in lines)
        text.seek(0)
        list(islice(text, skip))
        try:
            frame = pd.read_csv(
                text,
                sep=separator,
                decimal=self.decimal or "\1",  # which no cell has, so that all fractions stay text
                names=range(max(longest, width + 2)),  # stray separators leave empty cells
                dtype={column: str for column in range(width) if self.keys[column] in verbatim},
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                **_EXACT,
            )
        except pd.errors.ParserError as error:
            problem = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + skip), str(error))
            raise ValueError(f"is malformed: {problem.split('C error: ')[-1]}") from error
        heights, quoted = np.ones(len(frame), int), np.zeros(len(frame), int)
        for column in frame.select_dtypes(exclude="number"):
            texts = frame[column].astype("string")
            heights += texts.str.count("\n").to_numpy(int, na_value=0)
            quoted += texts.str.count(re.escape(separator)).to_numpy(int, na_value=0)
            frame[column] = texts.str.strip().str.normalize("NFC").replace("", pd.NA)
        starts = skip + 1 + heights.cumsum() - heights
        for line in starts[(quoted > 0) & (quoted == (heights - 1) * (width - 1))][:1]:
            # Not an error, since a valid cell with a line break and separators looks the same.
            warnings.warn(f"{self.path}, line {line}: a quote joins rows into one", stacklevel=1)
        self.frame = frame.set_axis(starts).dropna(how="all")
        last = self.frame[0].tail(1).astype("string")
        if last.str.fullmatch("(?i)totals?:?").any() and self.frame[0].isin(last).sum() == 1:
            raise ValueError(f"ends in a row of totals; remove line {self.frame.index[-1]}")
        if (overlong := self.frame.iloc[:, width:].notna().any(axis=1)).any():
            raise ValueError(
                f"has more cells in line {overlong.idxmax()} than its {width} column(s); "
                f"put quotes around values that contain {separator!r}"
            )

    def column(self, name: str) -> int:
        """The index of a column."""
        found = np.flatnonzero(self.keys == key(name)).tolist()
        if len(found := [column for column in found if self.names[column] == name] or found) != 1:
            problem = "several columns" if found else "no column"
            raise ValueError(f"{self.path} has {problem} named {name!r}; {self.listing()}")
        return found[0]

    def listing(self) -> str:
        """The columns, for an error message."""
        if self.header is None:
            return f"it has no header, so its columns are named 1 to {len(self.names)}"
        more = ", …" if len(self.names) > 12 else ""
        return f"its columns are {', '.join(map(repr, self.names[:12]))}{more}"
