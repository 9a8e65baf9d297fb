"""Finds the images whose colours are visibly other than their stored values."""

import contextlib
import dataclasses
from collections.abc import Iterator
from functools import partial

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._dataset.columns.resized import ResizedColumn
from pixfeed._dataset.underlying import underlying
from pixfeed._image.color import is_srgb
from pixfeed._image.decoders import decode, profile_of
from pixfeed._image.decoding import DecodeError, Decoding
from pixfeed._tools.inspect.check import Flaw, Scan
from pixfeed._tools.inspect.reading import as_rows, map_pieces
from pixfeed._transforms.spec import Kind, Rows
from pixfeed._util.errors import Message

_VISIBLE = 2  # levels of 255, on average over an image


def colour_flaws(scan: Scan, threads: int) -> Iterator[Flaw]:
    """It reads the files of images again, unless `color` or `mode` has settled the matter."""
    for field, column in scan.table.columns.items():
        if column.spec.kind == Kind.IMAGE:
            pieces = map_pieces(scan.table, partial(_shifted, scan, field), threads, "Profiles")
            if rows := sorted(row for piece in pieces for row in piece):
                remedy = "(which {color} applies)"
                problem = Message("colours that an ICC profile shifts", remedy, color="srgb")
                yield Flaw(field, problem, np.array(rows, np.int64))


def _shifted(scan: Scan, field: str, piece: range) -> list[int]:
    rows, found = as_rows(piece), []
    rows = rows[scan.fields[field].readable[rows]]
    for column, places, own in _files(scan.table.columns[field], scan.table.selection(rows)):
        if column.decoding.suits_batches and len(own):
            pairs = zip(rows[places].tolist(), column.files.read(own), strict=True)
            found += [row for row, data in pairs if _shifts(data, column.decoding)]
    return found


def _files(column: Column, rows: Rows) -> Iterator[tuple[ImageFileColumn, Rows, Rows]]:
    """As `underlying`, but also through resizing."""
    for found, places, own in underlying(column, rows):
        if isinstance(found, ResizedColumn):
            yield from ((c, places[within], its) for c, within, its in _files(found.inner, own))
        elif isinstance(found, ImageFileColumn):
            yield found, places, own


def _shifts(data: memoryview, decoding: Decoding) -> bool:
    with contextlib.suppress(DecodeError):  # a damaged profile costs nothing until it is used
        if (profile := profile_of(data, decoding)) and not is_srgb(profile):
            options = (
                dataclasses.replace(decoding, plain_convert=False, color=color)
                for color in (None, "srgb")
            )
            stored, shown = (decode(data, each).astype(np.int16) for each in options)
            return bool(np.abs(shown - stored).mean() >= _VISIBLE)
    return False
