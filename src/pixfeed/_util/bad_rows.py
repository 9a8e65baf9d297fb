"""Finds which rows of a failed read are to blame."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pixfeed._util.errors import BadRowError, DataError

Result = TypeVar("Result")


def isolate_bad_rows(
    read: Callable[[NDArray[np.int64]], Result],
    rows: NDArray[np.int64],
    errors: type[DataError] = BadRowError,
) -> Iterator[tuple[NDArray[np.int64], Result | DataError]]:
    """In order: each run of good rows with what `read` gave, and each bad row with its error.

    A read fails as a whole, so it is repeated on halves.
    """
    try:
        outcome: Result | DataError = read(rows)
    except errors as error:
        outcome = error
    if isinstance(outcome, errors) and len(rows) > 1:
        for half in np.array_split(rows, 2):
            yield from isolate_bad_rows(read, half, errors)
    else:
        yield rows, outcome
