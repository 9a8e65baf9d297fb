"""Encodes pieces of rows, and stores what comes of them."""

import time
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.encode.digests import row_digests
from pixfeed._dataset.encode.encoder import Encoder
from pixfeed._dataset.encode.outputs import Reading
from pixfeed._dataset.fill.job import Faults, Piece
from pixfeed._dataset.fill.run import good_runs
from pixfeed._dataset.items import sharing_items
from pixfeed._io.cache_folder import check_room
from pixfeed._io.keyed_store import KeyedStore, Keys
from pixfeed._io.shards import Items, OutputSpec, OutputSpecs
from pixfeed._transforms.spec import Rows
from pixfeed._util.errors import DataError
from pixfeed._util.ranks import cores_of_this_rank
from pixfeed._util.threads import ordered_map

_MAX_READERS = 8
# Storing takes a lock and waits for the disk, so this much is gathered first. A kill loses it.
_SECONDS_UNSTORED, _BYTES_UNSTORED = 5.0, 1 << 26

Encoded = dict[str, Items]


class ChangedShapeError(DataError):
    """The encoder's rows are unlike those that it gave before."""


class ChangedValuesError(DataError):
    """The user's code gave other values for a row than those that its key was made of."""


class Shapes:
    """The first rows of a bucket set its specs, and all others must have them."""

    def __init__(self, is_latent: bool) -> None:
        self.by_bucket: dict[int, OutputSpecs] = {}
        self._is_latent = is_latent

    @property
    def first(self) -> OutputSpecs:
        return next(iter(self.by_bucket.values()), {})

    def check(self, bucket: int, specs: OutputSpecs, row: str) -> None:
        before = self.by_bucket.get(bucket)
        if before is None and (not self.first or _any_size(self.first) == _any_size(specs)):
            self.by_bucket[bucket] = specs
        elif before is None or _without_axes(before) != _without_axes(specs):
            raise ChangedShapeError(
                f"The encoder returned {self._described(specs)} for {row}, but "
                f"{self._described(before or self.first)} for earlier rows. Give all rows one "
                "shape and dtype, or return text as a list of unpadded arrays, and give a changed "
                "encoder a new key."
            )

    def _described(self, specs: OutputSpecs) -> str:
        return " and ".join(
            f"{name!r} as {dtype} {shape[2:] if self._is_latent else shape}"
            + " with a deviation" * (self._is_latent and shape[1] == 2)
            for name, (shape, dtype, _) in specs.items()
        )


