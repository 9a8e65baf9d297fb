"""A few rows of a dataset, read to be shown."""

import math
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixfeed._dataset.dataset import table_of
from pixfeed._tools.preview.colours import Range
from pixfeed._tools.preview.sheet import Hints, Sheet, shown_fields
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import BadRowError

if TYPE_CHECKING:
    from pixfeed._dataset.dataset import Dataset

POINTS = 2000  # that a scatter plot shows, unless it is told otherwise


class Sample(NamedTuple):
    batch: dict[str, Any]  # each field of pixels is a list, since rows may differ in size
    hints: dict[str, Hints]
    rows: list[int]
    sizes: list[tuple[int, int]]  # height and width, before any shrinking
    names: list[str]  # each row's path within the source; empty unless rows are files
    faults: list[BadRowError]  # of the rows that are left out

    def sheet(self, classes: list[str] | None) -> Sheet:
        """Under each image: label and caption, or else its name; and its size if those differ."""
        sheet = Sheet(self.batch, self.hints, len(self.rows), classes)
        for i, (height, width) in enumerate(self.sizes):
            if not sheet.texts[i]:
                name = self.names[i].rpartition("/")[2] if self.names else f"row {self.rows[i]}"
                sheet.texts[i].append(name)
            if len(set(self.sizes)) > 1:
                sheet.texts[i].append(f"{width}x{height}")
        if self.faults:
            sheet.notes.append(f"Left out as unreadable: {len(self.faults):,}. {self.faults[0]}")
        return sheet


def random_rows(length: int, count: int, seed: int = 0) -> list[int]:
    return sorted(np.random.default_rng(seed).choice(length, min(count, length), False).tolist())


def pixel_fields(data: "Dataset") -> list[str]:
    names = [
        name for name, column in table_of(data).columns.items() if column.spec.kind != Kind.PLAIN
    ]
    return sorted(names, key=lambda name: name != "image")


def hints_for(
    data: "Dataset", names: Iterable[str], batch: Mapping[str, Any], shown: Range | None = None
) -> dict[str, Hints]:
    """What the dataset knows of these fields of a batch with channels last."""
    hints = {}
    for name in names:
        column, shape = table_of(data).columns.get(name), np.shape(batch[name][0])
        if column is not None and column.spec.kind == Kind.MASK:
            hints[name] = Hints("mask")
        elif len(shape) == 1:
            hints[name] = Hints("points", range=shown)
        else:
            is_plain_image = column is not None and shape[-1] in (1, 3)
            hints[name] = Hints("picture" if is_plain_image else None, range=shown)
    return {name: its._replace(channels_last=True) for name, its in hints.items()}


def read_sample(
    data: "Dataset",
    rows: Iterable[int],
    side: int,
    shown: Range | None = None,
    seconds: float = math.inf,
) -> Sample:
    """Reads rows for at most so long, and shrinks images that are far larger than `side`."""
    pixels = pixel_fields(data)
    if not pixels:
        return _points(data, list(rows), shown)
    texts = [
        name for name in ("label", "caption") if name in table_of(data).columns.keys() - pixels
    ]
    sample = Sample({name: [] for name in pixels + texts}, {}, [], [], [], [])
    deadline, paths = time.monotonic() + seconds, table_of(data).origin.names
    for row in rows:
        if sample.rows and time.monotonic() > deadline:
            break
        try:
            values = table_of(data).read(np.array(row, np.int64), sample.batch)
        except BadRowError as fault:
            sample.faults.append(fault)
            continue
        sample.rows.append(row)
        sample.sizes.append(values[pixels[0]].shape[-3:-1])
        if paths is not None:
            sample.names.append(paths[int(table_of(data).selection(np.array([row], np.int64))[0])])
        for name, value in values.items():
            kind = table_of(data).columns[name].spec.kind
            sample.batch[name].append(value if kind == "plain" else _shrunk(value, side, kind))
    if not sample.rows:
        raise sample.faults[0]
    return sample._replace(hints=hints_for(data, pixels, sample.batch, shown))


def _points(data: "Dataset", rows: list[int], shown: Range | None) -> Sample:
    names = shown_fields(data[:0])
    if not names or len(data.fields[names[0]].shape) != 1:
        raise ValueError(f"{table_of(data).origin.source} has no images, masks or points to show.")
    batch = table_of(data).read(
        np.array(rows, np.int64), {*names, "label"} & table_of(data).columns.keys()
    )
    return Sample(batch, hints_for(data, names, batch, shown), rows, [], [], [])


def _shrunk(values: NDArray[Any], side: int, kind: str) -> NDArray[Any]:
    factor = max(values.shape[-3:-1]) // side
    if factor < 2:
        return values
    if values.ndim == 4:
        return np.stack([_shrunk(frame, side, kind) for frame in values])
    if kind == "mask" or values.dtype != np.uint8:
        return values[::factor, ::factor].copy()
    planes = (Image.fromarray(values[..., c]).reduce(factor) for c in range(values.shape[-1]))
    return np.dstack([np.asarray(plane) for plane in planes])
