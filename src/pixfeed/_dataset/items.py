"""Rows that the user's code makes, all fields at once: those of `pf.open(rows)` and `data.map`."""

import contextlib
import contextvars
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from pixfeed._transforms.spec import Rows
from pixfeed._util.digest import Part, digest, evenly_spaced
from pixfeed._util.errors import BadRowError, DataError, Message
from pixfeed._util.lazy import lazy
from pixfeed._util.threads import check_wanted

Item = dict[str, Any]

AT_ONCE = 16  # items, which may be large
_PROBED = 8  # the rows whose sizes a Table samples, so that those are made only once
_MAX_KEPT = 1 << 30  # bytes; beyond them, a read makes an item again for each field


class NoKeyError(ValueError):
    """Nothing tells whether the user's code still gives what it gave, so nothing can be stored."""


class _Kept:
    def __init__(self) -> None:
        self.items: dict[tuple[Items, int], Item] = {}
        self.size = 0


_kept = contextvars.ContextVar[_Kept | None]("kept", default=None)


@contextlib.contextmanager
def sharing_items() -> Iterator[_Kept]:
    """Within the block, this thread makes an item once, however many fields are read of it."""
    kept = _kept.get() or _Kept()
    token = _kept.set(kept)
    try:
        yield kept
    finally:
        _kept.reset(token)


class Items(ABC):
    """A subclass calls `probe`, infers the fields from that, and passes the items to `keep`."""

    call: str  # what the user wrote, such as "map"

    def __init__(self, length: int, key: str | None, thread_safe: bool) -> None:
        if not (key is None or (isinstance(key, str) and key)):
            raise TypeError(f'key must be a name for the content, such as "v1", not {key!r}.')
        self.length, self._key, self._thread_safe = length, key, thread_safe
        self._probed: dict[int, Item] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    @abstractmethod
    def name(self, row: int) -> str:
        """Where a user finds this row, for messages."""

    @abstractmethod
    def make(self, rows: Rows) -> Iterable[Item]:
        """The items as the user's code gives them."""

    @abstractmethod
    def conform(self, row: int, item: Item) -> Item:
        """The item as the columns hold it. It raises if it is unlike the probed ones."""

    def values(self, field: str, rows: Rows) -> Iterator[Any]:
        for start in range(0, len(rows), AT_ONCE):
            some = rows[start : start + AT_ONCE].tolist()
            with sharing_items() as kept:
                found = {row: self._probed.get(row) or kept.items.get((self, row)) for row in some}
                missing = [row for row, item in found.items() if item is None]
                made = self.make(np.array(missing, np.int64)) if missing else ()
                for row, item in zip(missing, made, strict=True):
                    found[row] = item = self.conform(row, item)
                    if kept.size < _MAX_KEPT:
                        kept.items[self, row] = item
                        kept.size += sum(getattr(each, "nbytes", 0) for each in item.values())
            yield from (found[row][field] for row in some)  # type: ignore[index]

    def probe(self) -> dict[int, Item]:
        """A few items from all over. Bad ones are reported when they are read, unless all are."""
        items, errors = {}, []
        for row in evenly_spaced(self.length, _PROBED)[:, np.newaxis]:
            try:
                [items[int(row[0])]] = self.make(row)
            except BadRowError as error:
                errors.append(error)
        if not items:
            raise errors[0]
        return items

    def keep(self, probed: dict[int, Item]) -> None:
        for row, item in probed.items():
            with contextlib.suppress(DataError):  # reported when it is read
                self._probed[row] = self.conform(row, item)

    def run(self, row: int, fn: Callable[[Any], Any], argument: Any) -> Any:
        """Calls the user's code for this row."""
        check_wanted()
        try:
            if self._thread_safe:
                return fn(argument)
            with self._lock:
                return fn(argument)
        except Exception as error:
            # A failure to reach the bytes might not recur, so no other row may replace this one.
            is_passing = isinstance(error, ConnectionError | TimeoutError | MemoryError)
            is_passing |= isinstance(error, OSError) and error.errno is not None
            problem = f"Your code failed on {self.name(row)}: {type(error).__name__}: {error}"
            raise (DataError if is_passing else BadRowError)(Message(problem)) from error

    def fingerprint(self) -> str:
        """The key stands for the values. Without one, the probed items do."""
        if self._key is not None:
            return digest(self.call, self.length, self._key)
        values = (value for item in self._probed.values() for value in item.values())
        return digest(self.call, self.length, *map(_as_part, values))

    def source_version(self) -> str:
        if self._key is None:
            raise NoKeyError(
                "What your code gives can be stored only under a name. Give "
                f'{self.call} a key, such as key="v1", and change it whenever the rows change.'
            )
        return digest(self._key)

    @lazy
    def _lock(self) -> threading.RLock:
        return threading.RLock()


def _as_part(value: Any) -> Part:
    is_numbers = isinstance(value, np.ndarray) and not value.dtype.hasobject
    return value if is_numbers or isinstance(value, bytes) else str(np.asarray(value).tolist())
