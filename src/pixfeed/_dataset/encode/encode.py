"""Finds or makes the latents of a view, and puts them in the place of their source."""

from typing import NamedTuple

import numpy as np

from pixfeed._dataset.columns.column import Column, StoredChoices
from pixfeed._dataset.columns.sharded import Identity
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.encode.column import EncoderOutputColumn, PaddingMaskColumn
from pixfeed._dataset.encode.encoder import Encoder
from pixfeed._dataset.encode.job import check_names
from pixfeed._dataset.encode.run import Run
from pixfeed._dataset.encode.texts import several_captions
from pixfeed._dataset.fill.run import warn_of_bad_rows
from pixfeed._dataset.table import Table
from pixfeed._io.packed import Strings
from pixfeed._io.shards import Places
from pixfeed._transforms.lazy.sources import common_shape
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError, Message, Option, warn

_FIRST = np.zeros(1, np.int64)


class _Stored(NamedTuple):
    """A column, and where the outputs for each of its rows are."""

    source: Column
    places: Places

    def longest(self, output: str) -> int:
        found = (shard.lengths(output, slots).max() for shard, _, slots in self.places.by_shard())
        return int(max(found, default=0))


class _Texts(NamedTuple):
    """What is encoded of text besides the rows. Either may not be stored."""

    empty: _Stored | None = None  # for DropCaption
    captions: _Stored | None = None  # of the rows that have several, for ChooseCaption
    bounds: Rows = _FIRST


class _EmptyText(TextColumn):
    def name(self, row: int) -> str:
        return "the empty text"


def encoded(table: Table, encoder: Encoder, place: str) -> Table:
    """The table with the encoder's outputs in place of its field."""
    source, origin = table.storable_column(encoder.field, "encode"), table.origin.source
    taken = (table.columns.keys() - {encoder.field}) | {"index", "padding"}
    if isinstance(source, EncoderOutputColumn) and source.spec.text_field == encoder.field:
        source = source.source  # a further encoder reads the same text
        taken.add(encoder.field)
    _check_source(source, encoder)
    run = Run(encoder, source, table.origin, place, taken)
    shown = np.zeros(len(source), bool)
    shown[table.selection.all_rows()] = True
    rows = np.flatnonzero(shown)
    found = run.places(source, rows, "all", encodes=True)
    run.take_over_hidden(source, np.flatnonzero(~shown))
    faults = run.faults(source, rows[found.absent])
    if not found.shards:
        raise DataError(Message(f"No row of {origin} can be read.", "{}", min(faults)))
    warn_of_bad_rows(faults, f"Encoding {origin}")
    places = Places.nowhere(len(source))._replace(shards=found.shards)
    places.numbers[rows], places.slots[rows] = found.numbers, found.slots
    texts = _texts(run, source, rows) if source.spec.dtype.hasobject else _Texts()
    outputs = _columns(run, encoder, _Stored(source, places), texts)
    check_names(outputs, taken)
    return table.replace(columns=table.columns | outputs)


def _texts(run: Run, source: Column, rows: Rows) -> _Texts:
    bounds, captions = several_captions(source, rows)
    places = Places.nowhere(0)
    if len(captions):
        # Version 1 stored none, and to take its folder over must not run the encoder.
        encodes = run.has_encoded or not run.has_old_folder
        places = run.places(captions, np.arange(len(captions), dtype=np.int64), None, encodes)
    texts = _Texts(None, None if places.absent.any() else _Stored(captions, places), bounds)
    empty = _EmptyText(Strings.of([""]))
    try:
        places = run.places(empty, _FIRST, "empty", encodes=True)
    except Exception as error:  # some encoders cannot take it, and need not
        warn(f"pf.DropCaption will need empty=: the encoder fails on the empty text. {error}")
        return texts
    return texts._replace(empty=_Stored(empty, places)) if places.shards else texts


def _columns(run: Run, encoder: Encoder, rows: _Stored, texts: _Texts) -> dict[str, Column]:
    source, columns = rows.source, {}
    for output, stored in run.shapes.first.items():
        shape = common_shape(specs[output].shape for specs in run.shapes.by_bucket.values())
        kind = Kind.LATENT if source.spec.is_pixels else Kind.PLAIN
        spec = FieldSpec(shape, stored.numpy_dtype(), kind)
        if source.buckets and len(shape) >= 5:
            spec = spec.with_size(None, None)
        if source.spec.dtype.hasobject:
            spec = spec._replace(text_field=encoder.field, text_encoder=encoder.key)
        if stored.is_ragged:  # one length for all batches, so that no sample depends on its batch
            longest = max(each.longest(output) for each in (rows, *texts[:2]) if each)
            spec = spec._replace(shape=(max(longest, 1), *shape[1:]), padded=True)
        columns[output] = _column(EncoderOutputColumn, run, output, output, spec, rows, texts)
        if stored.is_ragged and (name := f"{output}_mask") not in run.shapes.first:
            spec = spec._replace(shape=spec.shape[:1], dtype=np.dtype(bool), padded=False)
            columns[name] = _column(PaddingMaskColumn, run, name, output, spec, rows, texts)
    return columns


def _column(
    make: type[EncoderOutputColumn],
    run: Run,
    name: str,
    output: str,
    spec: FieldSpec,
    rows: _Stored,
    texts: _Texts,
) -> Column:
    def of(stored: _Stored) -> EncoderOutputColumn:
        source, fingerprint = stored.source, digest(run.recipe, name)
        identity = Identity(fingerprint, run.source_version, source.name, source.buckets)
        return make(source, spec, stored.places, output, identity)

    column = of(rows)
    if texts.empty:
        column.spec = spec._replace(empty=of(texts.empty).read(_FIRST)[0])
    if texts.captions:
        column.choices = StoredChoices(texts.bounds, of(texts.captions))
    return column


def _check_source(source: Column, encoder: Encoder) -> None:
    name = encoder.field
    if source.spec.kind == Kind.LATENT or source.spec.text_field is not None:
        raise ValueError(f"{name!r} is encoded already. Choose another with field=.")
    if not source.spec.is_pixels and (encoder.mirrors or encoder.axes):
        raise ValueError(f"{name!r} is not an image. Leave out mirrors= and axes=.")
    if source.spec.length_varies and not source.has_length_buckets:
        problem, clips = (
            f"The videos of {name!r} differ in length.",
            Option("clips", python="clips"),
        )
        raise ValueError(Message(problem, "Call {} before encode.", clips))
    if source.spec.uncropped:
        raise ValueError(
            f'crop="random" leaves {name!r} to RandomCrop, but a latent is made of one fixed crop. '
            'Resize with crop="cover".'
        )
