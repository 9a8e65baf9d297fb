"""What pixfeed raises about data. A senseless argument gets Python's ValueError or TypeError."""


class DataError(Exception):
    """The data is missing, damaged or ambiguous. The message names the place and the remedy.

    >>> try:
    ...     pf.open("no/such/folder")
    ... except pf.DataError as error:
    ...     print(error)
    no/such/folder does not exist. Check the path...
    """

    __module__ = "pixfeed"


class BadRowError(DataError):
    """One row's own bytes are bad, so another row may stand in for it.

    A failure to reach the bytes is a plain DataError: it might not recur in another run.
    """


class SplitNeededError(DataError):
    """The source has several splits, and none was chosen."""

    def __init__(self, message: str, splits: tuple[str | None, ...] = ()) -> None:
        super().__init__(message)
        self.splits = splits  # None stands for data outside them
