"""Finds what is wrong or suspicious in a table, in one pass that keeps a few bytes per row."""

import functools
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.table import Table
from pixfeed._tools.inspect.reading import (
    as_rows,
    has_whole_videos,
    main_field,
    map_pieces,
    read_frames,
    read_stacks,
)
from pixfeed._tools.inspect.summary import UNLABELLED, has_classes
from pixfeed._transforms.spec import Rows
from pixfeed._util.bad_rows import isolate_bad_rows
from pixfeed._util.errors import BadRowError, DataError, Message

_DIGEST = np.dtype("V16")
_MOST_STORAGE_ERRORS = 100
_ODD_FACTOR = 4  # how far from the median a side is odd


class Fault(NamedTuple):
    """A row that cannot be read."""

    row: int
    field: str
    error: Message


class FieldScan(NamedTuple):
    """Each array has an entry for each row. It is zero where the row is not `readable`."""

    readable: NDArray[np.bool_]
    flawed: NDArray[np.bool_]  # numbers that are not finite, or blank text
    sizes: NDArray[np.int32]  # height and width; with no such axes if the field is plain
    digests: NDArray[np.void]  # of the shape and the values; only for the main field and the label


class Scan(NamedTuple):
    table: Table
    fields: dict[str, FieldScan]
    faults: list[Fault]

    @property
    def main(self) -> FieldScan:
        return self.fields[main_field(self.table)]


class Flaw(NamedTuple):
    """Something suspicious in rows that can be read."""

    field: str
    problem: str
    rows: Rows  # none, if it concerns the field as a whole


def scan(table: Table, threads: int, title: str = "Reading") -> Scan:
    """Reads and decodes every field of every row, and each lower level that is stored."""
    levels = {
        f"{field} at level {number}": level
        for field, column in table.columns.items()
        for number, level in enumerate(column.lower_levels(), 1)
    }
    table = table.replace(columns=table.columns | levels)
    scanner = _Scanner(table)
    pieces = list(map_pieces(table, scanner.scan, threads, title))
    fields = {
        field: _joined([scanner.blank(field, 0), *(piece.fields[field] for piece in pieces)])
        for field in table.columns
    }
    return Scan(table, fields, sorted(fault for piece in pieces for fault in piece.faults))


def duplicates(scan: Scan) -> list[Rows]:
    """The groups of rows whose main field has equal values, in the order of their first rows."""
    rows = np.flatnonzero(scan.main.readable)
    return [rows[group] for group in _repeats(scan.main.digests[rows])]


def shared_rows(scans: Mapping[str, Scan]) -> list[dict[str, Rows]]:
    """The groups of rows whose main field has equal values in more than one split."""
    names, found = list(scans), [each.main for each in scans.values()]
    splits = np.repeat(np.arange(len(found)), [each.readable.sum() for each in found])
    rows = np.concatenate([np.flatnonzero(each.readable) for each in found])
    return [
        {names[split]: rows[group[splits[group] == split]] for split in np.unique(splits[group])}
        for group in _repeats(np.concatenate([each.digests[each.readable] for each in found]))
        if splits[group[0]] != splits[group[-1]]
    ]


def odd_sizes(scan: Scan) -> Rows:
    """Where most images share a size, all others. Else those with a side far from the median."""
    rows = np.flatnonzero(scan.main.readable)
    sizes = scan.main.sizes[rows]
    if not sizes.size:
        return rows[:0]
    median = np.median(sizes, axis=0)
    is_odd = (sizes != median).any(1)
    if 2 * is_odd.sum() >= len(rows):
        is_odd = ((sizes * _ODD_FACTOR < median) | (sizes > median * _ODD_FACTOR)).any(1)
    return rows[np.flatnonzero(is_odd)]


def value_flaws(scan: Scan) -> Iterator[Flaw]:
    """The flaws of all fields but the label."""
    main = scan.main
    for field, scanned in scan.fields.items():
        if field != "label" and scanned.flawed.any():
            is_text = scan.table.fields[field].dtype.hasobject
            yield Flaw(
                field, "blank" if is_text else "NaN or infinite", np.flatnonzero(scanned.flawed)
            )
        if scanned.sizes.size and main.sizes.size:
            both = scanned.readable & main.readable
            differs = both & (scanned.sizes != main.sizes).any(1)
            if 0 < differs.sum() < both.sum():  # all differ by design in super-resolution
                problem = f"another size than {main_field(scan.table)!r}"
                yield Flaw(field, problem, np.flatnonzero(differs))


