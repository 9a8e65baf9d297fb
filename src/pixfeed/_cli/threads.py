"""The flag --threads."""

import os
from typing import Annotated

import typer

Threads = Annotated[
    int | None, typer.Option(min=1, max=1024, metavar="N", help="By default one a core, up to 8.")
]

_MOST_BY_DEFAULT = 8


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(given: int | None) -> int:
    return given or min(cores(), _MOST_BY_DEFAULT)
