"""The `pixfeed` command, and its exit codes."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from pixfeed._cli import cache
from pixfeed._cli.bench import bench
from pixfeed._cli.catalog import download, list_names
from pixfeed._cli.check import check
from pixfeed._cli.demo import demo
from pixfeed._cli.export import export
from pixfeed._cli.flags import with_flags
from pixfeed._cli.index import index
from pixfeed._cli.info import info
from pixfeed._cli.preview import preview
from pixfeed._cli.stats import stats
from pixfeed._cli.terminal import complain
from pixfeed._util.errors import DataError
from pixfeed._util.version import VERSION

_BAD_DATA, _BAD_USAGE, _CLOSED_PIPE = 1, 2, 141
_DATA_ERRORS = DataError, OSError, ModuleNotFoundError, MemoryError
_USAGE_ERRORS = ValueError, TypeError, IndexError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in info, preview, check, stats, export, index, bench, download, demo:
    app.command()(command)
app.command("list")(list_names)
app.add_typer(cache.app, name="cache")


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Exact, fast training batches for generative image models."""
    if version:
        print(VERSION)
        raise typer.Exit


def run(arguments: Sequence[str]) -> int:
    """Runs a command line, and gives its exit code."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda text, *_, **__: complain("Warning", with_flags(text))
        try:
            app(list(arguments), prog_name="pixfeed")
        except SystemExit as end:
            return _CLOSED_PIPE if isinstance(end.__context__, BrokenPipeError) else _code(end)
        except (*_DATA_ERRORS, *_USAGE_ERRORS) as error:
            if sys.flags.dev_mode:
                raise
            complain("Error", with_flags(error) or type(error).__name__)
            return _BAD_DATA if isinstance(error, _DATA_ERRORS) else _BAD_USAGE
    return 0


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    code = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        code = _CLOSED_PIPE
    sys.exit(code)


def _code(end: SystemExit) -> int:
    return end.code if isinstance(end.code, int) else int(end.code is not None)
