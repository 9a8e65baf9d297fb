"""Rows that are found by a key, in append-only shards of the cache folder.

A shard holds the rows of one shape. `<id>.<n>.rows` has the values of output n, end to end.
`<id>.index` has a line of JSON with the shapes, and then a record for each row. Values reach the
disk before their records, so a kill or a full disk loses only rows that were not yet stored.

The store's lock only saves work, as it may not span machines. What keeps two writers out of one
shard is the file `<id>.writing`. A killed writer leaves it, and others then begin a new shard.

Users' latents lie in such folders, so every later release must read them.
"""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.cache_folder import NOTES, cache_folder, check_room, note_use, stored, unwritable
from pixfeed._io.locks import lock_path, locked
from pixfeed._io.mapping import map_file
from pixfeed._io.row_store import write_at
from pixfeed._io.shards import (
    Items,
    OutputSpec,
    OutputSpecs,
    Places,
    Shard,
    Slots,
    as_bytes,
    failing,
)
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError
from pixfeed._util.lazy import lazy

VERSION = 2
_COPIED_AT_ONCE = 1 << 26  # bytes

Keys = NDArray[np.uint64]  # (rows, 2): 128 bits for each row


def positions(keys: Keys, among: Keys) -> NDArray[np.int64]:
    """Where each key first stands among the others, or -1."""
    # A table of the keys' low bits leaves few candidates to sort when few keys are asked for.
    mask = np.uint64((8 << len(keys).bit_length()) - 1)
    wanted = np.zeros(int(mask) + 1, bool)
    wanted[keys[:, 0] & mask] = True
    candidates = np.flatnonzero(wanted[among[:, 0] & mask])
    candidates = candidates[among[candidates, 0].argsort(kind="stable")]
    high, low = among[candidates, 0], among[candidates, 1]
    found, left = np.full(len(keys), -1, np.int64), keys[:, 0].argsort()
    at = high.searchsorted(keys[left, 0])
    while len(left):  # more than once only if two keys share their first half
        left, at = left[at < len(high)], at[at < len(high)]
        same_high, same_low = high[at] == keys[left, 0], low[at] == keys[left, 1]
        found[left[same_high & same_low]] = candidates[at[same_high & same_low]]
        left, at = left[same_high & ~same_low], at[same_high & ~same_low] + 1
    return found


class KeyedShard(Shard):
    """The rows that a shard had when it was opened. A forgotten row has zeros for a key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as stream:
            header = stream.readline(1 << 20)
            self.specs = _parsed(header, path)
            index = map_file(stream.fileno(), os.fstat(stream.fileno()).st_size)
        each = (len(self.specs),)
        record = [("key", "<u8", (2,)), ("start", "<i8", each), ("length", "<u4", each)]
        dtype = np.dtype([*record, ("sum", "<u4", each)])
        self._header_size = len(header)
        count = (len(index) - len(header)) // dtype.itemsize  # a kill may leave half a record
        self._records = np.ndarray(count, dtype, index, len(header))
        self.keys: Keys = self._records["key"]
        self.files = {name: path.with_suffix(f".{n}.rows") for n, name in enumerate(self.specs)}
        # Mapped now, so that a run goes on even if the cache is pruned.
        self._arrays = {n: s.items_in(_mapped(self.files[n])) for n, s in self.specs.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_again, (self.path,)

    def read(self, output: str, slots: Slots) -> tuple[Items, Slots]:
        starts, lengths, sums, checked = self._outputs[output]
        items = Items(self._arrays[output], starts[slots], lengths[slots])
        return items, failing(items, slots, sums, checked)

    def lengths(self, output: str, slots: Slots) -> NDArray[np.int64]:
        return np.asarray(self._outputs[output][1][slots])

    def damage(self, output: str, row: str) -> DataError:
        with contextlib.suppress(OSError):
            self.path.with_suffix(".damaged").touch()
        return DataError(
            f"What was encoded of {row} is damaged in {self.files[output]}. Call data.encode "
            "again, which then checks all rows and encodes the damaged ones anew."
        )

    def damaged_slots(self) -> Slots:
        every = np.arange(len(self.keys), dtype=np.int64)
        return np.unique(np.concatenate([self.read(name, every)[1] for name in self.specs]))

    def bytes_of(self, slots: Slots) -> int:
        return sum(int(self.lengths(n, slots).sum()) * s.item_size for n, s in self.specs.items())

    def append(self, keys: Keys, rows: Mapping[str, Items]) -> bool:
        """Adds the rows, unless another process is adding some. Nothing stored is written over."""
        try:
            (mark := self.path.with_suffix(".writing")).touch(exist_ok=False)
        except FileExistsError:
            return False
        try:
            note_use(mark)
            KeyedShard(self.path)._append(keys, rows)  # it may have grown since it was opened
        finally:
            remove_with_note(mark)
        return True

    def _append(self, keys: Keys, rows: Mapping[str, Items]) -> None:
        records = np.zeros(len(keys), self._records.dtype)
        records["key"] = keys
        for number, (name, spec) in enumerate(self.specs.items()):
            items = Items.packed(rows[name].gathered(), rows[name].lengths)
            note_use(path := self.files[name])
            first = -(-path.stat().st_size // spec.item_size) if path.exists() else 0
            _write(path, as_bytes(items.array), first * spec.item_size)
            records["start"][:, number] = first + items.starts
            records["length"][:, number] = items.lengths
            records["sum"][:, number] = items.checksums() ^ _salts(keys)
        _write(self.path, records.view(np.uint8), self._header_size + self._records.nbytes)

    def forget(self, slots: Slots) -> None:
        with self.path.open("r+b", buffering=0) as stream:
            for offset in (self._header_size + slots * self._records.itemsize).tolist():
                write_at(stream.fileno(), memoryview(bytes(16)), offset)

    def remove(self) -> None:
        marks = map(self.path.with_suffix, (".damaged", ".writing"))
        for path in self.path, *marks, *self.files.values():
            remove_with_note(path)

    @lazy
    def _outputs(self) -> dict[str, tuple[NDArray[Any], ...]]:
        """Each row's start, length and checksum, and whether it has been checked."""
        records, salts = self._records, _salts(self.keys)
        return {
            name: (
                records["start"][:, number].astype(np.int64),
                records["length"][:, number].astype(np.int64),
                records["sum"][:, number] ^ salts,
                np.zeros(len(records), bool),
            )
            for number, name in enumerate(self.specs)
        }


