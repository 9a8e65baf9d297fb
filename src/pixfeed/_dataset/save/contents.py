"""Turns a table into the files of a saved dataset."""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import deflate
import numpy as np

from pixfeed._dataset.choices import ChoicesColumn, EncodedChoices
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.text import several
from pixfeed._dataset.save.layout import INDEX, MANIFEST, MARK, VERSION, checksum
from pixfeed._dataset.save.shards import ShardWriter
from pixfeed._dataset.table import Table
from pixfeed._io.packed import Strings
from pixfeed._io.safetensors import CODES, Tensor, laid_out
from pixfeed._transforms.captions import Captions
from pixfeed._transforms.lazy.sources import Array
from pixfeed._util.digest import digest
from pixfeed._util.errors import Message, Option

_SMALL = 64  # bytes a row, up to which a plain field lies in the index


class Contents:
    """The constructor writes nothing, and refuses what cannot be saved."""

    def __init__(self, table: Table) -> None:
        if not len(table):
            raise ValueError("The dataset has no rows. Select at least one.")
        self._table, self._rows = table, table.selection.all_rows()
        self._columns = {name: table.storable_column(name, "save") for name in table.columns}
        self._index: dict[str, Array] = {}
        for name, column in self._columns.items():
            _check(name, column)
        if table.origin.parts is not None:  # each part's rows stay together, for pf.Weighted
            parts = table.origin.parts.searchsorted(self._rows, "right")
            self._index["parts"] = np.bincount(parts, minlength=len(table.origin.parts)).cumsum()
            if (np.diff(parts) < 0).any():
                order = parts.argsort(kind="stable")
                self._rows, self._index["order"] = self._rows[order], order.argsort()

    def write(
        self, folder: Path, threads: int, finished: Callable[[Path], None] = lambda path: None
    ) -> None:
        """`finished` is called for each file. The manifest is the last."""
        table, rows, origin = self._table, self._rows, self._table.origin
        writer = ShardWriter(folder, self._index, finished, threads)
        large = {name: column for name, column in self._columns.items() if _is_large(column)}
        manifest: dict[str, Any] = MARK | {"version": VERSION, "rows": len(rows)}
        manifest["fields"] = {name: self._field(name, c) for name, c in self._columns.items()}
        manifest["metadata"] = [n for n in table.metadata.columns if n not in table.columns]
        manifest |= {"classes": table.classes, "is_split": origin.is_split}
        manifest |= {"license": origin.license, "citation": origin.citation}
        manifest["shards"] = writer.write("shard", large, rows)
        for number, (name, column) in enumerate(large.items()):
            if column.spec.text_field is not None:
                self._write_captions(writer, f"captions-{number}", name, manifest["fields"][name])
        for name in manifest["metadata"]:
            self._put(f"metadata/{name}", table.metadata.columns[name].read(rows))
        self._put("names", table.names.read(rows))
        if origin.names is not None:
            self._put_strings("paths", origin.names.take(rows))
        manifest["index_crc32"] = self._write_index(folder / INDEX)
        finished(folder / INDEX)
        manifest["checksum"] = checksum(manifest)
        _write(folder / MANIFEST, json.dumps(manifest, indent=1).encode() + b"\n")
        finished(folder / MANIFEST)

    def _field(self, name: str, column: Column) -> dict[str, Any]:
        """Its entry for the manifest. What is small goes into the index."""
        spec, selection = column.spec, self._table.selection
        if not _is_large(column):
            self._put(f"values/{name}", column.read(self._rows))
        if spec.empty is not None:
            self._put(f"empty/{name}", np.asarray(spec.empty))
        if column.buckets:
            for part, values in column.buckets.take(self._rows).arrays().items():
                self._put(f"buckets/{part}/{name}", values)
        # A whole dataset keeps its fingerprint, so that a run can go on with the copy.
        fingerprint = column.fingerprint()
        return {
            "kind": spec.kind.noun,
            "shape": [side and int(side) for side in spec.shape],
            "dtype": spec.dtype.name,
            "text_field": spec.text_field,
            "text_encoder": spec.text_encoder,
            "padded": spec.padded,
            "native": spec.native,
            "fingerprint": (
                digest(fingerprint, selection.fingerprint()) if selection.steps else fingerprint
            ),
        }

    def _write_captions(
        self, writer: ShardWriter, stem: str, name: str, entry: dict[str, Any]
    ) -> None:
        if (counts := EncodedChoices(self._columns[name], self._rows).counts()) is not None:
            captions = ChoicesColumn(self._columns[name], self._rows, counts)
            self._put(f"captions/{name}", np.concatenate([[0], counts.cumsum()]))
            every = np.arange(len(captions), dtype=np.int64)
            entry["shards_of_captions"] = writer.write(stem, {name: captions}, every)

    def _put(self, key: str, values: Array) -> None:
        if values.dtype.hasobject:
            texts = values.ravel().tolist()
            self._put_strings(
                key, Strings.of(several(t.choices) if isinstance(t, Captions) else t for t in texts)
            )
        else:
            self._index[key] = values

    def _put_strings(self, key: str, strings: Strings) -> None:
        self._index |= {f"utf8/{key}": strings.buffer, f"bounds/{key}": strings.bounds}

    def _write_index(self, path: Path) -> int:
        tensors = {key: Tensor(each.shape, each.dtype) for key, each in self._index.items()}
        header, tensors = laid_out(tensors, MARK)
        in_order = sorted(tensors, key=lambda key: tensors[key].offset)
        _write(path, data := b"".join([header, *(self._index[key].tobytes() for key in in_order)]))
        return int(deflate.crc32(data)) & 0xFFFFFFFF


def _is_large(column: Column) -> bool:
    spec = column.spec
    if spec.is_pixels or spec.text_field is not None or spec.padded:
        return True
    return not spec.dtype.hasobject and math.prod(spec.shape) * spec.dtype.itemsize > _SMALL


def _check(name: str, column: Column) -> None:
    if column.spec.uncropped:
        problem = f'crop="random" leaves {name!r} to RandomCrop, but a saved row is one fixed crop.'
        raise ValueError(Message(problem, "Resize with {crop}.", crop="cover"))
    if column.spec.length_varies and not column.has_length_buckets:
        problem = f"The videos of {name!r} differ in length."
        raise ValueError(Message(problem, "Call {} before save.", Option("clips", python="clips")))
    if not column.spec.dtype.hasobject and column.spec.dtype.name not in CODES:
        problem = f"{name!r} is {column.spec.dtype}, which safetensors lacks."
        raise ValueError(Message(problem, "Leave it out with {fields}."))
    if name == "__metadata__" or name.endswith(".lengths"):
        raise ValueError(Message(f"A shard needs the name {name!r} for itself. Rename the field."))


def _write(path: Path, data: bytes) -> None:
    with path.open("wb") as out:
        out.write(data)
        out.flush()
        os.fsync(out.fileno())
