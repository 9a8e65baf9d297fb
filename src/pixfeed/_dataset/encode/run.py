"""Sees to it that some rows of a column are stored: found, taken over, or else encoded."""

import contextlib
import contextvars
import os
from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.encode.encoder import Encoder
from pixfeed._dataset.encode.job import ChangedShapeError, ChangedValuesError, EncodeJob, Shapes
from pixfeed._dataset.encode.uses import User, use_name, used_keys
from pixfeed._dataset.fill.job import Faults, Piece
from pixfeed._dataset.fill.run import good_runs, run_pieces
from pixfeed._dataset.table import Origin
from pixfeed._io.cache_entries import list_entries, remove
from pixfeed._io.cache_folder import cache_folder, check_room, note_use
from pixfeed._io.keyed_store import KeyedStore, Keys, positions, remove_with_note, sound_rows
from pixfeed._io.latent_folder import LatentFolder
from pixfeed._io.shards import Places, Shard
from pixfeed._transforms.lazy.sources import grouped
from pixfeed._transforms.spec import Rows
from pixfeed._util.digest import OTHER_FINGERPRINTS, digest
from pixfeed._util.errors import DataError, Message, warn
from pixfeed._util.progress import progress

_PIECES = 512  # about, at most: each may cost a Ray worker the loading of the model
_SMALLEST_PIECE = 4  # batches, so that reading runs ahead of the encoder

Flags = NDArray[np.bool_]