class KeyedStore:
    """Any number of processes read and extend it at once. It keeps no state of its own."""

    def __init__(self, path: Path, about: Mapping[str, Any]) -> None:
        self.path = path
        self._about = dict(about)  # for people

    def shards(self) -> Iterator[KeyedShard]:
        for path in sorted(self.path.glob("*.index")):
            try:
                shard = KeyedShard(path)
            except FileNotFoundError:  # it is being pruned
                continue
            except OSError as error:
                raise DataError(f"Cannot read {path}: {error.strerror}. Check its mode.") from error
            yield shard

    def find(self, keys: Keys) -> Places:
        return _places(keys, list(self.shards()))

    def put(self, keys: Keys, specs: OutputSpecs, rows: Mapping[str, Items]) -> None:
        """Keeps what is there: encoders seldom repeat every bit, and a run may be reading it."""
        with self.locked():
            shards = list(self.shards())
            new = _places(keys, shards).absent & (positions(keys, keys) == np.arange(len(keys)))
            if new.any():
                rows = {name: items.take(new) for name, items in rows.items()}
                self._append(keys[new], specs, rows, shards)

    def forget_damaged(self) -> None:
        """Checks all rows of the shards in which damage was met. Others are checked when used."""
        if any(self.path.glob("*.damaged")) and os.access(self.path, os.W_OK):
            with self.locked():
                for shard in self.shards():
                    if (mark := shard.path.with_suffix(".damaged")).exists():
                        shard.forget(shard.damaged_slots())
                        mark.unlink()

    def drop(self, keys: Keys) -> None:
        """Frees the room of these rows, by copying the others into new shards."""
        with self.locked() as is_held:
            if not is_held:
                raise DataError(f"Another process is writing {self.path}. Prune it later.")
            for shard in list(self.shards()):
                stays = shard.keys.any(axis=1) & (positions(shard.keys, keys) < 0)
                if stays.all():
                    continue
                if stays.any():
                    self._copy(shard, np.flatnonzero(stays))
                shard.remove()

    @contextlib.contextmanager
    def locked(self) -> Iterator[bool]:
        """Gives False if the holder of the lock has stored nothing for too long."""
        text = json.dumps({"version": VERSION, **self._about}, indent=1) + "\n"
        description = self.path / "description.json"
        stored(str(description), lambda out: _write_text(out, text))
        try:
            with locked(lock_path(description), self._sizes) as is_held:
                yield is_held
        except OSError as error:
            raise unwritable(error) from error

    def _copy(self, shard: KeyedShard, slots: Slots) -> None:
        check_room(shard.bytes_of(slots), f"the rows that stay in {shard.path}", "prune nothing")
        copy = self._new_shard(shard.specs)
        try:
            for some, rows in sound_rows(shard, slots):
                self._append(shard.keys[some], shard.specs, rows, [copy])
        except BaseException:
            copy.remove()
            raise

    def _sizes(self) -> list[int]:
        with contextlib.suppress(FileNotFoundError):  # it is being pruned
            return sorted(path.stat().st_size for path in self.path.glob("*.index"))
        return []

    def _append(
        self, keys: Keys, specs: OutputSpecs, rows: Mapping[str, Items], shards: list[KeyedShard]
    ) -> None:
        """To the first of these shards that can take the rows, or else to a new one."""
        while not any(shard.specs == specs and shard.append(keys, rows) for shard in shards):
            shards = [self._new_shard(specs)]

    def _new_shard(self, specs: OutputSpecs) -> KeyedShard:
        """Its name is never used again, so a slot in it always means the same row."""
        outputs = {name: spec._asdict() for name, spec in specs.items()}
        header = {"version": VERSION, "outputs": outputs, "checksum": digest(json.dumps(outputs))}
        line = json.dumps(header)
        line += " " * (-(len(line) + 1) % 64) + "\n"
        path = stored(str(self.path / f"{uuid.uuid4().hex}.index"), lambda o: _write_text(o, line))
        lock_path(path).unlink(missing_ok=True)
        return KeyedShard(path)


