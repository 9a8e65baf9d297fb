"""The flag --threads."""

from typing import Annotated

import typer

from pixfeed._util.cores import MOST_THREADS_BY_DEFAULT, usable_cores

_HELP = f"By default one a core, up to {MOST_THREADS_BY_DEFAULT}."

Threads = Annotated[int | None, typer.Option(min=1, max=1024, metavar="N", help=_HELP)]


def thread_count(given: int | None) -> int:
    return given or min(usable_cores(), MOST_THREADS_BY_DEFAULT)
