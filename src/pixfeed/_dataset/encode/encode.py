"""Finds or makes the latents of a view, and puts them in the place of their source."""

from collections.abc import Iterator

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.stored import bucket_columns, bucket_slots
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.encode.column import BucketInput, EncoderOutputColumn
from pixfeed._dataset.encode.encoder import Encoder
from pixfeed._dataset.encode.job import ChangedShapeError, EncodeJob
from pixfeed._dataset.fill.job import Faults, Piece
from pixfeed._dataset.fill.run import good_runs, run_pieces, warn_of_bad_rows
from pixfeed._dataset.table import Table
from pixfeed._io.latent_folder import EMPTY, LatentBucket, LatentFolder
from pixfeed._io.packed import Strings
from pixfeed._transforms.spec import Kind, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError, Message, warn

_PIECES = 512  # about, at most: each may cost a Ray worker the loading of the model
_SMALLEST_PIECE = 4  # batches, so that reading runs ahead of the encoder


def encoded(table: Table, encoder: Encoder, place: str) -> Table:
    """The table with the encoder's outputs in place of its field."""
    run = _Run(table, encoder, place)
    shown = np.unique(table.selection.all_rows())
    warn_of_bad_rows(run.fill(shown), f"Encoding {table.origin.source}")
    outputs = run.outputs()
    for name in (outputs.keys() & table.columns.keys()) - {encoder.field}:
        raise ValueError(f"The encoder returned {name!r}, a name that is taken. Rename it.")
    return table.replace(columns=table.columns | outputs)


class _Run:
    def __init__(self, table: Table, encoder: Encoder, place: str) -> None:
        self._source = source = table.storable_column(encoder.field, "encode")
        _check_source(source, encoder)
        self._encoder, self._place, self._origin = encoder, place, table.origin.source
        transforms = encoder.describe_transforms()
        # Users' latents are found by these two digests, so what goes into them never changes.
        what = source.fingerprint(), source.spec.kind, encoder.field, encoder.key
        recipe = digest(*what, tuple(transforms), encoder.mirrors, encoder.axes)
        about: dict[str, object] = {
            "key": encoder.key,
            "source": self._origin,
            "field": encoder.field,
        }
        about |= {"rows": len(source), "transforms": transforms, "mirrors": encoder.mirrors}
        self._folder = LatentFolder(recipe, digest(source.source_version()), about)

        self._inputs = {}
        for number, column in bucket_columns(source).items():
            name, rows = "all", None
            if source.buckets:
                height, width = source.buckets.sizes[number].tolist()
                name, rows = f"{height}x{width}", source.buckets.members[number]
            self._inputs[number] = self._input(name, column, rows)
        self._empty = self._input(EMPTY, TextColumn(Strings.of([""])))
        inputs = [*self._inputs.values(), self._empty]
        self._job = EncodeJob(encoder, self._folder, inputs, table.columns)

    def fill(self, shown: Rows) -> Faults:
        """Encodes those of these sorted rows that are not stored, and lists the unreadable."""
        folder, is_new = self._folder, not any(self._folder.path.glob("*.rows"))
        folder.forget_damaged([part.bucket for part in self._job.parts.values()])
        pieces = list(self._unfinished(shown))
        if self._encoder.fn is None:
            faults = [fault for piece in pieces for fault in self._only_bad_rows(piece)]
        else:
            if is_new and (earlier := folder.earlier()):
                remedy = "stop this, delete the new folder, and rename that one"
                warn(f"Encoding anew. {self._moved(earlier, remedy)}")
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
        if not folder.specs:
            raise DataError(
                Message(f"No row of {self._origin} can be read.", "{}", min(faults, default=""))
            )
        folder.note_use()
        return faults

    def outputs(self) -> dict[str, Column]:
        is_text = self._source.spec.dtype.hasobject
        has_empty = is_text and self._fill_empty()
        columns: dict[str, Column] = {}
        for name in next(iter(self._folder.specs.values())):
            column = columns[name] = EncoderOutputColumn(
                self._source, self._folder, name, self._inputs
            )
            if is_text:
                column.spec = column.spec._replace(text_field=self._encoder.field)
            if has_empty:
                empty = EncoderOutputColumn(
                    self._empty.source, self._folder, name, {0: self._empty}
                )
                column.spec = column.spec._replace(empty=empty.read(np.zeros(1, np.int64))[0])
        return columns

    def _input(self, name: str, source: Column, rows: Rows | None = None) -> BucketInput:
        identity = digest(self._folder.recipe, name, rows)
        return BucketInput(LatentBucket(name, len(source), identity), source)

    def _unfinished(self, shown: Rows) -> Iterator[Piece]:
        """The same pieces on every rank, however far the others have come."""
        batch_size = self._encoder.batch_size
        size = batch_size * max(_SMALLEST_PIECE, len(shown) // (batch_size * _PIECES))
        for number, slots in bucket_slots(self._source, shown):
            bucket = self._inputs[number].bucket
            absent = self._folder.absent(bucket, slots)
            for start in range(0, len(slots), size):
                if absent[start : start + size].any():
                    yield Piece(bucket.identity, slots[start : start + size])

    def _only_bad_rows(self, piece: Piece) -> Faults:
        (bucket, source), faults = self._job.parts[piece.key], Faults()
        for slot in piece.rows[self._folder.absent(bucket, piece.rows), np.newaxis]:
            if good_runs(source.read, slot, faults):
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
        bucket, first = self._empty.bucket, np.zeros(1, np.int64)
        if self._encoder.fn is not None and self._folder.absent(bucket, first)[0]:
            try:
                run_pieces(self._job, [Piece(bucket.identity, first)], self._place, "Encoding", 1)
            except Exception as error:
                warn(
                    f"pf.DropCaption will need empty=: the encoder fails on the empty text. {error}"
                )
            self._folder.refresh()
        return not self._folder.absent(bucket, first)[0]

    def _moved(self, earlier: object, remedy: str) -> str:
        return (
            f"{self._origin} has been edited, moved or copied since {earlier} was encoded. If its "
            f"content is the same, {remedy} to {self._folder.path.name}."
        )


def _check_source(source: Column, encoder: Encoder) -> None:
    name = encoder.field
    if source.spec.kind == Kind.LATENT or source.spec.text_field is not None:
        raise ValueError(f"{name!r} is encoded already. Choose another with field=.")
    if not source.spec.is_pixels and (encoder.mirrors or encoder.axes):
        raise ValueError(f"{name!r} is not an image. Leave out mirrors= and axes=.")
    if source.spec.uncropped:
        raise ValueError(
            f'crop="random" leaves {name!r} to RandomCrop, but a latent is made of one fixed crop. '
            'Resize with crop="cover".'
        )