class Run:
    """One call of `data.encode`. `taken` are the names that no output may have."""

    def __init__(
        self, encoder: Encoder, source: Column, origin: Origin, place: str, taken: Collection[str]
    ) -> None:
        self._encoder, self._origin, self._place, self._taken = encoder, origin.source, place, taken
        self._user = User.of(origin, source.runs_user_code)
        transforms = encoder.describe_transforms()
        # Users' latents and saved states depend on these digests, so they never change.
        how = source.spec.kind, encoder.field, encoder.key, tuple(transforms)
        how_all = *how, encoder.mirrors, encoder.axes
        self.recipe = digest(source.fingerprint(), *how_all)
        self.source_version = digest(source.source_version())
        about = {"key": encoder.key, "field": encoder.field, "transforms": transforms}
        path = cache_folder() / "latents" / digest(*how_all)
        self._store = KeyedStore(path, about | {"mirrors": encoder.mirrors, "axes": encoder.axes})
        self._old = LatentFolder(self.recipe, self.source_version)
        if not self._old.exists() and self._old.has_siblings():
            # Large Parquet shards behind a URL had another fingerprint then.
            (context := contextvars.copy_context()).run(OTHER_FINGERPRINTS.set, True)
            former = digest(context.run(source.fingerprint), *how_all)
            if (old := LatentFolder(former, self.source_version)).exists():
                self.recipe, self._old = former, old
        self.shapes = Shapes(source.spec.is_pixels)
        self.has_encoded = False
        self._store.forget_damaged()

    @property
    def has_old_folder(self) -> bool:
        return self._old.exists()

    def places(self, source: Column, rows: Rows, old_name: str | None, encodes: bool) -> Places:
        """Where these sorted rows are stored. `old_name` is their bucket in a version 1 folder."""
        use = self._store.path / use_name(self._user, source, self.source_version, rows)
        keys = used_keys(use, self._user, source, rows)
        old = Places.nowhere(len(rows))
        if old_name and self.has_old_folder:
            old = self._take_over(self._old_places(source, rows, old_name), keys)
        places = old.or_else(self._store.find(keys))
        self._check_shapes(source, rows, places)
        if places.absent.any() and encodes and self._encoder.fn is not None:
            try:
                self._encode(source, rows, keys, places.absent)
            except ChangedValuesError:
                remove_with_note(use)  # so that the next call makes the keys anew
                raise
            places = old.or_else(self._store.find(keys))
            self._check_shapes(source, rows, places)  # other processes have had their share
        self._note_use()
        return places

    def take_over_hidden(self, source: Column, hidden: Rows) -> None:
        """Copies the rows that the view leaves out, so that the version 1 folder may go."""
        if self.has_old_folder and len(hidden):
            rows = hidden[~self._old_places(source, hidden, "all").absent]
            if len(rows):
                self.places(source, rows, "all", encodes=False)

    def faults(self, source: Column, absent: Rows) -> Faults:
        """What is wrong with each of these rows. It is an error if any could have been encoded."""
        faults = Faults()
        for row in absent[:, np.newaxis]:
            if good_runs(source.read, row, faults):
                earlier = self._old.earlier()
                raise DataError(
                    f"Nothing is encoded of {source.name(int(row[0]))} with the key "
                    f"{self._encoder.key!r} and these arguments in {self._store.path}. "
                    + (
                        "Call data.encode again."
                        if self._encoder.fn
                        else "Give data.encode the encoder in place of None."
                    )
                    + (f" {self._moved(earlier, 'rename that folder')}" if earlier else "")
                )
        return faults

    def _encode(self, source: Column, rows: Rows, keys: Keys, absent: Flags) -> None:
        is_first = not self.shapes.first
        if is_first and (earlier := self._old.earlier()):
            warn(f"Encoding anew. {self._moved(earlier, 'stop this, and rename that folder')}")
        distinct = positions(keys, keys) == np.arange(len(keys))
        job = EncodeJob(self._encoder, self._store, source, rows, keys, self.shapes, self._taken)
        job.rows_to_come = int((absent & distinct).sum())
        pieces = list(self._pieces(source, rows[distinct], absent[distinct]))
        self.has_encoded = True
        try:
            run_pieces(job, pieces, self._place, f"Encoding {self._origin}", int(distinct.sum()))
        except ChangedShapeError as error:
            if is_first:  # its first shape is no likelier to be right than its last
                self._discard(keys)
            else:
                error.add_note(f"The earlier rows are in {self._store.path}.")
            raise
        finally:
            self._note_use()

    def _pieces(self, source: Column, rows: Rows, absent: Flags) -> Iterator[Piece]:
        """The same pieces on every rank, however far the others have come."""
        batch_size = self._encoder.batch_size
        size = batch_size * max(_SMALLEST_PIECE, len(rows) // (batch_size * _PIECES))
        name = digest(self.recipe, self.source_version, source.fingerprint())
        for _, places in grouped(_buckets(source, rows)):
            for some in np.split(places, range(size, len(places), size)):
                if absent[some].any():
                    yield Piece(name, rows[some])

    def _check_shapes(self, source: Column, rows: Rows, places: Places) -> None:
        buckets = _buckets(source, rows)
        for shard, own, _ in places.by_shard():
            for bucket in np.flatnonzero(np.bincount(buckets[own])).tolist():
                row = rows[own[(buckets[own] == bucket).argmax()]]
                self.shapes.check(bucket, shard.specs, source.name(int(row)))

    def _take_over(self, old: Places, keys: Keys) -> Places:
        """Copies rows from the version 1 folder, and gives those that are to be read there.

        Equal rows were encoded apart then, and a resumed run must get the bits that it had.
        """
        is_new = self._store.find(keys).absent
        todo = [(s, own[is_new[own]], slots[is_new[own]]) for s, own, slots in old.by_shard()]
        if todo := [each for each in todo if len(each[1])]:
            try:
                self._copy(todo, keys)
            except DataError as error:
                if os.access(self._old.path, os.W_OK):
                    warn(Message(error, "Until then, a change to the data encodes all rows anew."))
                return old
            is_new = self._store.find(keys).absent
        sound = Places.nowhere(len(keys))
        for shard, own, slots in () if self._old.is_damaged() else old.by_shard():
            sound.add(shard, own[~is_new[own]], slots[~is_new[own]])
        return sound

    def _copy(self, parts: list[tuple[Shard, Rows, Rows]], keys: Keys) -> None:
        size = sum(len(own) * s.item_size for shard, own, _ in parts for s in shard.specs.values())
        check_room(size, f"the latents of {self._old.path}", "go on without a copy")
        with progress("Taking over latents", sum(len(own) for _, own, _ in parts)) as advance:
            for shard, own, slots in parts:
                for sound, values in sound_rows(shard, slots):
                    self._store.put(keys[own[slots.searchsorted(sound)]], shard.specs, values)
                    advance(len(sound))

    def _old_places(self, source: Column, rows: Rows, name: str) -> Places:
        places = Places.nowhere(len(rows))
        for bucket, own in grouped(_buckets(source, rows)):
            slots, length, members = rows[own], len(source), None
            if source.buckets:
                name = "x".join(map(str, source.buckets.sizes[bucket].tolist()))
                members = source.buckets.members[bucket]
                slots, length = members.searchsorted(slots), len(members)
            if (shard := self._old.shard(name, length, members)) is not None:
                present = shard.present(slots)
                places.add(shard, own[present], slots[present])
        return places

    def _discard(self, keys: Keys) -> None:
        with contextlib.suppress(DataError):
            with self._store.locked():
                for shard in self._store.shards():
                    shard.forget(np.flatnonzero(positions(shard.keys, keys) >= 0))
            if not any(shard.keys.any() for shard in self._store.shards()):
                name = f"latents/{self._store.path.name}"
                for entry in (entry for entry in list_entries() if entry.name == name):
                    remove(entry)

    def _note_use(self) -> None:
        if (path := self._store.path / "description.json").exists():
            note_use(path, self._origin, f"{self._encoder.field} encoded by {self._encoder.key}")

    def _moved(self, earlier: object, remedy: str) -> str:
        return (
            f"{self._origin} has been edited, moved or copied since {earlier} was encoded. If its "
            f"content is the same, {remedy} to {self._old.path.name}."
        )


def _buckets(source: Column, rows: Rows) -> Rows:
    return source.buckets.of_row[rows].astype(np.int64) if source.buckets else np.zeros_like(rows)
