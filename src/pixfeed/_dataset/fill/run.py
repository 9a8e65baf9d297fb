"""Runs the pieces of a job, here or on Ray. What is stored is the only record of progress.

The ranks of a job need not know of each other: all go through the same pieces, pass over those
that another has claimed, and wait for them at the end.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from pixfeed._dataset.fill.job import Faults, Job, Piece, run_piece
from pixfeed._dataset.fill.ray import run_on_ray
from pixfeed._transforms.spec import Rows
from pixfeed._util.bad_rows import isolate_bad_rows
from pixfeed._util.errors import DataError, Message, warn
from pixfeed._util.progress import progress
from pixfeed._util.threads import ordered_map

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


def warn_of_bad_rows(faults: Faults, title: str) -> None:
    if faults:
        problem = f"{title} left out {len(faults):,} unreadable row{'s' * (len(faults) != 1)},"
        remedy = 'on which a Loader fails unless it has on_error="substitute". {}'
        warn(Message(problem, remedy, min(faults)))


def good_runs(read: Callable[[Rows], Result], rows: Rows, faults: Faults) -> list[Result]:
    """What `read` gives for runs of the good ones of `rows`. The others are put in `faults`."""
    results = []
    for _, outcome in isolate_bad_rows(read, rows):
        if isinstance(outcome, DataError):
            faults.append(Message(outcome))
        else:
            results.append(outcome)
    return results


def _run_here(job: Job, pieces: Sequence[Piece]) -> Iterator[tuple[Piece, Faults]]:
    for wait in False, True:
        outcomes = ordered_map(functools.partial(run_piece, job, wait), pieces, job.threads)
        claimed = []
        for piece, faults in zip(pieces, outcomes, strict=True):
            if faults is None:
                claimed.append(piece)
            else:
                yield piece, faults
        pieces = claimed
