"""One pass over a dataset, which keeps a few dozen bytes about each row."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.table import Table
from pixfeed._tools.inspect.reading import Fault, Reader, main_field
from pixfeed._transforms.spec import Kind

_DIGEST = np.dtype("V16")


class FieldScan(NamedTuple):
    """Each array has an entry for each row. It is zero where the row is not `readable`."""

    readable: NDArray[np.bool_]
    flawed: NDArray[np.bool_]  # numbers that are not finite, or blank text
    sizes: NDArray[np.int32]  # height and width; with no such axes if the field is plain
    digests: NDArray[np.void]  # of the shape and the values; only for the main field and the label


class Scan(NamedTuple):
    data: Dataset
    fields: dict[str, FieldScan]
    faults: list[Fault]

    @property
    def main(self) -> FieldScan:
        return self.fields[main_field(self.data)]


def scan(data: Dataset, threads: int, title: str = "Reading") -> Scan:
    """Reads and decodes every field of every row, and each lower level that is stored."""
    levels = {
        f"{field} at level {number}": level
        for field, column in table_of(data).columns.items()
        for number, level in enumerate(column.lower_levels(), 1)
    }
    data = Dataset(
        Table(
            table_of(data).columns | levels,
            table_of(data).origin,
            table_of(data).classes,
            table_of(data).selection,
        )
    )
    reader, digested = Reader(data), {main_field(data), "label"}

    def work(piece: range) -> Scan:
        found = Scan(data, {}, [])
        for field, column in table_of(data).columns.items():
            sides = 0 if column.spec.kind == Kind.PLAIN else 2
            found.fields[field] = its = _blank(len(piece), sides, field in digested)
            for run in reader.runs(field, piece):
                if isinstance(run, Fault):
                    found.faults.append(run)
                    continue
                first = run.start - piece.start
                rows = slice(first, first + len(run.values))
                its.readable[rows] = True
                its.flawed[rows] = _flawed(run.values)
                if sides:
                    its.sizes[rows] = run.values.shape[-3:-1]
                if field in digested:
                    its.digests[rows] = _digests(run.values)
        return found

    pieces = list(reader.map(work, threads, title)) or [work(range(0))]
    fields = {
        name: FieldScan(*map(np.concatenate, zip(*(p.fields[name] for p in pieces), strict=True)))
        for name in table_of(data).columns
    }
    return Scan(data, fields, sorted(fault for piece in pieces for fault in piece.faults))


def _blank(rows: int, sides: int, digested: bool) -> FieldScan:
    readable, flawed = np.zeros((2, rows), bool)
    digests = np.zeros(rows if digested else 0, _DIGEST)
    return FieldScan(readable, flawed, np.zeros((rows, sides), np.int32), digests)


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
