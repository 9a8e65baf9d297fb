"""What pixfeed raises about data, and how messages put names and sizes.

A senseless argument gets Python's ValueError or TypeError.
"""

import re

# Controls, lone surrogates (the bytes of an undecodable name), line breaks, and reordering marks.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def plain(text: object) -> str:
    """One line that a terminal only shows: whatever it would obey is written as an escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def in_units(size: float) -> str:
    for unit in "B", "kB", "MB", "GB":
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"


class DataError(Exception):
    """The data is missing, damaged or ambiguous. The message names the place and the remedy.

    >>> try:
    ...     pf.open("no/such/folder")
    ... except pf.DataError as error:
    ...     print(error)
    no/such/folder does not exist. Check the path...
    """

    __module__ = "pixfeed"

    def __str__(self) -> str:
        """It quotes names from the data, and a traceback prints it as it is."""
        return "\n".join(map(plain, super().__str__().split("\n")))


class BadRowError(DataError):
    """One row's own bytes are bad, so another row may stand in for it.

    A failure to reach the bytes is a plain DataError: it might not recur in another run.
    """


class SplitNeededError(DataError):
    """The source has several splits, and none was chosen."""

    def __init__(self, message: str, splits: tuple[str | None, ...] = ()) -> None:
        super().__init__(message)
        self.splits = splits  # None stands for data outside them