def sound_rows(shard: Shard, slots: Slots) -> Iterator[tuple[Slots, dict[str, Items]]]:
    """The undamaged ones of these rows, some at a time."""
    sizes = (s.item_size * int(shard.lengths(n, slots).max()) for n, s in shard.specs.items())
    step = max(_COPIED_AT_ONCE // max(sum(sizes), 1), 1)
    for some in np.split(slots, range(step, len(slots), step)):
        found = {name: shard.read(name, some) for name in shard.specs}
        good = ~np.isin(some, np.concatenate([damaged for _, damaged in found.values()]))
        if good.any():
            yield some[good], {name: items.take(good) for name, (items, _) in found.items()}


def remove_with_note(path: Path) -> None:
    path.unlink(missing_ok=True)
    with contextlib.suppress(OSError, ValueError):
        (cache_folder() / NOTES / path.relative_to(cache_folder())).unlink()


def _places(keys: Keys, shards: list[KeyedShard]) -> Places:
    """It lists only the shards that have any of the keys."""
    found = positions(keys, np.concatenate([keys[:0], *(shard.keys for shard in shards)]))
    starts = np.cumsum([0, *(len(shard.keys) for shard in shards)])
    numbers = starts.searchsorted(found, "right").astype(np.int32)  # 0 where a key is absent
    places = Places.nowhere(len(keys))
    for shard, rows, slots in Places([*shards], numbers, found - starts[numbers - 1]).by_shard():
        places.add(shard, rows, slots)
    return places


def _write_text(out: Any, text: str) -> None:
    out.write(text.encode("ascii"))


def _salts(keys: Keys) -> NDArray[np.uint32]:
    """They tie each checksum to its key."""
    return (keys[:, 0] ^ keys[:, 1]).astype(np.uint32)


def _open_again(path: Path) -> KeyedShard:
    try:
        return KeyedShard(path)
    except FileNotFoundError as error:
        raise DataError(f"{path} has been pruned. Call data.encode again.") from error


def _parsed(header: bytes, path: Path) -> OutputSpecs:
    try:
        content = json.loads(header)
        if content["version"] > VERSION:
            raise DataError(
                f"{path} has version {content['version']} of the latents' format, but this "
                f"pixfeed reads up to version {VERSION}. Upgrade pixfeed."
            )
        if content["checksum"] != digest(json.dumps(content["outputs"])) or len(header) % 64:
            raise ValueError("its checksum is wrong")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(
            f"{path} is damaged ({error}). Restore it, or delete it and call data.encode again."
        ) from error
    return {
        name: OutputSpec(tuple(spec["shape"]), spec["dtype"], spec["axes"])
        for name, spec in content["outputs"].items()
    }


def _mapped(path: Path) -> NDArray[np.uint8]:
    with contextlib.suppress(FileNotFoundError), path.open("rb", buffering=0) as stream:
        if size := os.fstat(stream.fileno()).st_size:
            return map_file(stream.fileno(), size)
    return np.empty(0, np.uint8)


def _write(path: Path, data: NDArray[np.uint8], offset: int) -> None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666)
    try:
        write_at(descriptor, data.reshape(-1).data, offset)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
