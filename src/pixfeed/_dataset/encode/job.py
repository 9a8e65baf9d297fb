"""Encodes pieces of rows, and stores what comes of them."""

import collections
import itertools
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, Rows
from pixfeed._dataset.columns.stored import Part
from pixfeed._dataset.encode.encoder import Encoder
from pixfeed._dataset.encode.outputs import Reading
from pixfeed._dataset.fill.job import Faults, Piece
from pixfeed._dataset.fill.pieces import without_bad_rows
from pixfeed._io.cache_folder import check_room
from pixfeed._io.latent_folder import EMPTY, Form, Forms, LatentFolder, Shelf
from pixfeed._util.errors import DataError
from pixfeed._util.ranks import cores_of_this_rank
from pixfeed._util.threads import thread_pool

_MOST_READERS = 8
# Storing takes a lock and waits for the disk, so this much is gathered first. A kill loses it.
_SECONDS_UNSTORED, _BYTES_UNSTORED = 5.0, 1 << 26

Encoded = dict[str, NDArray[Any]]


class ChangedShapeError(DataError):
    """The encoder's rows are unlike those that it gave before."""


class Encoding:
    """A job. The encoder runs on the caller's thread, which has its device and its autocast."""

    threads = 0

    def __init__(
        self, encoder: Encoder, folder: LatentFolder, parts: list[Part], others: Mapping[str, Any]
    ) -> None:
        self.gpus = int(encoder.wants_gpu)
        self.rows_to_come = 0
        self.parts = {part.shelf.identity: part for part in parts}
        self._encoder = encoder
        self._folder = folder
        self._taken = (others.keys() - {encoder.field}) | {"index", "padding"}

    def run(self, piece: Piece) -> Faults:
        part, faults = self.parts[piece.key], Faults()
        self._folder.refresh()
        slots = piece.rows[self._folder.absent(part.shelf, piece.rows)]
        waiting: list[tuple[Rows, Encoded]] = []
        since, size = time.monotonic(), 0
        try:
            for some, inputs in self._batches(part.source, slots, faults):
                waiting.append((some, encoded := self._encode(part, some, inputs)))
                size += sum(values.nbytes for values in encoded.values())
                if size > _BYTES_UNSTORED or time.monotonic() - since > _SECONDS_UNSTORED:
                    self._store(part.shelf, waiting)
                    since, size = time.monotonic(), 0
        finally:
            self._store(part.shelf, waiting)
        return faults

    def _batches(self, source: Column, slots: Rows, faults: Faults) -> Iterator[tuple[Rows, Any]]:
        """The readable slots and the encoder's inputs, made ahead on other threads."""

        def make(start: int) -> tuple[Rows, Any]:
            some = slots[start : start + self._encoder.batch_size]
            runs = without_bad_rows(lambda rows: (rows, source.read(rows)), some, faults)
            if not runs:
                return some[:0], None
            rows, values = (np.concatenate(each) for each in zip(*runs, strict=True))
            return rows, self._encoder.inputs(values, source.kind)

        readers = min(cores_of_this_rank(), _MOST_READERS)
        with thread_pool(readers, "encode") as pool:
            starts = range(0, len(slots), self._encoder.batch_size)
            futures = (pool.submit(make, start) for start in starts)
            ahead = collections.deque(itertools.islice(futures, readers))
            while ahead:
                ahead.extend(itertools.islice(futures, 1))
                if len((batch := ahead.popleft().result())[0]):
                    yield batch

    def _encode(self, part: Part, slots: Rows, inputs: list[Any]) -> Encoded:
        encoder, source, is_latent = self._encoder, part.source, part.source.kind != "plain"
        names = [source.name(slot) for slot in slots.tolist()]
        names = ["the empty text"] if part.shelf.name == EMPTY else names
        size = (source.field.shape[-3], source.field.shape[-2]) if is_latent else None
        mirrors = []
        for values in inputs:
            try:
                returned = encoder(values)
            except Exception as error:
                error.add_note(f"In the encoder, on the batch that starts with {names[0]}.")
                raise
            before = next(iter(self._folder.forms.values()), {})
            axes = {name: form.axes for name, form in before.items()}
            outputs = Reading(encoder.field, names, size, encoder.axes, axes).outputs(returned)
            lead = (len(inputs),) * is_latent
            forms = {
                name: Form((*lead, *values.shape[1:]), values.dtype.name, axes)
                for name, (values, axes) in outputs.items()
            }
            self._admit(part.shelf, forms, names[0])
            mirrors.append({name: output.values for name, output in outputs.items()})
        if not is_latent:
            return mirrors[0]
        return {name: np.stack([each[name] for each in mirrors], axis=1) for name in mirrors[0]}

    def _admit(self, shelf: Shelf, forms: Forms, row: str) -> None:
        """The first batch of a shelf sets its forms, and all others must have them."""
        folder = self._folder
        if shelf.name not in folder.forms:
            for name in forms.keys() & self._taken:
                raise ValueError(f"The encoder returned {name!r}, a name that is taken. Rename it.")
            with folder.locked():
                if not folder.forms:
                    size = sum(
                        math.prod(f.shape) * f.numpy_dtype().itemsize for f in forms.values()
                    )
                    check_room(
                        size * self.rows_to_come, "the encoder's output", "encode fewer rows"
                    )
                for model in list(folder.forms.values())[:1]:
                    exact = shelf.name == EMPTY
                    if (model != forms) if exact else (_any_size(model) != _any_size(forms)):
                        raise self._changed(model, forms, row)
                if shelf.name not in folder.forms:
                    folder.describe(shelf, forms)
        if folder.forms[shelf.name] != forms:
            raise self._changed(folder.forms[shelf.name], forms, row)

    def _changed(self, before: Forms, now: Forms, row: str) -> DataError:
        is_latent = next(iter(self.parts.values())).source.kind != "plain"

        def told(forms: Forms) -> str:
            return " and ".join(
                f"{name!r} as {dtype} {shape[2:] if is_latent else shape}"
                + " with a deviation" * (is_latent and shape[1] == 2)
                for name, (shape, dtype, _) in forms.items()
            )

        return ChangedShapeError(
            f"The encoder returned {told(now)} for {row}, but {told(before)} for earlier rows. "
            "Give all rows one shape and dtype, as by padding text to a fixed length, and give a "
            "changed encoder a new key."
        )

    def _store(self, shelf: Shelf, waiting: list[tuple[Rows, Encoded]]) -> None:
        if waiting:
            slots, batches = zip(*waiting, strict=True)
            waiting.clear()
            rows = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
            with self._folder.locked():
                self._folder.put(shelf, np.concatenate(slots), rows)


def _any_size(forms: Forms) -> dict[str, object]:
    """What the latents of all buckets have in common."""
    return {
        name: (len(shape), shape[:2], shape[-1] if axes else None, dtype)
        for name, (shape, dtype, axes) in forms.items()
    }
