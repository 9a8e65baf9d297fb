"""Encodes pieces of rows, and stores what comes of them."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.encode.column import BucketInput
from pixfeed._dataset.encode.encoder import Encoder
from pixfeed._dataset.encode.outputs import Reading
from pixfeed._dataset.fill.job import Faults, Piece
from pixfeed._dataset.fill.run import good_runs
from pixfeed._io.cache_folder import check_room
from pixfeed._io.latent_folder import EMPTY, LatentBucket, LatentFolder, OutputSpec, OutputSpecs
from pixfeed._transforms.spec import Rows
from pixfeed._util.errors import DataError
from pixfeed._util.ranks import cores_of_this_rank
from pixfeed._util.threads import ordered_map

_MAX_READERS = 8
# Storing takes a lock and waits for the disk, so this much is gathered first. A kill loses it.
_SECONDS_UNSTORED, _BYTES_UNSTORED = 5.0, 1 << 26

Encoded = dict[str, NDArray[Any]]


class ChangedShapeError(DataError):
    """The encoder's rows are unlike those that it gave before."""


class EncodeJob:
    """The encoder runs on the caller's thread, which has its device and its autocast."""

    threads = 0

    def __init__(
        self,
        encoder: Encoder,
        folder: LatentFolder,
        parts: list[BucketInput],
        others: Mapping[str, Any],
    ) -> None:
        self.gpus = int(encoder.wants_gpu)
        self.rows_to_come = 0
        self.parts = {part.bucket.identity: part for part in parts}
        self._encoder = encoder
        self._folder = folder
        self._taken = (others.keys() - {encoder.field}) | {"index", "padding"}

    def run(self, piece: Piece) -> Faults:
        part, faults = self.parts[piece.key], Faults()
        self._folder.refresh()
        slots = piece.rows[self._folder.absent(part.bucket, piece.rows)]
        waiting: list[tuple[Rows, Encoded]] = []
        since, size = time.monotonic(), 0
        try:
            for some, inputs in self._batches(part.source, slots, faults):
                waiting.append((some, encoded := self._encode(part, some, inputs)))
                size += sum(values.nbytes for values in encoded.values())
                if size > _BYTES_UNSTORED or time.monotonic() - since > _SECONDS_UNSTORED:
                    self._store(part.bucket, waiting)
                    since, size = time.monotonic(), 0
        finally:
            self._store(part.bucket, waiting)
        return faults

    def _batches(self, source: Column, slots: Rows, faults: Faults) -> Iterator[tuple[Rows, Any]]:
        """The readable slots and the encoder's inputs, made ahead on other threads."""

        def make(start: int) -> tuple[Rows, Any]:
            some = slots[start : start + self._encoder.batch_size]
            runs = good_runs(lambda rows: (rows, source.read(rows)), some, faults)
            if not runs:
                return some[:0], None
            rows, values = (np.concatenate(each) for each in zip(*runs, strict=True))
            return rows, self._encoder.inputs(values, source.spec.kind)

        readers = min(cores_of_this_rank(), _MAX_READERS)
        starts = range(0, len(slots), self._encoder.batch_size)
        return (batch for batch in ordered_map(make, starts, readers, readers + 1) if len(batch[0]))

    def _encode(self, part: BucketInput, slots: Rows, inputs: list[Any]) -> Encoded:
        encoder, source, is_latent = self._encoder, part.source, part.source.spec.is_pixels
        names = [source.name(slot) for slot in slots.tolist()]
        names = ["the empty text"] if part.bucket.name == EMPTY else names
        size = tuple(source.sizes(slots[:1])[0].tolist()) if is_latent else None
        mirrors = []
        for values in inputs:
            try:
                returned = encoder(values)
            except Exception as error:
                error.add_note(f"In the encoder, on the batch that starts with {names[0]}.")
                raise
            before = next(iter(self._folder.specs.values()), {})
            axes = {name: spec.axes for name, spec in before.items()}
            outputs = Reading(encoder.field, names, size, encoder.axes, axes).outputs(returned)
            lead = (len(inputs),) * is_latent
            specs = {
                name: OutputSpec((*lead, *values.shape[1:]), values.dtype.name, axes)
                for name, (values, axes) in outputs.items()
            }
            self._check_specs(part.bucket, specs, names[0])
            mirrors.append({name: output.values for name, output in outputs.items()})
        if not is_latent:
            return mirrors[0]
        return {name: np.stack([each[name] for each in mirrors], axis=1) for name in mirrors[0]}

    def _check_specs(self, bucket: LatentBucket, specs: OutputSpecs, row: str) -> None:
        """The first batch of a bucket sets its specs, and all others must have them."""
        folder = self._folder
        if bucket.name not in folder.specs:
            for name in specs.keys() & self._taken:
                raise ValueError(f"The encoder returned {name!r}, a name that is taken. Rename it.")
            with folder.locked():
                if not folder.specs:
                    size = sum(
                        math.prod(f.shape) * f.numpy_dtype().itemsize for f in specs.values()
                    )
                    check_room(
                        size * self.rows_to_come, "the encoder's output", "encode fewer rows"
                    )
                for model in list(folder.specs.values())[:1]:
                    exact = bucket.name == EMPTY
                    if (model != specs) if exact else (_any_size(model) != _any_size(specs)):
                        raise self._changed(model, specs, row)
                if bucket.name not in folder.specs:
                    folder.describe(bucket, specs)
        if folder.specs[bucket.name] != specs:
            raise self._changed(folder.specs[bucket.name], specs, row)

    def _changed(self, before: OutputSpecs, now: OutputSpecs, row: str) -> DataError:
        is_latent = next(iter(self.parts.values())).source.spec.is_pixels

        def described(specs: OutputSpecs) -> str:
            return " and ".join(
                f"{name!r} as {dtype} {shape[2:] if is_latent else shape}"
                + " with a deviation" * (is_latent and shape[1] == 2)
                for name, (shape, dtype, _) in specs.items()
            )

        return ChangedShapeError(
            f"The encoder returned {described(now)} for {row}, but {described(before)} for earlier "
            "rows. Give all rows one shape and dtype, as by padding text to a fixed length, and "
            "give a changed encoder a new key."
        )

    def _store(self, bucket: LatentBucket, waiting: list[tuple[Rows, Encoded]]) -> None:
        if waiting:
            slots, batches = zip(*waiting, strict=True)
            waiting.clear()
            rows = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
            with self._folder.locked():
                self._folder.put(bucket, np.concatenate(slots), rows)


def _any_size(specs: OutputSpecs) -> dict[str, object]:
    """What the latents of all buckets have in common."""
    return {
        name: (len(shape), shape[:2], shape[-1] if axes else None, dtype)
        for name, (shape, dtype, axes) in specs.items()
    }
