"""A digest of each row that stays the same wherever the row lies, and changes with its values.

Any column's rows can be read and hashed. Image and video files, their resizes and their clips have
a quicker way, which decodes nothing. Users' latents are found by the digests, so these are final.
"""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.cache import CachedColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._dataset.columns.resized import BucketedColumn, ResizedColumn
from pixfeed._dataset.columns.selected import ClipColumn
from pixfeed._dataset.columns.videos import VideoClipColumn, VideoFileColumn
from pixfeed._dataset.underlying import underlying
from pixfeed._image.decoding import Decoding
from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.cache_folder import cache_folder
from pixfeed._io.keyed_store import KeyedStore, Keys, sound_rows
from pixfeed._io.shards import Items, OutputSpec
from pixfeed._transforms.lazy.sources import grouped
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.bad_rows import isolate_bad_rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError
from pixfeed._util.limits import MAX_PIXELS
from pixfeed._util.progress import progress
from pixfeed._util.ranks import cores_of_this_rank
from pixfeed._util.threads import ordered_map

_BATCH = 64  # rows
_REMEMBERED_AT_ONCE = 1 << 16  # files
_BLOCK = 1 << 20  # bytes of a video
_MAX_THREADS = 8
_HASHES = {"hash": OutputSpec((2,), "uint64")}


class RowDigests(NamedTuple):
    originals: Keys  # of the rows as the source has them
    prepared: Keys  # of the rows as the column gives them


def row_digests(column: Column, rows: Rows) -> RowDigests:
    originals, prepared = _digests(column, rows)
    if column.spec.is_pixels and len(column.spec.shape) >= 3:  # rows may be held to one size
        prepared = _combined(prepared, column.spec.dtype.name, column.sizes(rows))
    else:
        prepared = _combined(prepared, column.spec.dtype.name)
    return RowDigests(originals, prepared)


def _digests(column: Column, rows: Rows) -> RowDigests:
    originals, prepared = np.zeros((2, len(rows), 2), np.uint64)
    for each, places, own in underlying(column, rows, _is_cache_of_items):
        originals[places], prepared[places] = _QUICKER.get(type(each), _of_values)(each, own)
        if (bad := ~originals[places].any(axis=1)).any():  # these count by their place
            where = digest(each.fingerprint(), each.source_version())
            keys = _hashes(f"{where} {row}".encode() for row in own[bad].tolist())
            originals[places[bad]] = prepared[places[bad]] = keys
    return RowDigests(originals, prepared)


def _is_cache_of_items(column: Column, rows: Rows) -> bool:
    """The user's code may be slow or random, so what counts is what the cache has of it."""
    if type(column) is not CachedColumn or not column.runs_user_code:
        return False
    return all(type(each) not in _QUICKER for each, _, _ in underlying(column, rows))


def _of_values(column: Column, rows: Rows) -> RowDigests:
    def hashed(some: Rows) -> Keys:
        if not column.spec.dtype.hasobject:
            values = column.each(some) if column.spec.is_pixels else column.read(some)
            return _hashes(f"{row.dtype.str}{row.shape}".encode() + row.tobytes() for row in values)
        texts = column.read(some).reshape(len(some), -1).tolist()
        return _hashes(b"\xff".join(t.encode("utf-8", "surrogatepass") for t in e) for e in texts)

    keys = np.zeros((len(rows), 2), np.uint64)
    buckets = column.buckets.of_row[rows] if column.buckets else np.zeros(len(rows))
    for _, places in grouped(buckets.astype(np.int64)):
        keys[places] = _in_batches(hashed, rows[places], max(_BATCH, column.rows_per_chunk))
    return RowDigests(keys, keys)


def _of_image_files(column: ImageFileColumn, rows: Rows) -> RowDigests:
    hashes = _file_hashes(column.files, rows, lambda some: _hashes(column.files.read(some)), _BATCH)
    return RowDigests(hashes, _combined(hashes, _decoded_as(column.decoding, column.spec)))


def _of_video_files(column: VideoFileColumn, rows: Rows) -> RowDigests:
    def hashed(one: Rows) -> Keys:
        whole = hashlib.sha256()
        with column._files.open(int(one[0])) as stream:
            while block := stream.read(_BLOCK):
                whole.update(block)
        return np.frombuffer(whole.digest()[:16], "<u8").reshape(1, 2)

    hashes = _file_hashes(column._files, rows, hashed, 1)
    step = "video " + _decoded_as(column._decoding, column.spec)
    return RowDigests(hashes, _combined(hashes, step))


def _decoded_as(decoding: Decoding, spec: FieldSpec) -> str:
    """The limit on pixels changes no value. A mask's channels depend on the other files."""
    return digest(*dataclasses.replace(decoding, max_pixels=MAX_PIXELS).identity(), spec.shape[-1])


