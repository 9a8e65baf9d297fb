"""Neural Expectation Maximization (Greff, van Steenkiste and Schmidhuber, 2017)."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._catalog.columns import RangeCheckedColumn
from pixfeed._catalog.load import load
from pixfeed._catalog.recipes import originals
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.table import Table
from pixfeed._formats.open import open as open_source
from pixfeed._transforms.base import Transform
from pixfeed._transforms.corrupt import Corrupt
from pixfeed._transforms.frames import Frames, TimeMajor
from pixfeed._transforms.normalize import Normalize
from pixfeed._transforms.spec import Kind
from pixfeed._util.arguments import flag, one_of, real_number, whole_number
from pixfeed._util.digest import evenly_spaced
from pixfeed._util.errors import DataError, Message, warn

_URL = "https://www.dropbox.com/sh/1ue3lrfvbhhkt6s/AAB6WiZzH_mAtCjW6b9okMGea"
_VALID_LIMIT = 1_000
_BATCH_SIZES = {"train": 64, "valid": 64, "test": 100}
_STAND_IN_ROWS = {"train": 50_000, "valid": 10_000, "test": 10_000}
_PROBED_ROWS = 4
_STILL_FRAMES = 16
_NOISES = {"auto": "auto", "bitflip": "bitflip", "uniform": "uniform"}
_NOISES |= {"data": "auto", "masked_uniform": "uniform"}  # the original's names


class _Preset(NamedTuple):
    stem: str
    stand_in: str  # the generated dataset that is used when there is no root
    options: dict[str, int]  # for loading the stand-in
    frames: int  # the original's steps, and one more for the last target
    noise: Literal["bitflip", "uniform"]
    p: float = 0.2


def _shapes(stem: str, objects: int) -> _Preset:
    return _Preset(stem, "flying-shapes", {"objects": objects, "frames": 21}, 21, "bitflip")


def _digits(stem: str, objects: int, frames: int = 21, **pool: int) -> _Preset:
    options = {"objects": objects, "frames": frames, **pool}
    return _Preset(stem, "flying-mnist", options, frames, "uniform")


_PRESETS = {
    "shapes": _Preset("shapes", "shapes", {"objects": 3}, 16, "bitflip", 0.1),
    "flying_shapes": _shapes("flying_shapes", 3),
    "flying_shapes_4": _shapes("flying_shapes_4", 4),
    "flying_shapes_5": _shapes("flying_shapes_5", 5),
    "flying_mnist_medium_20_2": _digits("flying_mnist_medium20_2digits", 2, digits=20),
    "flying_mnist_medium_500_2": _digits("flying_mnist_medium500_2digits", 2, digits=500),
    "flying_mnist_hard_2": _digits("flying_mnist_hard_2digits", 2),
    "flying_mnist_hard_2_51": _digits("flying_mnist_hard_2digits_51", 2, frames=51),
    "flying_mnist_hard_3": _digits("flying_mnist_hard_3digits", 3),
    "multi_mnist_2d": _Preset(
        "mnist_2digits_downsampled", "multi-mnist", {"objects": 2, "size": 24}, 16, "uniform"
    ),
}


def _build(
    preset: _Preset | None,  # None for the user's own file
    root: Path | None,
    split: str,
    *,
    frames: int | None = None,
    stride: int = 1,
    random_window: bool = False,
    fields: Sequence[str] = ("image", "groups"),
    noise: str | None = "auto",
    p: float | None = None,
    time_major: bool = False,
    white: float | None = None,
) -> tuple[Dataset, dict[str, Any]]:
    frames = None if frames is None else whole_number("frames", frames, 1)
    noise = _checked_noise(noise, p)
    one_of("split", split, _BATCH_SIZES)
    if isinstance(fields, list | tuple):
        fields = ["image" if name == "features" else name for name in fields]
    if preset is None:
        path = originals.required_root(root, "an HDF5 file in Neural EM's layout")
        data, white = _open_file(path, split, fields, white)
        preset = _preset_of(table_of(data), white, whole_number("stride", stride, 1))
    elif root is None:
        data, white = _stand_in(preset, split, fields, white), 255
    else:
        name = f"{preset.stem}.h5"
        remedy = f"Fetch {name} from {_URL}, or leave root out for a generated stand-in."
        data, white = _open_file(originals.find(root, [name], remedy), split, fields, white)

    count = frames or preset.frames
    table = table_of(data)
    length = _stored_frames(table)
    plain = {name: c.spec.shape for name, c in table.columns.items() if not c.spec.is_pixels}
    per_frame = [name for name, shape in plain.items() if shape[:1] == (length,)]
    window = Frames(count, stride, random=flag("random_window", random_window), per_frame=per_frame)
    window._check_fits(length, table.origin.source)

    transforms: list[Transform] = [window]
    if "image" in data.fields:
        transforms.append(Normalize((0, 1), source_range=(0, white), field="image"))
        if noise is not None:
            kind: Any = preset.noise if noise == "auto" else noise
            transforms.append(Corrupt(kind, preset.p if p is None else p))
    arguments: dict[str, Any] = {"batch_size": _BATCH_SIZES[split], "transforms": transforms}
    if flag("time_major", time_major):
        transforms.append(TimeMajor(per_frame))
        arguments["channels_first"] = False
    if split == "valid":
        arguments["limit"] = min(len(data), _VALID_LIMIT)
    return data, arguments | {"cache": root is not None}


def _checked_noise(noise: str | None, p: float | None) -> str | None:
    if noise not in (None, "none", "None"):
        return _NOISES[one_of("noise", noise, _NOISES)]
    if p is not None:
        template = "{p} is the probability of the noise. Leave it out with {noise}."
        raise ValueError(Message("", template, noise=None))
    return None


def _preset_of(table: Table, white: float, stride: int) -> _Preset:
    """All of a file's frames, and bit flips if a few of its rows are binary."""
    length = _stored_frames(table)
    frames = _STILL_FRAMES if length == 1 else len(range(0, length, stride))
    is_binary = "image" in table.columns and np.isin(_probed(table), (0, white)).all()
    return _Preset("", "", {}, frames, "bitflip" if is_binary else "uniform")


