"""What the text in one cell means. A ValueError here completes the sentence "'TEXT' …"."""

import math
import re

from pandas import Timestamp

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?")
WORDS = {"true": 1.0, "false": 0.0, "none": math.nan, "-": math.nan}  # among numbers
NUMBER = re.compile(
    r"(?i)(?=[-+−]?[.,]?\d)"
    r"(?P<whole>[-+−]?([1-9]\d{0,2}(?P<gap>[.,'’\s])\d{3}((?P=gap)\d{3})*(?!e)|\d*))"
    r"((?!(?P=gap))(?P<mark>[.,])(?P<fraction>\d*))?(?P<power>e[-+]?\d+)?"
)
AMBIGUOUS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # a thousand, or one and a bit?
NUMBER_LIKE = re.compile(r"(?i)\W*\d[\W\d]*(e[-+]?\d+| \S{1,3})?")  # such as 12%, $5 or 3 kg
DATE = re.compile(
    r"(?i)((?P<a>\d\d?)(?P<gap>[-/.])(?P<b>\d\d?)(?P=gap)(?P<year>\d{4}|\d\d)"
    r"|\d{4}([-/.]\d\d?){2}|\d{4}-(0\d|1[0-2])"
    r"|(1[6-9]|2[01])\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(T?\d{4}(\d\d)?)?"
    r"|(\d\d?[-. ]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*[-. ]+(\d\d?,? )?\d{4})"
    r"(?P<time>[T ,]+\d\d?:\d\d[\d:.]* ?([ap]m)? ?(z|utc|[-+][\d:]+)?)?"
)


def number(text: str, decimal: str | None, stated: bool) -> float:
    """Only 1.234 and 1,234 need the `decimal` mark, and count as thousands only if `stated`."""
    if not (parts := NUMBER.fullmatch(text)):
        if text.lower() in WORDS:
            return WORDS[text.lower()]
        raise ValueError("is not a finite number; correct it, or see --categories and --ignore")
    whole = re.sub(r"[^-\d]", "", parts["whole"].replace("−", "-"))
    if AMBIGUOUS.fullmatch(text) and (text[-4] == decimal or not stated):
        if text[-4] != decimal:
            raise ValueError(f"may mean {whole} or a fraction; give --decimal point or comma")
        return float(f"{whole}e-3")
    if math.isinf(value := float(f"{whole}.{parts['fraction'] or 0}{parts['power'] or ''}")):
        raise ValueError("is not a finite number")
    return value


def date_order(text: str) -> str | None:
    """Whether a date that ends in its year shows itself "day-first" or "month-first"."""
    if not ((parts := DATE.fullmatch(text)) and parts["year"]):
        return None
    day_first = int(parts["a"]) > 12 or parts["gap"] == "."
    return "month-first" if int(parts["b"]) > 12 else "day-first" if day_first else None


def days(text: str, order: str) -> float:
    """A date or an instant, in days since 1970 began in UTC."""
    if not (parts := DATE.fullmatch(text)):
        raise ValueError("is not a date; write it like 2024-12-31")
    if parts["year"]:
        if len(parts["year"]) == 2:
            raise ValueError("does not say which century; write the year in full")
        if order == "date" and parts["a"].zfill(2) != parts["b"].zfill(2):
            raise ValueError("has two readings; give --dates day-first or month-first")
        day, month = parts.group("a", "b") if order == "day-first" else parts.group("b", "a")
        text = f"{parts['year']}-{month:0>2}-{day:0>2}{parts['time'] or ''}"
    try:
        return float(Timestamp(text).timestamp()) / 86400
    except ValueError:
        reading = f" if read {order}; see --dates" if parts["year"] else " of the calendar"
        raise ValueError(f"is not a day{reading}") from None