def label_flaws(scan: Scan, duplicated: list[Rows]) -> Iterator[Flaw]:
    if (scanned := scan.fields.get("label")) is None:
        return
    known = np.flatnonzero(scanned.readable)
    found = {"NaN or infinite": np.flatnonzero(scanned.flawed)}
    groups = (group[scanned.readable[group]] for group in duplicated)
    conflicting = [
        group for group in groups if (scanned.digests[group] != scanned.digests[group[:1]]).any()
    ]
    found["duplicates have different labels"] = np.concatenate([known[:0], *conflicting])
    if has_classes(scan.table) and len(known):
        labels = scan.table.read(known, ["label"])["label"]
        found[f"unlabelled ({UNLABELLED})"] = known[labels == UNLABELLED]
        found["negative"] = known[labels < UNLABELLED]
        for problem in _unused_classes(np.unique(labels[labels >= 0]), scan.table.classes):
            yield Flaw("label", problem, known[:0])
    yield from (Flaw("label", problem, rows) for problem, rows in found.items() if len(rows))


class _Scanner:
    """Scans pieces of one table, on any number of threads."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._digested = {main_field(table), "label"}
        self._storage_errors = itertools.count(1)

    def scan(self, piece: range) -> Scan:
        fields, faults = {}, []
        for field in self._table.columns:
            read, parts = functools.partial(self._read, field), []
            for rows, outcome in isolate_bad_rows(read, as_rows(piece), DataError):
                if isinstance(outcome, DataError):
                    self._check_storage(outcome)
                    faults.append(Fault(int(rows[0]), field, Message(outcome)))
                    parts.append(self.blank(field, 1))
                else:
                    parts += outcome
            fields[field] = _joined(parts)
        return Scan(self._table, fields, faults)

    def blank(self, field: str, count: int) -> FieldScan:
        """The scan of `count` unreadable rows."""
        readable, flawed = np.zeros((2, count), bool)
        sizes = np.zeros((count, 2 if self._table.columns[field].spec.is_pixels else 0), np.int32)
        digests = np.zeros(count if field in self._digested else 0, _DIGEST)
        return FieldScan(readable, flawed, sizes, digests)

    def _read(self, field: str, rows: Rows) -> list[FieldScan]:
        if has_whole_videos(self._table, field, rows):
            return [self._read_video(field, row) for row in rows.tolist()]
        parts = []
        for values in read_stacks(self._table, field, rows):
            part = self.blank(field, len(values))
            part.readable[:] = True
            part.flawed[:] = _flawed(values)
            if part.sizes.size:
                part.sizes[:] = values.shape[-3:-1]
            if field in self._digested:
                part.digests[:] = _digests(values)
            parts.append(part)
        return parts

    def _read_video(self, field: str, row: int) -> FieldScan:
        part, hasher = self.blank(field, 1), hashlib.sha256()
        for frame in read_frames(self._table, field, row):
            part.sizes[:] = frame.shape[:2]
            hasher.update(_digests(frame[np.newaxis]).tobytes())
        part.readable[:] = True
        part.digests[:] = np.frombuffer(hasher.digest(), _DIGEST, 1)
        return part

    def _check_storage(self, error: DataError) -> None:
        """If the storage is gone, every further row would wait for it again."""
        if not isinstance(error, BadRowError) and next(self._storage_errors) > _MOST_STORAGE_ERRORS:
            problem = f"Stopped after {_MOST_STORAGE_ERRORS} errors of this kind:"
            raise DataError(Message(problem, "{}", error))


def _joined(parts: Sequence[FieldScan]) -> FieldScan:
    return FieldScan(*map(np.concatenate, zip(*parts, strict=True)))


def _flawed(values: NDArray[Any]) -> Any:
    if values.dtype.kind in "biuSUT":
        return False
    rows = values.reshape(len(values), -1)
    if values.dtype.hasobject:
        return [not any(str(text).strip() for text in row) for row in rows]
    return ~np.isfinite(rows).all(1)


def _digests(values: NDArray[Any]) -> NDArray[np.void]:
    if values.dtype.hasobject:
        contents: Any = (ascii(row).encode() for row in values.tolist())
    else:
        contents = np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)
    shape, digests = hashlib.sha256(repr(values.shape[1:]).encode()), []
    for content in contents:
        hasher = shape.copy()
        hasher.update(content)
        digests.append(hasher.digest()[: _DIGEST.itemsize])
    return np.frombuffer(b"".join(digests), _DIGEST)


def _unused_classes(used: NDArray[np.int64], classes: list[str] | None) -> Iterator[str]:
    if classes is None:
        if len(used) > 1 and used[0] == 1:
            yield Message("the labels start at 1;", "{label_offset} shifts them", label_offset=-1)
    elif len(used) and len(unused := np.setdiff1d(np.arange(len(classes)), used)):
        examples = ", ".join(classes[label] for label in unused[:5]) + ", ..." * (len(unused) > 5)
        yield f"no row has {len(unused):,} of the {len(classes):,} classes: {examples}"


def _repeats(digests: NDArray[np.void]) -> list[Rows]:
    """The indices of each value that occurs more than once."""
    order = digests.argsort(kind="stable")
    ordered = digests[order]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1], True])
    repeated = np.flatnonzero(np.diff(starts) > 1)
    return sorted((order[starts[i] : starts[i + 1]] for i in repeated), key=lambda group: group[0])
