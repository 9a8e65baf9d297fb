"""Neural Expectation Maximization (Greff, van Steenkiste and Schmidhuber, 2017)."""

import functools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from pixfeed._catalog.load import load
from pixfeed._catalog.recipes import originals
from pixfeed._dataset.columns.narrowed import NarrowedColumn
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.table import Table
from pixfeed._formats.open import open as open_source
from pixfeed._transforms.base import Transform
from pixfeed._transforms.corrupt import Corrupt
from pixfeed._transforms.frames import Frames, TimeMajor
from pixfeed._transforms.normalize import Normalize
from pixfeed._transforms.spec import Kind
from pixfeed._util.arguments import flag, one_of, real_number, whole_number
from pixfeed._util.digest import spread
from pixfeed._util.errors import DataError

_HOME = "https://www.dropbox.com/sh/1ue3lrfvbhhkt6s/AAB6WiZzH_mAtCjW6b9okMGea"
_VALID_LIMIT = 1_000
_BATCH_SIZES = {"train": 64, "valid": 64, "test": 100}
_STAND_IN_ROWS = {"train": 50_000, "valid": 10_000, "test": 10_000}
_PROBED_ROWS = 4


class _Set(NamedTuple):
    stem: str
    stand_in: str
    options: dict[str, int]  # the stand-in's
    frames: int  # the original's steps, and one more for the last target
    noise: Literal["bitflip", "uniform"]
    p: float = 0.2


def _shapes(stem: str, objects: int) -> _Set:
    return _Set(stem, "flying-shapes", {"objects": objects, "frames": 21}, 21, "bitflip")


def _digits(stem: str, objects: int, frames: int = 21, **pool: int) -> _Set:
    options = {"objects": objects, "frames": frames, **pool}
    return _Set(stem, "flying-mnist", options, frames, "uniform")


_SETS = {
    "shapes": _Set("shapes", "shapes", {"objects": 3}, 16, "bitflip", 0.1),
    "flying_shapes": _shapes("flying_shapes", 3),
    "flying_shapes_4": _shapes("flying_shapes_4", 4),
    "flying_shapes_5": _shapes("flying_shapes_5", 5),
    "flying_mnist_medium_20_2": _digits("flying_mnist_medium20_2digits", 2, digits=20),
    "flying_mnist_medium_500_2": _digits("flying_mnist_medium500_2digits", 2, digits=500),
    "flying_mnist_hard_2": _digits("flying_mnist_hard_2digits", 2),
    "flying_mnist_hard_2_51": _digits("flying_mnist_hard_2digits_51", 2, frames=51),
    "flying_mnist_hard_3": _digits("flying_mnist_hard_3digits", 3),
    "multi_mnist_2d": _Set(
        "mnist_2digits_downsampled", "multi-mnist", {"objects": 2, "size": 24}, 16, "uniform"
    ),
}


def _build(
    its: _Set,
    root: Path | None,
    split: str,
    *,
    frames: int | None = None,
    stride: int = 1,
    random_window: bool = False,
    fields: Sequence[str] = ("image", "groups"),
    noise: Literal["auto", "bitflip", "uniform"] | None = "auto",
    p: float | None = None,
    time_major: bool = False,
    white: float | None = None,
) -> tuple[Dataset, dict[str, Any]]:
    count = its.frames if frames is None else whole_number("frames", frames, 1)
    corruption = _corruption(its, noise, p)
    one_of("split", split, _BATCH_SIZES)
    if root is None:
        data, white = _stand_in(its, split, fields, white), 255
    else:
        data, white = _stored(root, its.stem, split, fields, white)

    length = _stored_frames(data)
    plain = {
        name: c.spec.shape
        for name, c in table_of(data).columns.items()
        if c.spec.kind == Kind.PLAIN
    }
    per_frame = [name for name, shape in plain.items() if shape[:1] == (length,)]
    window = Frames(count, stride, random=flag("random_window", random_window), per_frame=per_frame)
    window._check_fits(length, table_of(data).origin.source)

    transforms: list[Transform] = [window]
    if "image" in data.fields:
        transforms += [Normalize((0, 1), source_range=(0, white), field="image"), *corruption]
    arguments: dict[str, Any] = {"batch_size": _BATCH_SIZES[split], "transforms": transforms}
    if flag("time_major", time_major):
        transforms.append(TimeMajor(per_frame))
        arguments["channels_first"] = False
    if split == "valid":
        arguments["limit"] = min(len(data), _VALID_LIMIT)
    return data, arguments | {"cache": root is not None}


