"""Work that is split into pieces."""

from typing import NamedTuple, Protocol

from pixfeed._dataset.columns.column import Rows
from pixfeed._dataset.fill.claims import claim
from pixfeed._util.digest import digest

Faults = list[str]  # what is wrong with each unreadable row


class Piece(NamedTuple):
    key: str  # of the store that it fills
    rows: Rows


class Job(Protocol):
    """It can be pickled, to run on Ray."""

    threads: int  # how many pieces run at once in one process; with 0, on the caller's thread
    gpus: int  # what a Ray task asks for

    def run(self, piece: Piece) -> Faults:
        """Stores those rows of the piece that are not stored yet."""


def run_piece(job: Job, wait: bool, piece: Piece) -> Faults | None:
    """None if another process is at it, unless this one is to wait."""
    with claim(digest(*piece), wait) as ours:
        return job.run(piece) if ours else None
