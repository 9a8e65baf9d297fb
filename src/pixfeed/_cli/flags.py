"""The flags that commands share, and the library's options spelled as flags."""

import dataclasses
import json
import shlex
from typing import Annotated

import typer

from pixfeed._cli.source import Source
from pixfeed._util.cores import MAX_DEFAULT_THREADS, usable_cores
from pixfeed._util.errors import Message, Option

# Only SOURCE's flags are the library's options: a command's own, such as --rows, mean other things.
_FLAGS = {field.name: "--" + field.name.replace("_", "-") for field in dataclasses.fields(Source)}
_FLAGS["storage_options"] = "--storage"
_THREADS_HELP = f"By default one a core, up to {MAX_DEFAULT_THREADS}."

AsJson = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
Threads = Annotated[int | None, typer.Option(min=1, max=1024, metavar="N", help=_THREADS_HELP)]


def thread_count(given: int | None) -> int:
    return given or min(usable_cores(), MAX_DEFAULT_THREADS)


def with_flags(problem: object) -> str:
    """The text of an error, a warning or a Message, with its options as one types them."""
    return Message(problem).spelled(_as_flag)


def _as_flag(option: Option) -> str:
    flag, value = _FLAGS.get(option.name), option.value
    if flag is None or value is None or value is False:  # no flag takes those two
        if value is ...:
            return option.python or f"--set {option.name}="
        return "--set " + shlex.quote(f"{option.name}={value}")
    if value is ... or value is True:
        return flag
    if isinstance(value, dict):
        return " ".join(f"{flag} {shlex.quote(f'{key}={each}')}" for key, each in value.items())
    if isinstance(value, list | tuple):
        return f"{flag} {shlex.quote(','.join(map(str, value)))}"
    return f"{flag} {json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value}"
