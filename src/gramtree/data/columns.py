"""What is asked of a table: which columns to use, and how to read what it leaves open."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

TARGET_NAMES = ("label", "labels", "class", "target", "y")
Kind = str | list[str]  # "date", "day-first" or "month-first"; or the categories


class Style(NamedTuple):
    """What --header, --decimal, --dates and --missing said."""

    header: bool | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: str | None = None


@dataclass(frozen=True)
class Columns:
    """Columns by name; `kinds` has the inputs that are not numbers. What is left out is found."""

    inputs: Sequence[str] = ()
    targets: Sequence[str] = ()
    ignored: Sequence[str] = ()
    categories: Sequence[str] = ()
    kinds: dict[str, Kind] | None = None


def key(name: str) -> str:
    """What counts in a column's name: not letter case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]", "", folded(name))


def folded(text: str) -> str:
    """What counts in a category: not letter case, a final period or the width of spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
