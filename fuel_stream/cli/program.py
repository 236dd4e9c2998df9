"""Runs a command, and turns whatever goes wrong into one line and an exit status."""

import os
import sys
from collections.abc import Sequence

from fuel_stream.cli.arguments import parser
from fuel_stream.cli.terminal import complain, warnings_as_lines
from fuel_stream.exceptions import FuelStreamError

# The library's messages name its arguments, which here are options.
_OPTIONS = {
    "open it with allow_pickle=True": "pass --allow-pickle",
    "whatever if_exists says": "even with --overwrite",
}
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = parser().parse_args(arguments)
    try:
        with warnings_as_lines():
            status: int = options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as head, has had enough. Python would try the pipe again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        complain("Interrupted.")
        return _INTERRUPTED
    except Exception as error:
        if options.traceback:
            raise
        complain(_message(error))
        return 1
    return status


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        text = f"{error.filename}: {error.strerror}."
    elif isinstance(error, FuelStreamError | OSError | ValueError | ImportError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}. For more, pass --traceback."
    for argument, option in _OPTIONS.items():
        text = text.replace(argument, option)
    return " ".join([text, *getattr(error, "__notes__", ())])