def _of_resized(column: ResizedColumn, rows: Rows) -> RowDigests:
    originals, inner = _digests(column.inner, rows)
    resizing = column._resizing
    sizes = np.full((len(rows), 2), resizing.size, np.int64)
    if isinstance(column, BucketedColumn):
        sizes = column.sizes(rows)
        checks = isolate_bad_rows(column._assignment.check, rows)
        bad = [some for some, outcome in checks if isinstance(outcome, DataError)]
        originals[np.isin(rows, bad)] = 0
    steps = _chosen(resizing._asdict() | {"size": None}, resizing._field_defaults)
    return RowDigests(originals, _combined(inner, steps, sizes))


def _of_clips(column: ClipColumn, rows: Rows) -> RowDigests:
    frames, places = np.unique(column._windows.frames(rows), return_inverse=True)
    originals, prepared = (
        _combined(keys[places].reshape(len(rows), -1), "clip")
        for keys in _digests(column.inner, frames)
    )
    return RowDigests(originals, prepared)


def _of_video_clips(column: VideoClipColumn, rows: Rows) -> RowDigests:
    windows = column._windows
    videos, places = np.unique(windows.videos[rows], return_inverse=True)
    originals, inner = _digests(column.inner, videos)
    if windows.fps is not None:  # the frames then depend on their times
        timelines = map(column.inner.timeline, videos.tolist())
        times = (f"{each.tick} {each.times.tolist()}" if each else "" for each in timelines)
        inner = np.hstack([inner, _hashes(text.encode() for text in times)])
    spans = np.stack([windows.starts[rows], windows.lengths[rows]], axis=1)
    return RowDigests(originals[places], _combined(inner[places], f"clip at {windows.fps}", spans))


# By the very class, since a subclass may change the values.
_QUICKER: dict[type[Column], Callable[[Any, Rows], RowDigests]] = {
    ImageFileColumn: _of_image_files,
    ResizedColumn: _of_resized,
    BucketedColumn: _of_resized,
    ClipColumn: _of_clips,
    VideoFileColumn: _of_video_files,
    VideoClipColumn: _of_video_clips,
}


def _file_hashes(members: ByteRows, rows: Rows, hashed: Callable[[Rows], Keys], batch: int) -> Keys:
    """They are remembered by each file's path, size and time."""
    store = KeyedStore(cache_folder() / "hashes" / "files", {})
    versions = _hashes(text.encode("utf-8", "surrogatepass") for text in members.versions(rows))
    hashes = np.zeros_like(versions)
    with contextlib.suppress(DataError):  # a damaged store costs only time
        for shard, places, slots in store.find(versions).by_shard():
            by_slot = np.zeros((slots.max() + 1, 2), np.uint64)
            for sound, found in sound_rows(shard, slots):
                by_slot[sound] = found["hash"].gathered()
            hashes[places] = by_slot[slots]
    left = np.flatnonzero(~hashes.any(axis=1))
    for start in range(0, len(left), _REMEMBERED_AT_ONCE):
        some = left[start : start + _REMEMBERED_AT_ONCE]
        hashes[some] = _in_batches(hashed, rows[some], batch)
        with contextlib.suppress(DataError):
            store.put(versions[some], _HASHES, {"hash": Items.packed(hashes[some])})
    return hashes


def _in_batches(hashed: Callable[[Rows], Keys], rows: Rows, size: int) -> Keys:
    """What `hashed` gives, and zeros for the rows that cannot be read."""

    def batch(start: int) -> Keys:
        outcomes = isolate_bad_rows(hashed, rows[start : start + size])
        zeros = np.zeros((1, 2), np.uint64)
        return np.concatenate([zeros if isinstance(e, DataError) else e for _, e in outcomes])

    starts, found = range(0, len(rows), size), []
    threads = min(cores_of_this_rank(), _MAX_THREADS) if len(starts) > 1 else 0
    with progress("Hashing", len(rows)) if threads else contextlib.nullcontext(int) as advance:
        for keys in ordered_map(batch, starts, threads):
            found.append(keys)
            advance(len(keys))
    return np.concatenate(found)


def _chosen(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Leaves out what has its default, so that a new option changes no digest."""
    chosen = ((n, v) for n, v in values.items() if n not in defaults or v != defaults[n])
    return digest(*sorted(chosen))


def _combined(keys: Keys, step: str, numbers: NDArray[np.int64] | None = None) -> Keys:
    words = keys if numbers is None else np.hstack([keys, numbers.astype(np.uint64)])
    prefix = step.encode()
    return _hashes(prefix + row for row in _rows_as_bytes(words.astype("<u8")))


def _rows_as_bytes(words: NDArray[Any]) -> Iterator[bytes]:
    data, size = words.tobytes(), words.shape[1] * words.itemsize
    return (data[start : start + size] for start in range(0, len(data), size))


def _hashes(items: Iterable[bytes | memoryview]) -> Keys:
    data = bytearray().join(hashlib.sha256(item).digest()[:16] for item in items)
    return np.frombuffer(data, "<u8").reshape(-1, 2)