def _probed(table: Table) -> NDArray[Any]:
    return np.asarray(table.read(evenly_spaced(len(table), _PROBED_ROWS), ["image"])["image"])


def _stored_frames(table: Table) -> int:
    for column in table.columns.values():
        if column.spec.is_pixels:
            return int(column.spec.shape[0]) if len(column.spec.shape) == 4 else 1
    raise ValueError(Message("", '{fields} names no pixels. Add "image" or "groups".'))


def _stand_in(preset: _Preset, split: str, fields: Sequence[str], white: float | None) -> Dataset:
    if white is not None:
        template = "{white} describes a file. Give its root, or leave {white} out."
        raise ValueError(Message("", template))
    try:
        data = load(preset.stand_in, None, split, rows=_STAND_IN_ROWS[split], **preset.options)
    except DataError as error:
        problem = f"The stand-in for {preset.stem}.h5 is made of MNIST."
        remedy = "{} For this recipe, a root is the folder of {}.h5, not of MNIST."
        raise DataError(Message(problem, remedy, error, preset.stem)) from error
    data = open_source(dict.fromkeys(data.fields, data), fields=fields)
    warn(
        f"No root is given, so the generated {preset.stand_in!r} stands in for {preset.stem}.h5. "
        "It is only in the same style: to compare with published numbers, fetch the file from "
        f"{_URL}."
    )
    return data


def _open_file(
    path: Path, split: str, fields: Sequence[str], white: float | None
) -> tuple[Dataset, float]:
    """The file's rows with integer masks, and the value of white in its images."""
    table = table_of(open_source(path, split, fields=fields, axes="TNHWC"))
    white = _find_white(table) if white is None else real_number("white", white, 1e-6)
    columns = dict(table.columns)
    for name, column in table.columns.items():
        dtype, where = column.spec.dtype, f"{name!r} of the {split} rows of {path}"
        if name == "image" and (dtype.name, white) not in (("bool", 1), ("uint8", 255)):
            remedy = Message("", "Give the value of white as {white}, or fix the file.")
            target = np.float32 if dtype.kind == "f" else dtype
            columns[name] = RangeCheckedColumn(column, target, white, where, remedy)
        elif column.spec.kind == Kind.MASK and dtype.kind not in "iu":
            remedy = Message("", "Fix the file, or leave the field out with {fields}.")
            columns[name] = RangeCheckedColumn(column, np.uint8, 255, where, remedy)
    return Dataset(Table(columns, table.origin)), white


def _find_white(table: Table) -> float:
    """1 or 255, inferred from a few rows. Every row is checked against it when it is read."""
    if "image" not in table.columns:
        return 1
    brightest = float(_probed(table).max())
    if not brightest > 1:
        return 1
    if 128 <= brightest <= 255:
        return 255
    problem = (
        f"The images of {table.origin.source} reach {brightest:g}, so white seems to be neither 1 "
        "nor 255."
    )
    raise DataError(Message(problem, "Give its value as {white}."))


RECIPES = {
    name: functools.partial(_build, it) for name, it in (_PRESETS | {"custom": None}).items()
}
