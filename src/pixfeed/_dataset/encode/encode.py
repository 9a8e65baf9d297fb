"""Finds or makes the latents of a view, and puts them in the place of their source."""

import warnings
from collections.abc import Iterator, Mapping
from typing import cast

import numpy as np

from pixfeed._dataset.columns.column import Column, Kind, Rows
from pixfeed._dataset.columns.latent import Embedding
from pixfeed._dataset.columns.shelved import Shelves
from pixfeed._dataset.columns.stored import Part, Stored, StoredBuckets, StoredColumn
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.encode.encoder import Encoder
from pixfeed._dataset.encode.job import ChangedShapeError, Encoding
from pixfeed._dataset.fill.job import Faults, Piece
from pixfeed._dataset.fill.pieces import run_pieces, warn_of, without_bad_rows
from pixfeed._dataset.selection import Selection
from pixfeed._io.latent_folder import EMPTY, LatentFolder, Shelf
from pixfeed._io.packed import Strings
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError

_PIECES = 512  # about, at most: each may cost a Ray worker the loading of the model
_SMALLEST_PIECE = 4  # batches, so that reading runs ahead of the encoder


def encoded(
    columns: Mapping[str, Column], view: Selection, encoder: Encoder, place: str, origin: str
) -> dict[str, Column]:
    """The columns with the encoder's outputs in place of its field, which must be settled."""
    run = _Run(columns, encoder, place, origin)
    shown = np.unique(view(np.arange(view.length, dtype=np.int64)))
    warn_of(run.fill(shown), f"Encoding {origin}")
    outputs = run.outputs()
    for name in (outputs.keys() & columns.keys()) - {encoder.field}:
        raise ValueError(f"The encoder returned {name!r}, a name that is taken. Rename it.")
    return dict(columns) | outputs