class EncodeJob:
    """The encoder runs on the caller's thread, which has its device and its autocast.

    `keys` are those of `rows`, which are sorted. The rows of a piece are of one bucket.
    """

    threads = 0

    def __init__(
        self,
        encoder: Encoder,
        store: KeyedStore,
        source: Column,
        rows: Rows,
        keys: Keys,
        shapes: Shapes,
        taken: Collection[str],
    ) -> None:
        self.gpus = int(encoder.wants_gpu)
        self.rows_to_come = 0  # for the check of the disk's room, at the first batch
        self._encoder, self._store, self._source = encoder, store, source
        self._rows, self._keys, self._shapes, self._taken = rows, keys, shapes, taken

    def run(self, piece: Piece) -> Faults:
        rows, faults = piece.rows[self._store.find(self._keys_of(piece.rows)).absent], Faults()
        waiting: list[tuple[Rows, OutputSpecs, Encoded]] = []
        since, size = time.monotonic(), 0
        try:
            for some, inputs in self._batches(rows, faults):
                specs, encoded = self._encode(some, inputs)
                size += (new := sum(items.array.nbytes for items in encoded.values()))
                if self.rows_to_come:
                    needed, self.rows_to_come = new * self.rows_to_come // len(some), 0
                    check_room(needed, "the encoder's output", "encode fewer rows")
                waiting.append((some, specs, encoded))
                if size > _BYTES_UNSTORED or time.monotonic() - since > _SECONDS_UNSTORED:
                    self._put(waiting)
                    since, size = time.monotonic(), 0
        finally:
            self._put(waiting)
        return faults

    def _keys_of(self, rows: Rows) -> Keys:
        return self._keys[self._rows.searchsorted(rows)]

    def _batches(self, rows: Rows, faults: Faults) -> Iterator[tuple[Rows, Any]]:
        """The readable rows and the encoder's inputs, made ahead on other threads."""

        @sharing_items()
        def make(start: int) -> tuple[Rows, Any]:
            some = rows[start : start + self._encoder.batch_size]
            runs = good_runs(lambda each: (each, self._source.read(each)), some, faults)
            if not runs:
                return some[:0], None
            good, values = (np.concatenate(each) for each in zip(*runs, strict=True))
            if self._source.runs_user_code:
                self._check_keys(good)
            return good, self._encoder.inputs(values, self._source.spec.kind)

        readers = min(cores_of_this_rank(), _MAX_READERS)
        starts = range(0, len(rows), self._encoder.batch_size)
        return (batch for batch in ordered_map(make, starts, readers, readers + 1) if len(batch[0]))

    def _check_keys(self, rows: Rows) -> None:
        """An output under the key of other values would be served to every dataset with those."""
        keys = row_digests(self._source, rows).prepared
        for row in rows[(keys != self._keys_of(rows)).any(axis=1)].tolist():
            raise ChangedValuesError(
                f"Your code gave two different values for {self._source.name(row)}, so it cannot "
                "be encoded. Move random work to the Loader's transforms, or keep one draw with "
                "cache() right after your code. If the row has just changed, encode again."
            )

    def _encode(self, rows: Rows, inputs: list[Any]) -> tuple[OutputSpecs, Encoded]:
        encoder, source, is_latent = self._encoder, self._source, self._source.spec.is_pixels
        names = [source.name(row) for row in rows.tolist()]
        size = tuple(source.sizes(rows[:1])[0].tolist()) if is_latent else None
        bucket = int(source.buckets.of_row[rows[0]]) if source.buckets else 0
        mirrors = []
        for values in inputs:
            try:
                returned = encoder(values)
            except Exception as error:
                error.add_note(f"In the encoder, on the batch that starts with {names[0]}.")
                raise
            axes = {name: spec.axes for name, spec in self._shapes.first.items()}
            outputs = Reading(encoder.field, names, size, encoder.axes, axes).outputs(returned)
            check_names(outputs, self._taken)
            specs = {}
            for name, (array, axes_of_output, lengths) in outputs.items():
                lead = (len(inputs),) if is_latent else (None,) * (lengths is not None)
                specs[name] = OutputSpec(
                    (*lead, *array.shape[1:]), array.dtype.name, axes_of_output
                )
            self._shapes.check(bucket, specs, names[0])
            mirrors.append(outputs)
        if not is_latent:
            return specs, {name: Items.packed(o.values, o.lengths) for name, o in outputs.items()}
        stacks = {name: np.stack([each[name].values for each in mirrors], 1) for name in specs}
        return specs, {name: Items.packed(array) for name, array in stacks.items()}

    def _put(self, waiting: list[tuple[Rows, OutputSpecs, Encoded]]) -> None:
        if waiting:
            rows, (specs, *_), batches = zip(*waiting, strict=True)
            waiting.clear()
            joined = {
                name: Items.packed(
                    np.concatenate([each[name].array for each in batches]),
                    np.concatenate([each[name].lengths for each in batches]),
                )
                for name in specs
            }
            self._store.put(self._keys_of(np.concatenate(rows)), specs, joined)


def check_names(outputs: Collection[str], taken: Collection[str]) -> None:
    for name in (name for name in outputs if name in taken):
        raise ValueError(f"The encoder returned {name!r}, a name that is taken. Rename it.")


def _without_axes(specs: OutputSpecs) -> dict[str, object]:
    return {name: spec[:2] for name, spec in specs.items()}


def _any_size(specs: OutputSpecs) -> dict[str, object]:
    """What the latents of all buckets have in common."""
    return {
        name: (len(shape), shape[:2], shape[-1] if axes else None, dtype)
        for name, (shape, dtype, axes) in specs.items()
    }
