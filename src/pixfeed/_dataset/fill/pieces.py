"""Runs the pieces of a job, here or on Ray. What is stored is the only record of progress.

The ranks of a job need not know of each other: all go through the same pieces, pass over those
that another has claimed, and wait for them at the end.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from pixfeed._dataset.columns.column import Rows
from pixfeed._dataset.fill.job import Faults, Job, Piece, run_piece
from pixfeed._dataset.fill.ray import run_on_ray
from pixfeed._util.errors import BadRowError
from pixfeed._util.progress import progress
from pixfeed._util.threads import thread_pool

Result = TypeVar("Result")

PLACES = ("threads", "ray")


def run_pieces(job: Job, pieces: Sequence[Piece], place: str, title: str, total: int) -> Faults:
    """Returns once they are all done. `total` also counts the rows of pieces done earlier."""
    faults: Faults = []
    with progress(title, total) as advance:
        advance(total - sum(len(piece.rows) for piece in pieces))
        for piece, found in (run_on_ray if place == "ray" else _run_here)(job, pieces):
            faults += found
            advance(len(piece.rows))
    return faults


def warn_of(faults: Faults, title: str) -> None:
    """Blames the line that called the Dataset's method, two calls up."""
    if faults:
        warnings.warn(
            f"{title} left out {len(faults):,} unreadable row{'s' * (len(faults) != 1)}, on which "
            f'a Loader fails unless it has on_error="substitute". {min(faults)}',
            stacklevel=4,
        )


def without_bad_rows(read: Callable[[Rows], Result], rows: Rows, faults: Faults) -> list[Result]:
    """What `read` gives for runs of the good ones of `rows`. The others are put in `faults`."""
    try:
        return [read(rows)]
    except BadRowError as error:
        if len(rows) == 1:
            faults.append(str(error))
            return []
    halves = np.array_split(rows, 2)
    return [each for half in halves for each in without_bad_rows(read, half, faults)]


def _run_here(job: Job, pieces: Sequence[Piece]) -> Iterator[tuple[Piece, Faults]]:
    with thread_pool(job.threads, "fill") if job.threads else contextlib.nullcontext() as pool:
        for wait in False, True:
            outcomes = (pool.map if pool else map)(functools.partial(run_piece, job, wait), pieces)
            taken = []
            for piece, faults in zip(pieces, outcomes, strict=True):
                if faults is None:
                    taken.append(piece)
                else:
                    yield piece, faults
            pieces = taken