def _corruption(its: _Set, noise: Any, p: float | None) -> list[Corrupt]:
    if noise is None:
        if p is not None:
            raise ValueError("p= is the probability of the noise. Leave it out with noise=None.")
        return []
    one_of("noise", noise, ("auto", "bitflip", "uniform"))
    return [Corrupt(its.noise if noise == "auto" else noise, its.p if p is None else p)]


def _stored_frames(data: Dataset) -> int:
    for column in table_of(data).columns.values():
        if column.spec.kind != Kind.PLAIN:
            return int(column.spec.shape[0]) if len(column.spec.shape) == 4 else 1
    raise ValueError('fields= names no pixels. Add "image" or "groups".')


def _stand_in(its: _Set, split: str, fields: Sequence[str], white: float | None) -> Dataset:
    if white is not None:
        raise ValueError("white= describes a file. Give its root, or leave white= out.")
    try:
        data = load(its.stand_in, None, split, rows=_STAND_IN_ROWS[split], **its.options)
    except DataError as error:
        raise DataError(
            f"The stand-in for {its.stem}.h5 is made of MNIST. {error} For this recipe, a root is "
            f"the folder of {its.stem}.h5, not of MNIST."
        ) from error
    data = open_source(dict.fromkeys(data.fields, data), fields=fields)
    warnings.warn(
        f"No root is given, so the generated {its.stand_in!r} stands in for {its.stem}.h5. It is "
        f"only in the same style: to compare with published numbers, fetch the file from {_HOME}.",
        stacklevel=4,
    )
    return data


def _stored(
    root: Path, stem: str, split: str, fields: Sequence[str], white: float | None
) -> tuple[Dataset, float]:
    """The file's rows with integer masks, and the value of white in its images."""
    remedy = f"Fetch {stem}.h5 from {_HOME}, or leave root out for a generated stand-in."
    path = originals.find(root, [f"{stem}.h5"], remedy)
    data = open_source(path, split, fields=fields, axes="TNHWC")
    white = _find_white(data) if white is None else real_number("white", white, 1e-6)
    columns = dict(table_of(data).columns)
    for name, column in table_of(data).columns.items():
        dtype, place = column.spec.dtype, f"{name!r} of the {split} rows of {path}"
        if name == "image" and (dtype.name, white) not in (("bool", 1), ("uint8", 255)):
            remedy = "Give the value of white as white=, or mend the file."
            kept = np.float32 if dtype.kind == "f" else dtype
            columns[name] = NarrowedColumn(column, kept, white, place, remedy)
        elif column.spec.kind == Kind.MASK and dtype.kind not in "iu":
            remedy = "Mend the file, or leave the field out with fields=."
            columns[name] = NarrowedColumn(column, np.uint8, 255, place, remedy)
    return Dataset(Table(columns, table_of(data).origin)), white


def _find_white(data: Dataset) -> float:
    """1 or 255, from a few rows. Every row is held to it when it is read."""
    if "image" not in data.fields:
        return 1
    values = table_of(data).read(spread(len(data), _PROBED_ROWS), ["image"])["image"]
    brightest = float(values.max())
    if not brightest > 1:
        return 1
    if 128 <= brightest <= 255:
        return 255
    raise DataError(
        f"The images of {table_of(data).origin.source} reach {brightest:g}, so white seems to be neither "
        "1 nor 255. Give its value as white=."
    )


RECIPES = {name: functools.partial(_build, its) for name, its in _SETS.items()}
