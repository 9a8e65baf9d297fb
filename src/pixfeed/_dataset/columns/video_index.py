"""Indexes video files. That reads each whole, so what is found of a file is kept on its own too."""

import contextlib
import hashlib
from functools import partial

import numpy as np

from pixfeed._image.decoding import DecodeError, Decoding
from pixfeed._image.video.reading import timeline_of
from pixfeed._image.video.timeline import Timeline
from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.cache_folder import cache_folder
from pixfeed._io.index import Index, stored_index
from pixfeed._io.keyed_store import KeyedStore, Keys, sound_rows
from pixfeed._io.packed import Spans
from pixfeed._io.shards import Items, OutputSpec
from pixfeed._transforms.lazy.videos import VideoIndex
from pixfeed._util.cores import usable_cores
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError, DataError
from pixfeed._util.progress import progress
from pixfeed._util.threads import ordered_map
from pixfeed._util.version import VERSION

_MAX_THREADS = 16
_STORED_AT_ONCE = 4096  # timelines, which is the most that an interruption loses
_SPECS = {"timeline": OutputSpec((None,), "uint8")}


def video_index(files: ByteRows, decoding: Decoding, source: str) -> VideoIndex:
    key = digest("videos", files.fingerprint(), files.source_version(), *decoding.identity())
    arrays = stored_index(key, partial(_build, files, decoding), source)
    entries = Spans(arrays["entries"], arrays["starts"], arrays["stops"])
    return VideoIndex(arrays["shapes"], entries)


def _build(files: ByteRows, decoding: Decoding) -> Index:
    store = KeyedStore(cache_folder() / "timelines" / digest(VERSION, *decoding.identity()), {})
    keys = _keys(files)
    timelines, faults = _stored(store, keys), {}
    left = [row for row in range(len(files)) if row not in timelines]
    threads = min(2 * usable_cores(), _MAX_THREADS)
    with progress("Indexing the videos", len(left)) as advance:
        for start in range(0, len(left), _STORED_AT_ONCE):
            rows, found = left[start : start + _STORED_AT_ONCE], {}
            outcomes = ordered_map(partial(_scan, files, decoding), rows, threads)
            for row, outcome in zip(rows, outcomes, strict=True):
                if isinstance(outcome, Timeline):
                    found[row] = outcome.packed()
                else:
                    faults[row] = outcome.encode(errors="replace")
                advance(1)
            _store(store, keys, found)
            timelines |= found
    shapes = np.zeros((len(files), 4), np.int64)
    for row, packed in timelines.items():
        timeline = Timeline.unpacked(packed)
        shapes[row] = timeline.length, timeline.height, timeline.width, 1 if timeline.is_grey else 3
    entries = Spans.of(timelines.get(row) or faults[row] for row in range(len(files)))
    return {
        "shapes": shapes,
        "entries": entries.buffer,
        "starts": entries.starts,
        "stops": entries.stops,
    }


def _scan(files: ByteRows, decoding: Decoding, row: int) -> Timeline | str:
    """A file's timeline, or what is wrong with it."""
    try:
        with files.open(row) as file:
            return timeline_of(file, decoding)
    except (DecodeError, BadRowError) as error:
        return str(error).rstrip(".")


def _keys(files: ByteRows) -> Keys:
    versions = files.versions(np.arange(len(files), dtype=np.int64))
    hashes = (hashlib.sha256(text.encode("utf-8", "surrogatepass")) for text in versions)
    return np.frombuffer(b"".join(each.digest()[:16] for each in hashes), "<u8").reshape(-1, 2)


def _stored(store: KeyedStore, keys: Keys) -> dict[int, bytes]:
    """By row. A damaged store costs only time."""
    timelines: dict[int, bytes] = {}
    with contextlib.suppress(DataError):
        for shard, rows, slots in store.find(keys).by_shard():
            row_of = dict(zip(slots.tolist(), rows.tolist(), strict=True))
            for sound, found in sound_rows(shard, slots):
                for slot, packed in zip(sound.tolist(), found["timeline"].each(), strict=True):
                    timelines[row_of[slot]] = packed.tobytes()
    return timelines


def _store(store: KeyedStore, keys: Keys, timelines: dict[int, bytes]) -> None:
    if timelines:
        spans = Spans.of(timelines.values())
        items = Items(spans.buffer, spans.starts, spans.stops - spans.starts)
        with contextlib.suppress(DataError):  # the index then warns of the cache folder
            store.put(keys[list(timelines)], _SPECS, {"timeline": items})