class _Run:
    def __init__(
        self, columns: Mapping[str, Column], encoder: Encoder, place: str, origin: str
    ) -> None:
        self._source = source = columns[encoder.field]
        _check_source(source, encoder)
        self._encoder, self._place, self._origin = encoder, place, origin
        transforms = encoder.describe_transforms()
        # Users' latents are found by these two digests, so what goes into them never changes.
        what = source.fingerprint(), source.kind, encoder.field, encoder.key
        self._recipe = digest(*what, tuple(transforms), encoder.mirrors, encoder.axes)
        self._stamp = digest(source.source_version())
        about = {"key": encoder.key, "source": origin, "field": encoder.field, "rows": len(source)}
        about |= {"transforms": transforms, "mirrors": encoder.mirrors}
        self._folder = LatentFolder(self._recipe, self._stamp, about)

        bucketing = source.bucketing()
        self._shelves = bucketing and Shelves(bucketing)
        self._parts = dict(self._bucket_parts()) or {0: self._part("all", source)}
        self._empty = self._part(EMPTY, TextColumn(Strings.of([""])))
        self._job = Encoding(encoder, self._folder, [*self._parts.values(), self._empty], columns)

    def fill(self, shown: Rows) -> Faults:
        """Encodes those of these sorted rows that are not stored, and tells of the unreadable."""
        folder, is_new = self._folder, not any(self._folder.path.glob("*.rows"))
        folder.mend([part.shelf for part in self._job.parts.values()])
        pieces = list(self._unfinished(shown))
        if self._encoder.fn is None:
            faults = [fault for piece in pieces for fault in self._only_bad_rows(piece)]
        else:
            if is_new and (earlier := folder.earlier()):
                remedy = "stop this, delete the new folder, and rename that one"
                warnings.warn(f"Encoding anew. {self._moved(earlier, remedy)}", stacklevel=4)
            self._job.rows_to_come = len(shown)
            title = f"Encoding {self._origin}"
            try:
                faults = run_pieces(self._job, pieces, self._place, title, len(shown))
            except ChangedShapeError as error:
                if is_new:  # its first shape is no likelier to be right than its last
                    folder.discard()
                else:
                    error.add_note(f"The earlier rows are in {folder.path}.")
                raise
        folder.refresh()
        if not folder.forms:
            raise DataError(f"No row of {self._origin} can be read. {min(faults, default='')}")
        folder.note_use()
        return faults

    def outputs(self) -> dict[str, Column]:
        is_text = self._source.field.dtype.hasobject
        has_empty = is_text and self._fill_empty()
        columns: dict[str, Column] = {}
        for name in next(iter(self._folder.forms.values())):
            kind: Kind = "plain" if self._source.kind == "plain" else "latent"
            stored = Stored(self._folder, name, kind, digest(self._recipe, name), self._stamp)
            if is_text:
                first = np.zeros(1, np.int64)
                empty = StoredColumn(stored, self._empty).read(first)[0] if has_empty else None
                stored = stored._replace(
                    kind=cast("Kind", Embedding.of(self._encoder.field, empty))
                )
            if self._shelves:
                columns[name] = StoredBuckets(stored, self._source, self._parts)
            else:
                columns[name] = StoredColumn(stored, self._parts[0])
        return columns

    def _part(self, name: str, source: Column, rows: Rows | None = None) -> Part:
        return Part(Shelf(name, len(source), digest(self._recipe, name, rows)), source)

    def _bucket_parts(self) -> Iterator[tuple[int, Part]]:
        if shelves := self._shelves:
            for number, rows in shelves.members.items():
                height, width = shelves.bucketing.sizes[number].tolist()
                column = shelves.rows_on(number, self._source)
                yield number, self._part(f"{height}x{width}", column, rows)

    def _unfinished(self, shown: Rows) -> Iterator[Piece]:
        """The same pieces on every rank, however far the others have come."""
        batch_size = self._encoder.batch_size
        size = batch_size * max(_SMALLEST_PIECE, len(shown) // (batch_size * _PIECES))
        for number, slots in self._shelves.split(shown) if self._shelves else [(0, shown)]:
            shelf = self._parts[number].shelf
            absent = self._folder.absent(shelf, slots)
            for start in range(0, len(slots), size):
                if absent[start : start + size].any():
                    yield Piece(shelf.identity, slots[start : start + size])

    def _only_bad_rows(self, piece: Piece) -> Faults:
        (shelf, source), faults = self._job.parts[piece.key], Faults()
        for slot in piece.rows[self._folder.absent(shelf, piece.rows), np.newaxis]:
            if without_bad_rows(source.read, slot, faults):
                earlier = self._folder.earlier()
                raise DataError(
                    f"Nothing is encoded of {source.name(int(slot[0]))} with the key "
                    f"{self._encoder.key!r} and these arguments in {self._folder.path}. Give "
                    "data.encode the encoder in place of None."
                    + (f" {self._moved(earlier, 'rename that folder')}" if earlier else "")
                )
        return faults

    def _fill_empty(self) -> bool:
        """Whether "" is encoded, for DropCaption. Some encoders cannot take it, and need not."""
        shelf, first = self._empty.shelf, np.zeros(1, np.int64)
        if self._encoder.fn is not None and self._folder.absent(shelf, first)[0]:
            try:
                run_pieces(self._job, [Piece(shelf.identity, first)], self._place, "Encoding", 1)
            except Exception as error:
                message = (
                    f"pf.DropCaption will need empty=: the encoder fails on the empty text. {error}"
                )
                warnings.warn(message, stacklevel=4)
            self._folder.refresh()
        return not self._folder.absent(shelf, first)[0]

    def _moved(self, earlier: object, remedy: str) -> str:
        return (
            f"{self._origin} has been edited, moved or copied since {earlier} was encoded. If its "
            f"content is the same, {remedy} to {self._folder.path.name}."
        )


def _check_source(source: Column, encoder: Encoder) -> None:
    name = encoder.field
    if source.kind == "latent" or isinstance(source.kind, Embedding):
        raise ValueError(f"{name!r} is encoded already. Choose another with field=.")
    if source.kind == "plain" and (encoder.mirrors or encoder.axes):
        raise ValueError(f"{name!r} is not an image. Leave out mirrors= and axes=.")
    if source.uncut() is not None:
        raise ValueError(
            f'crop="random" leaves {name!r} to RandomCrop, but a latent is made of one fixed crop. '
            'Resize with crop="cover".'
        )
