"""The subcommands, and how their errors and interruptions end the process."""

import gc
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from gramtree import __version__
from gramtree.cli.compress import compress
from gramtree.cli.demo import demo
from gramtree.cli.fit import fit
from gramtree.cli.kernel import kernel
from gramtree.cli.output import progress_bars, warn
from gramtree.cli.predict import predict
from gramtree.cli.solve import solve
from gramtree.data.writing import discard_unfinished

COMMANDS: list[Callable[..., None]] = [demo, solve, compress, kernel, fit, predict]
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_GRACE = 1.0  # seconds that Ctrl-C waits for compiled code to return


def _print_version(wanted: bool) -> None:
    if wanted:
        print("gramtree", __version__)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Network kernels, checked solves of large kernel systems, and Gaussian processes."""


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit code."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for command in COMMANDS:
        app.command(epilog=_architectures(command, arguments))(command)
    try:
        with warnings.catch_warnings(), progress_bars():
            warnings.showwarning = _show_warning
            app(list(arguments), prog_name="gramtree")
    except SystemExit as end:
        return int(end.code or 0)
    except (ValueError, TypeError, OSError, MemoryError, OverflowError, ImportError) as error:
        print("Error:", _one_line(error), file=sys.stderr)
        return _exit_code(error)
    return 0


def _architectures(command: Callable[..., None], arguments: Sequence[str]) -> str | None:
    """The end of a command's help, if that is asked for: the list takes NumPy to load."""
    asked = command.__name__ in arguments and not {"-h", "--help"}.isdisjoint(arguments)
    if not (asked and "kernel" in command.__annotations__):
        return None
    from gramtree.kernels.architectures import ARCHITECTURES

    return f"Architectures: {', '.join(ARCHITECTURES)}."


def main() -> None:
    """The entry point of the command."""
    _end_promptly_on_interrupt()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(100_000)  # imports make objects by the million, and next to no garbage
    code = run(sys.argv[1:])
    gc.freeze()  # nor need the exit search them
    sys.exit(code)


def _one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split()) or type(error).__name__


def _exit_code(error: Exception) -> int:
    from numpy.linalg import LinAlgError

    bad_path = FileNotFoundError | IsADirectoryError | NotADirectoryError | PermissionError
    bad_input = isinstance(error, ValueError | TypeError | bad_path)
    return BAD_INPUT if bad_input and not isinstance(error, LinAlgError) else FAILED


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    warn(str(message))


def _end_promptly_on_interrupt() -> None:
    """Exit from a thread if Ctrl-C has not unwound the command within the grace period.

    Python raises KeyboardInterrupt only between bytecodes, not inside BLAS or the compiler.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())

    def watch() -> None:
        while reader.recv(1)[0] != signal.SIGINT:
            pass
        time.sleep(_GRACE)
        discard_unfinished()
        if os.isatty(2):
            os.write(2, b"\x1b[?25h\n")  # the progress bar hid the cursor
        os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
