"""The commands and their options."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from fuel_stream.cli.convert import convert
from fuel_stream.cli.info import info
from fuel_stream.cli.show import show
from fuel_stream.cli.terminal import PROGRAM, complain
from fuel_stream.cli.verify import verify
from fuel_stream.core.version import VERSION
from fuel_stream.storage.codecs import COMPRESSIONS
from fuel_stream.storage.manifest import FORMATS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message}. See {self.prog} --help.")
        self.exit(2)


def _at_least(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(
                f"expected a whole number from {minimum}, not {text!r}"
            )
        return int(text)

    return parse


def _png_path(text: str) -> str:
    # This also keeps a typo from overwriting a store.
    if not text.lower().endswith(".png"):
        raise argparse.ArgumentTypeError(f"expected a name that ends in .png, not {text!r}")
    return text


def _settings(path: str) -> dict[str, Any]:
    # From a file, because other users can see a command's arguments, and these hold secrets.
    try:
        settings = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise argparse.ArgumentTypeError(f"{error.strerror}: expected a JSON file") from None
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise argparse.ArgumentTypeError(f"{path} does not hold a JSON object")
    return settings


def parser() -> argparse.ArgumentParser:
    root = _Parser(
        prog=PROGRAM,
        description="Look into, check and convert stores, Fuel's HDF5 files and picture folders.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=f"{PROGRAM} {VERSION}")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        run: Callable[[argparse.Namespace], int], summary: str, path: str = "PATH"
    ) -> Callable[..., object]:
        own = commands.add_parser(
            run.__name__, help=summary, description=summary, allow_abbrev=False
        )
        own.set_defaults(run=run)
        own.add_argument(
            "path", metavar=path, help="a store or its URL, a Fuel file, a picture folder"
        )
        shared = own.add_argument_group("options of every command").add_argument
        shared(
            "--allow-pickle",
            action="store_true",
            help="unpickle any class, which can run any code: only for files that you trust",
        )
        shared("--storage-options", type=_settings, metavar="FILE", help="JSON settings for a URL")
        shared("--traceback", action="store_true", help="show where an error came from")
        return own.add_argument

    def add_progress(add: Callable[..., object]) -> None:
        action = argparse.BooleanOptionalAction
        add("--progress", action=action, help="draw a bar (default: only on a terminal)")

    add = command(info, "Describe the splits, the sources and the pipeline that made them.")
    add("--json", action="store_true", help="print JSON")

    add_progress(command(verify, "Check every byte; list any damage and exit with status 1."))

    add = command(show, "Print the first examples, or draw them.")
    add("-n", "--count", type=_at_least(1), metavar="N", help="how many (default: 5, or 32 drawn)")
    add("--start", type=_at_least(0), default=0, metavar="ROW", help="the first one (default: 0)")
    add("--split", metavar="NAME", help="the split (default: the first)")
    add("--source", metavar="NAME", help="only this source")
    add("--png", type=_png_path, metavar="FILE", help="draw a contact sheet of a picture source")
    add(
        "--axes",
        type=lambda text: tuple(label.strip() for label in text.split(",")),
        metavar="LABELS",
        help="for --png, in place of the source's own labels: channel,height,width, say",
    )

    add = command(convert, "Save as a new store, with the same splits, batches and attrs.", "SRC")
    add("destination", metavar="DST", help="the new store")
    add(
        "--format",
        choices=FORMATS,
        help="default: by the suffix, such as .h5, .zarr or .records",
    )
    add("--compression", choices=COMPRESSIONS, help="default: none")
    add(
        "--block-bytes",
        type=_at_least(1024),
        metavar="N",
        help="the most data that is compressed and checked as one (default: by format and codec)",
    )
    add("--destination-options", type=_settings, metavar="FILE", help="JSON settings for DST's URL")
    add("--overwrite", action="store_true", help="replace a store that is at DST")
    add_progress(add)
    return root
