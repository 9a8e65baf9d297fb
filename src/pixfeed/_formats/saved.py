"""What `data.save` wrote. docs/reference/saving.md describes it."""

import json
from collections.abc import Mapping
from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.bucket_index import BucketIndex
from pixfeed._dataset.columns.column import Column, StoredChoices, WrapperColumn
from pixfeed._dataset.columns.selected import ClipColumn, ClipWindows
from pixfeed._dataset.columns.sharded import Identity, ShardedColumn
from pixfeed._dataset.metadata import Metadata, column_of
from pixfeed._dataset.save.layout import INDEX, MANIFEST, VERSION, checksum, is_own_file
from pixfeed._dataset.selection import Selection
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.format import Request
from pixfeed._formats.unused import one_warning, unused_files
from pixfeed._io.files import ByteRanges, File, FileSet, mmap_disabled
from pixfeed._io.packed import Strings
from pixfeed._io.safetensors import CODES, arrays_of
from pixfeed._io.shards import Items, OutputSpec, Places, Shard, Slots, failing
from pixfeed._transforms.spec import FieldSpec, Kind
from pixfeed._util.dtypes import dtype_named
from pixfeed._util.errors import BadRowError, DataError, Message, warn
from pixfeed._util.limits import MAX_ROW_BYTES

NAME = "a saved dataset"


def is_saved(files: FileSet) -> bool:
    candidates = np.flatnonzero(np.diff(files.names.bounds) == len(MANIFEST))
    return MANIFEST.encode() in files.names.take(candidates).buffer.tobytes()


def read(files: FileSet, request: Request) -> Table:
    if request.split is not None:
        problem = f"{request.source} is {NAME}, which has no splits."
        raise DataError(Message(problem, "Leave {split} out, or hold rows out with data.split."))
    try:
        table = _Saved(files, request.source).table()
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise DataError(  # all checksums are right, so another program wrote it
            f"{MANIFEST} of {request.source} does not fit its files ({error!r}). Save it again."
        ) from error
    notes = unused_files(name for name in files.names if not is_own_file(name))
    if said := [note.message for note in notes if not (note.is_about_fields and request.fields)]:
        warn(one_warning(request.source, said))
    return table


class SavedShard(Shard):
    """One field of one file. Unless it is mapped, a row is checked at each read."""

    def __init__(
        self,
        file: File,
        offset: int,
        field: str,
        spec: OutputSpec,
        lengths: Slots,
        sums: NDArray[Any],
    ) -> None:
        self.specs, self.is_remote = {field: spec}, file.is_remote
        self.is_mapped = not (file.is_remote or mmap_disabled())
        self._file, self._offset, self._sums = file, offset, sums
        self._starts, self._lengths = lengths.cumsum() - lengths, lengths
        self._size = int(lengths.sum()) * spec.item_size
        self._checked = np.zeros(len(sums), bool)
        if len(sums) != len(lengths) or offset not in range(file.size - self._size + 1):
            raise ValueError(f"{field!r} does not lie within {file}")

    def read(self, output: str, slots: Slots) -> tuple[Items, Slots]:
        spec, lengths = self.specs[output], self._lengths[slots]
        if not self.is_mapped:
            [ranges] = self.byte_ranges(output, slots)
            items = Items.packed(spec.items_in(ranges.read().buffer), lengths)
            return items, slots[items.checksums() != self._sums[slots]]
        data = self._file.mapped[self._offset : self._offset + self._size]
        items = Items(spec.items_in(data), self._starts[slots], lengths)
        return items, failing(items, slots, self._sums, self._checked)

    def byte_ranges(self, output: str, slots: Slots) -> list[ByteRanges]:
        size, files = self.specs[output].item_size, FileSet.of([self._file])
        offsets = self._offset + self._starts[slots] * size
        return [ByteRanges(files, np.zeros_like(slots), offsets, self._lengths[slots] * size)]

    def damage(self, output: str, row: str) -> DataError:
        return BadRowError(
            f"{self._file} is damaged: the {output!r} of {row} fails its checksum. Copy or save it "
            "again."
        )


class _InIndex(WrapperColumn):
    """A field that was read whole, under the fingerprint that it had."""

    worth_caching = False

    def __init__(self, inner: Column, identity: Identity) -> None:
        super().__init__(inner)
        self._identity = identity

    def fingerprint(self) -> str:
        return self._identity.fingerprint

    def source_version(self) -> str:
        return self._identity.source_version

    @property
    def buckets(self) -> BucketIndex | None:
        return self._identity.buckets


