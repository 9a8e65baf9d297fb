"""A few random rows of a table, read to be shown."""

import itertools
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixfeed._dataset.table import Table
from pixfeed._image.drawing.colours import Range
from pixfeed._image.drawing.sheet import Hints, Sheet, shown_fields
from pixfeed._image.drawing.text import sample_texts
from pixfeed._transforms.spec import Kind, Rows
from pixfeed._util.errors import BadRowError, Message

DEFAULT_POINTS = 2000  # in a scatter plot
_VIDEO_FRAMES = 48  # that are shown of a whole video


class Sample(NamedTuple):
    batch: dict[str, Any]  # each field of pixels is a list, since rows may differ in size
    hints: dict[str, Hints]
    rows: list[int]
    sizes: list[tuple[int, int]]  # height and width, before any shrinking; none for points
    names: list[str]  # each row's path within the source; empty unless rows are files
    faults: list[BadRowError]  # of the rows that are left out
    cut: bool = False  # whether a video has more frames than were read

    def sheet(self, classes: list[str] | None) -> Sheet:
        """Under each image: its label, caption and name; and its size if those differ."""
        texts = sample_texts(self.batch, len(self.rows), classes)
        for i, (height, width) in enumerate(self.sizes):
            if self.names:
                texts[i].append(self.names[i].rpartition("/")[2])
            elif not texts[i]:
                texts[i].append(f"row {self.rows[i]}")
            if len(set(self.sizes)) > 1:
                texts[i].append(f"{width}x{height}")
        sheet = Sheet(self.batch, self.hints, texts)
        if self.cut:
            sheet.notes.append(f"Only the first {_VIDEO_FRAMES} frames of a video are shown.")
        if self.faults:
            sheet.notes.append(f"Left out as unreadable: {len(self.faults):,}. {self.faults[0]}")
        return sheet


def random_rows(length: int, count: int, seed: int = 0) -> Rows:
    """At most `count` rows, sorted. A fixed stride could fall in step with the classes."""
    if length <= count:
        return np.arange(length, dtype=np.int64)
    return np.sort(np.random.default_rng(seed).choice(length, count, replace=False))


def pixel_fields(table: Table) -> list[str]:
    names = [name for name, column in table.columns.items() if column.spec.is_pixels]
    return sorted(names, key=lambda name: name != "image")


def hints_for(
    table: Table, names: Iterable[str], batch: Mapping[str, Any], shown: Range | None = None
) -> dict[str, Hints]:
    """What the table knows of these fields of a batch with channels last."""
    hints = {}
    for name in names:
        column, shape = table.columns.get(name), np.shape(batch[name][0])
        if column is not None and column.spec.kind == Kind.MASK:
            hints[name] = Hints("mask")
        elif len(shape) == 1:
            hints[name] = Hints("points", shown)
        else:
            is_grey_or_rgb = column is not None and shape[-1] in (1, 3)
            hints[name] = Hints("picture" if is_grey_or_rgb else None, shown)
    return hints


def read_sample(
    table: Table, rows: Rows, side: int, shown: Range | None = None, seconds: float = math.inf
) -> Sample:
    """Reads rows for at most `seconds`, and shrinks images that are far larger than `side`."""
    pixels = pixel_fields(table)
    if not pixels:
        return _read_points(table, rows, shown)
    texts = [name for name in ("label", "caption") if name in table.columns.keys() - pixels]
    sample = Sample({name: [] for name in pixels + texts}, {}, [], [], [], [])
    deadline, paths = time.monotonic() + seconds, table.origin.paths
    for row, stored in zip(rows.tolist(), table.selection(rows).tolist(), strict=True):
        if sample.rows and time.monotonic() > deadline:
            break
        try:
            videos = {name: _first_frames(table, name, stored, side) for name in pixels}
            rest = [name for name in sample.batch if videos.get(name) is None]
            values: dict[str, Any] = videos | table.read(np.array(row, np.int64), rest)
        except BadRowError as fault:
            sample.faults.append(fault)
            continue
        if pixels[0] not in rest and table.columns[pixels[0]].row_shape(stored)[0] > _VIDEO_FRAMES:
            sample = sample._replace(cut=True)
        sample.rows.append(row)
        if pixels[0] in rest:
            shape = values[pixels[0]].shape
        else:
            shape = table.columns[pixels[0]].row_shape(stored)
        sample.sizes.append(shape[-3:-1])
        if paths is not None:
            sample.names.append(paths[stored])
        for name, value in values.items():
            spec = table.columns[name].spec
            sample.batch[name].append(_shrunk(value, side, spec.kind) if spec.is_pixels else value)
    if not sample.rows:
        raise sample.faults[0]
    return sample._replace(hints=hints_for(table, pixels, sample.batch, shown))


def _first_frames(table: Table, name: str, row: int, side: int) -> NDArray[Any] | None:
    """Shrunk, if the row is a whole video, which may be far too large to read at once."""
    column = table.columns[name]
    if not column.spec.is_clip or column.timeline(row) is None:
        return None
    frames = itertools.islice(column.each_frame(row), _VIDEO_FRAMES)
    return np.stack([_shrunk(frame, side, column.spec.kind) for frame in frames])


def _read_points(table: Table, rows: Rows, shown: Range | None) -> Sample:
    shapes = {
        name: (len(rows),) if dtype.hasobject else (len(rows), *shape)
        for name, (shape, dtype) in table.fields.items()
    }
    names = shown_fields(shapes)
    if {len(shapes[name]) for name in names} != {2}:
        raise ValueError(Message(f"{table.origin.source} has no images, masks or points to show."))
    batch = table.read(rows, {*names, "label"} & table.columns.keys())
    return Sample(batch, hints_for(table, names, batch, shown), rows.tolist(), [], [], [])


def _shrunk(values: NDArray[Any], side: int, kind: Kind) -> NDArray[Any]:
    factor = max(values.shape[-3:-1]) // side
    if factor < 2:
        return values
    if values.ndim == 4:
        return np.stack([_shrunk(frame, side, kind) for frame in values])
    if kind == Kind.MASK or values.dtype != np.uint8:
        return values[::factor, ::factor].copy()
    planes = (Image.fromarray(values[..., c]).reduce(factor) for c in range(values.shape[-1]))
    return np.dstack([np.asarray(plane) for plane in planes])
