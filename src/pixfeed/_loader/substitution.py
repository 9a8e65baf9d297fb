"""`on_error="substitute"`: which row stands in for a bad one, and how that is reported."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from pixfeed._kernels.permutation import Permutation
from pixfeed._kernels.rng import derive_key
from pixfeed._transforms.spec import Rows
from pixfeed._util.arguments import whole_number
from pixfeed._util.errors import BadRowError, DataError

Result = TypeVar("Result")
Faults = dict[int, str]  # what is wrong, by row
StandIns = Callable[[int], Iterable[Rows | None]]  # sets of rows, best first; None is all


class Substitutes:
    """Each bad row has an order of its stand-ins to itself, and takes the first good one in it."""

    def __init__(self, length: int, seed: int, limit: int | None, stand_ins: StandIns) -> None:
        usual = min(max(100, length // 100), length // 2)
        self.reported: Faults = {}
        self._limit = usual if limit is None else whole_number("max_bad_rows", limit)
        self._length = length
        self._key = derive_key(seed, "substitutes")
        self._stand_ins = stand_ins
        self._known: Faults = {}  # ahead of `reported`; it only saves work

    def read(self, rows: Rows, read: Callable[[Rows], Result]) -> tuple[Result, Faults]:
        """`read(rows)` with the bad rows replaced, and what was wrong with those."""
        faults: Faults = {}
        mended = self._without_known(rows.tolist(), read, faults)
        if faults:  # the search may have found that a whole bucket is bad, and left it
            mended = self._without_known(mended, read, faults)
        with contextlib.suppress(BadRowError):
            return read(np.array(mended, np.int64)), faults
        faults.clear()
        mended = [self._first_good(row, read, faults) for row in rows.tolist()]
        return read(np.array(mended, np.int64)), faults

    def report(self, faults: Faults) -> None:
        """Warns once of each bad row, and refuses to go on once there are too many."""
        if len(self.reported.keys() | faults.keys()) > self._limit:
            raise self._too_many(self.reported | faults)
        for row, fault in faults.items():
            if row not in self.reported:
                self.reported[row] = fault
                warnings.warn(f"Row {row} is replaced by another. {fault}", stacklevel=6)

    def _without_known(
        self, rows: list[int], read: Callable[[Rows], object], faults: Faults
    ) -> list[int]:
        return [self._first_good(row, read, faults) if row in self._known else row for row in rows]

    def _first_good(self, row: int, read: Callable[[Rows], object], faults: Faults) -> int:
        for candidate in itertools.chain([row], self._candidates(row)):
            if candidate not in self._known:
                try:
                    read(np.array([candidate], np.int64))
                    return candidate
                except BadRowError as error:
                    self._known[candidate] = str(error)
            faults[candidate] = self._known[candidate]
            if len(faults) > self._limit:
                break
        raise self._too_many(faults)

    def _candidates(self, row: int) -> Iterator[int]:
        for rows in self._stand_ins(row):
            orders = Permutation(self._key, self._length if rows is None else len(rows))
            for turn in range(orders.size):
                place = int(orders(np.array([turn], np.int64), row)[0])
                yield place if rows is None else int(rows[place])

    def _too_many(self, faults: Faults) -> DataError:
        return DataError(
            f"Too many rows are bad: {len(faults):,} so far of {self._length:,}, and "
            f"max_bad_rows is {self._limit:,}. Mend the data, or raise max_bad_rows=. The latest: "
            f"{next(reversed(faults.values()))}"
        )
