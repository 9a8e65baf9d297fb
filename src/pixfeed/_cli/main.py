"""The `pixfeed` command."""

import re
import sys
from typing import Annotated

import typer

from pixfeed import __version__
from pixfeed._cli.demo import demo
from pixfeed._errors import DataError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Exact, fast training batches for generative image models."""
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    try:
        app(prog_name="pixfeed")
    except (DataError, ValueError, OSError, ModuleNotFoundError) as error:
        sys.exit(f"Error: {_with_flags(str(error))}")


def _with_flags(message: str) -> str:
    """The library's remedies name keyword arguments, which are flags here."""
    message = re.sub(r" (split|axes)=(?=[\"'])", r" --\1 ", message)
    return re.sub(r" (split|axes)=(?=[ .,])", r" --\1", message)
