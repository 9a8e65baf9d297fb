"""`on_error="substitute"`: which row replaces a bad one, and how that is reported."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from pixfeed._kernels.permutation import Permutation
from pixfeed._kernels.rng import derive_key
from pixfeed._transforms.spec import Rows
from pixfeed._util.arguments import whole_number
from pixfeed._util.bad_rows import isolate_bad_rows
from pixfeed._util.errors import DataError, Message, warn

Result = TypeVar("Result")
BadRows = dict[int, Message]  # what is wrong with each
Pools = Callable[[int], Iterable[Rows | None]]  # the rows that may replace a row; None is all


class Substitutes:
    """Each bad row has its own shuffle of the candidates, and is replaced by the first good one."""

    def __init__(self, length: int, seed: int, limit: int | None, pools: Pools) -> None:
        default = min(max(100, length // 100), length // 2)
        self.reported: BadRows = {}
        self._limit = default if limit is None else whole_number("max_bad_rows", limit)
        self._length = length
        self._key = derive_key(seed, "substitutes")
        self._pools = pools
        self._known: BadRows = {}  # found by any thread; no result depends on when

    def read(self, rows: Rows, read: Callable[[Rows], Result]) -> tuple[Result, BadRows]:
        """`read(rows)` with the bad rows replaced, and what was wrong with those."""
        bad_rows: BadRows = {}
        replaced = self._replace_known(rows, read, bad_rows)
        if bad_rows:  # the search may have found that the rest of the bucket is bad too
            replaced = self._replace_known(replaced, read, bad_rows)
        if (result := self._try_read(replaced, read)) is not None:
            return result, bad_rows
        bad_rows.clear()  # they are reported in the order of the batch
        return read(self._replace_known(rows, read, bad_rows)), bad_rows

    def report(self, bad_rows: BadRows) -> None:
        """Warns once of each bad row, and raises once there are too many."""
        if len(self.reported.keys() | bad_rows.keys()) > self._limit:
            raise self._too_many(self.reported | bad_rows)
        for row, problem in bad_rows.items():
            if row not in self.reported:
                self.reported[row] = problem
                warn(Message(f"Row {row} is replaced by another.", "{}", problem))

    def _try_read(self, rows: Rows, read: Callable[[Rows], Result]) -> Result | None:
        """`read(rows)`; or None if some rows are bad, which are then all known."""
        for part, outcome in isolate_bad_rows(read, rows):
            if isinstance(outcome, DataError):
                self._known[int(part[0])] = Message(outcome)
            elif len(part) == len(rows):
                return outcome
        return None

    def _replace_known(self, rows: Rows, read: Callable[[Rows], object], bad_rows: BadRows) -> Rows:
        replaced = [
            self._substitute(row, read, bad_rows) if row in self._known else row
            for row in rows.tolist()
        ]
        return np.array(replaced, np.int64)

    def _substitute(self, row: int, read: Callable[[Rows], object], bad_rows: BadRows) -> int:
        """The first good candidate. The row, and the bad candidates, are added to `bad_rows`."""
        for candidate in itertools.chain([row], self._candidates(row)):
            if candidate not in self._known:
                self._try_read(np.array([candidate], np.int64), read)
            if candidate not in self._known:
                return candidate
            bad_rows[candidate] = self._known[candidate]
            if len(bad_rows) > self._limit:
                break
        raise self._too_many(bad_rows)

    def _candidates(self, row: int) -> Iterator[int]:
        for pool in self._pools(row):
            shuffle = Permutation(self._key, self._length if pool is None else len(pool))
            for attempt in range(shuffle.size):
                index = int(shuffle(np.array([attempt], np.int64), row)[0])
                yield index if pool is None else int(pool[index])

    def _too_many(self, bad_rows: BadRows) -> DataError:
        return DataError(
            Message(
                f"Too many rows are bad: {len(bad_rows):,} so far of {self._length:,}, and "
                f"max_bad_rows is {self._limit:,}.",
                "Mend the data, or raise {max_bad_rows}. The latest: {}",
                next(reversed(bad_rows.values())),
            )
        )
