"""Reads many ranges with few requests, all at once."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pixfeed._io.read_ahead import GAP
from pixfeed._io.remote.requests import for_all, run
from pixfeed._io.remote.store import Store

_PIECE = 1 << 20  # bytes of one request, and so the most that a retry repeats


class Object(NamedTuple):
    store: Store
    url: str
    size: int
    version: int


class Range(NamedTuple):
    """`out` is to be filled from this offset."""

    source: Object
    offset: int
    out: memoryview


def read_ranges(ranges: Iterable[Range], longest: int | None = None) -> None:
    """Fills them all. Neighbours share a request if they are sorted by offset."""
    if requests := list(_requests(ranges, longest or _PIECE)):
        run(_read(requests))


def _requests(ranges: Iterable[Range], longest: int) -> Iterator[list[Range]]:
    group: list[Range] = []
    stop = 0
    for source, offset, out in ranges:
        for done in range(0, len(out), longest):
            piece = Range(source, offset + done, out[done : done + longest])
            end = piece.offset + len(piece.out)
            if group and not (
                source == group[0].source
                and group[0].offset <= piece.offset <= stop + GAP
                and end - group[0].offset <= longest
            ):
                yield group
                group, stop = [], 0
            group.append(piece)
            stop = max(stop, end)
    if group:
        yield group


async def _read(requests: list[list[Range]]) -> None:
    unverified: set[Object] = set()

    async def fill(group: list[Range]) -> None:
        source, start, _ = group[0]
        stop = max(each.offset + len(each.out) for each in group)
        data, is_verified = await source.store.read(*source[1:], start, stop)
        if not is_verified:
            unverified.add(source)
        for _, offset, out in group:
            out[:] = memoryview(data)[offset - start :][: len(out)]

    await for_all(fill, requests)
    await for_all(lambda source: source.store.check(*source[1:]), list(unverified))