class _Saved:
    def __init__(self, files: FileSet, source: str) -> None:
        self._files, self._source = files, source
        self._numbers = {name: number for number, name in enumerate(files.names)}
        self._manifest = _manifest_in(self._file(MANIFEST))
        file = self._file(INDEX)
        data = file.read(0, file.size)
        if deflate.crc32(data) & 0xFFFFFFFF != self._manifest["index_crc32"]:
            raise DataError(f"{file} is damaged: its checksum is wrong. Copy or save it again.")
        self._index = arrays_of(data, str(file))
        self._names = self._strings("names")

    def table(self) -> Table:
        manifest, index = self._manifest, self._index
        columns = {name: self._column(name, entry) for name, entry in manifest["fields"].items()}
        origin = Origin(
            self._source,
            names=self._strings("paths") if "utf8/paths" in index else None,
            license=manifest["license"],
            citation=manifest["citation"],
            parts=index.get("parts"),
            format=NAME,
            is_split=manifest["is_split"],
        )
        selection = Selection(manifest["rows"], (index["order"],) if "order" in index else ())
        metadata = Metadata.of({n: self._values(f"metadata/{n}") for n in manifest["metadata"]})
        names = column_of(self._names)
        lengths = {len(each) for each in (names, *columns.values(), *metadata.columns.values())}
        if lengths != {len(range(manifest["rows"]))}:
            raise ValueError("the fields differ in their numbers of rows")
        return Table(columns, origin, manifest["classes"], selection, False, metadata, names)

    def _column(self, name: str, entry: Mapping[str, Any]) -> Column:
        index, manifest = self._index, self._manifest
        parts = {
            key.split("/")[1]: values
            for key, values in index.items()
            if key.startswith("buckets/") and key.split("/", 2)[2] == name
        }
        buckets = BucketIndex(**parts) if parts else None
        identity = Identity(
            entry["fingerprint"], manifest["checksum"], self._names.__getitem__, buckets
        )
        if f"values/{name}" in index or f"utf8/values/{name}" in index:
            return _InIndex(self._values(f"values/{name}"), identity)
        spec = FieldSpec(
            tuple(entry["shape"]),
            dtype_named(entry["dtype"]),
            Kind[entry["kind"].upper()],
            text_field=entry["text_field"],
            empty=index.get(f"empty/{name}"),
            text_encoder=entry["text_encoder"],
            padded=bool(entry["padded"]),
            native=entry.get("native") is True,
        )
        column = ShardedColumn(spec, self._places(name, spec, manifest["shards"]), name, identity)
        if (bounds := index.get(f"captions/{name}")) is not None:
            places = self._places(name, spec, entry["shards_of_captions"])
            identity = identity._replace(name="caption {}".format, buckets=None)
            column.choices = StoredChoices(bounds, ShardedColumn(spec, places, name, identity))
        return column

    def _places(self, field: str, spec: FieldSpec, entries: list[dict[str, Any]]) -> Places:
        members = [self._index[f"{entry['file']}/rows"] for entry in entries]
        places = Places.nowhere(sum(map(len, members)))
        for entry, rows in zip(entries, members, strict=True):
            name, array = entry["file"], entry["fields"][field]
            if (file := self._file(name)).size != entry["bytes"]:
                raise DataError(
                    f"{file} is damaged: it has {file.size:,} bytes, not {entry['bytes']:,}. Copy "
                    "or save it again."
                )
            stored = OutputSpec((None,) * spec.padded + tuple(array["shape"][1:]), spec.dtype.name)
            lengths = self._index.get(f"{name}/lengths/{field}", np.ones_like(rows))
            sums = self._index[f"{name}/crc32/{field}"]
            _check_fits(stored, spec, lengths)
            shard = SavedShard(file, array["offset"], field, stored, lengths, sums)
            places.add(shard, rows, np.arange(len(rows), dtype=np.int64))
        return places

    def _values(self, key: str) -> Column:
        if key in self._index:
            return column_of(self._index[key])
        texts, count = column_of(self._strings(key)), self._manifest["rows"]
        entry = self._manifest["fields"].get(key.removeprefix("values/"), {})
        for frames in entry.get("shape", ()):  # each frame of a clip has a text
            starts = Selection(count, (range(0, len(texts), frames),))
            return ClipColumn(texts, ClipWindows(Selection(len(texts)), starts, frames))
        return texts

    def _strings(self, key: str) -> Strings:
        return Strings(self._index[f"utf8/{key}"], self._index[f"bounds/{key}"])

    def _file(self, name: str) -> File:
        if name in self._numbers:
            return self._files[self._numbers[name]]
        if "/" in name or (file := self._files.find(name)) is None:
            raise DataError(f"{self._source} lacks its file {name}. Copy or save it again.")
        return file


def _check_fits(stored: OutputSpec, spec: FieldSpec, lengths: Slots) -> None:
    """The kernels check no bounds."""
    sides = zip(stored.shape, spec.shape, strict=True)
    if (
        spec.dtype.name not in CODES
        or not all(type(side) is int and side > 0 for side in stored.shape[spec.padded :])
        or (spec.kind == Kind.LATENT and len(spec.shape) < 2)
        or (spec.padded and None in spec.shape)
        or not all(own in (None, side) or side is None for own, side in sides)
        or (spec.padded and not lengths.max() <= spec.shape[0] <= MAX_ROW_BYTES // stored.item_size)
    ):
        raise ValueError(f"a shard has rows of {stored.shape}, not {spec.dtype} {spec.shape}")


def _manifest_in(file: File) -> dict[str, Any]:
    try:
        manifest = dict(json.loads(file.read(0, file.size)))
        if manifest["version"] > VERSION:
            raise DataError(
                f"{file} has version {manifest['version']} of the saved format, but this pixfeed "
                f"reads up to version {VERSION}. Upgrade pixfeed."
            )
        if manifest["checksum"] != checksum(manifest):
            raise ValueError("its checksum is wrong")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(f"{file} is damaged ({error}). Copy or save it again.") from error
    return manifest
