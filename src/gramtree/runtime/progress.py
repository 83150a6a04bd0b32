"""Progress reports from long work. They go nowhere unless a caller installs a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def format_seconds(seconds: float) -> str:
    """A duration in the unit that suits it."""
    if seconds < 120:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


@contextmanager
def shown_by(display: Display | None) -> Iterator[None]:
    """Send the tasks begun inside this block to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def task(description: str, total: float | None = None) -> Iterator[Advance]:
    """Report a piece of work. Yields `advance(amount)`, which any thread may call.

    Tasks begun inside another are not shown.
    """
    display = _display.get()
    if display is None:
        yield lambda amount: None
    else:
        with display(description, total) as advance, shown_by(None):
            yield advance
