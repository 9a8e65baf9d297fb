"""Works out the axes of any framework's batch, to make a Sheet of it."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray
from PIL import Image

from pixfeed._image.drawing.sheet import Hints, Sheet, field_note, real_numbers, shown_fields
from pixfeed._image.drawing.text import TEXT_FIELDS, label_text, sample_texts
from pixfeed._tools.preview.arrays import arranged, check_axes, guess_axes, to_numpy
from pixfeed._transforms.frameworks.handoff import is_torch
from pixfeed._util.errors import Message


def default_fields(batch: Mapping[str, Any]) -> list[str]:
    return shown_fields({name: _shape(field) for name, field in batch.items()})


def batch_sheet(
    batch: Mapping[str, Any],
    hints: Mapping[str, Hints],
    limit: int,
    classes: Sequence[str] | None,
    labels: Any = None,
    axes: Mapping[str, str] | None = None,
    channels_last: bool = False,
) -> Sheet:
    """A sheet of the fields in `hints`. Each is an array, or a list of samples of any sizes."""
    axes, hints = axes or {}, dict(hints)
    splitter = _Splitter(batch, list(hints), channels_last)
    fields: dict[str, Any] = {}
    counts = {}
    for name, hint in hints.items():
        field = batch[name]
        if hint.kind == "points" or (not hint.kind and name not in axes and _holds_points(field)):
            hints[name] = hint._replace(kind="points")
            fields[name] = _numbers(name, field)
            counts[name] = len(fields[name]) if fields[name].ndim else 0
        else:
            fields[name], counts[name] = splitter.samples(name, field, axes.get(name), limit)

    are_points = {hint.kind == "points" for hint in hints.values()}
    if len(are_points) > 1:
        raise ValueError(Message("Points and images need a sheet each.", "Choose with {fields}."))
    count, single = next(iter(counts.values())), splitter.stacked is False
    if are_points.pop():
        texts = _texts({"label": batch.get("label")}, labels, count, single, classes)
        return Sheet(fields, hints, texts)
    if len({min(each, limit) for each in counts.values()}) > 1:
        raise ValueError(f"The fields differ in their numbers of samples: {counts}.")
    texts = _texts(batch, labels, count, single, classes)[:limit]
    notes = splitter.notes + [f"The first {limit} of {count:,} samples."] * (count > limit)
    return Sheet({**batch, **fields}, hints, texts, notes)


class _Splitter:
    """Splits the fields of one batch into samples. Either all have an axis of samples, or none."""

    def __init__(self, batch: Mapping[str, Any], shown: list[str], channels_last: bool) -> None:
        index = _shape(batch.get("index"))
        self._count = index[0] if len(index) == 1 else None  # of a Loader's batch
        self._shown = shown
        self._channels_last = channels_last
        self.stacked = None if self._count is None else True  # None until it is known
        self.notes: list[str] = []

    def samples(
        self, name: str, field: Any, axes: str | None, limit: int
    ) -> tuple[list[NDArray[Any]], int]:
        """The first `limit` samples as (T, H, W, C), and how many there are in all."""
        if isinstance(field, list | tuple) and field:
            self.stacked = True
            axes = axes and axes.removeprefix("N")
            return [self._arranged(name, s, axes, False)[0][0] for s in field[:limit]], len(field)
        values, axes = self._arranged(name, field, axes, self.stacked)
        self.stacked = "N" in axes
        return list(values[:limit]), len(values)

    def _arranged(
        self, name: str, array: Any, axes: str | None, stacked: bool | None
    ) -> tuple[NDArray[Any], str]:
        values = _numbers(name, array)
        if values.ndim == 6 and values.shape[2] == 1:  # Neural EM's (T, N, 1, H, W, C)
            values = values[:, :, 0]
            axes = axes or "TN" + guess_axes(values.shape[2:], False, is_torch(array))[0]
        if axes is None and self._channels_last and values.ndim > 2 + bool(stacked):
            axes = "N" * bool(stacked) + "THWC"[bool(stacked) - values.ndim :]
        if axes is None:
            if not 2 + bool(stacked) <= values.ndim <= 5 - (stacked is False):
                raise ValueError(f"{name}, of shape {values.shape}, holds no images or points.")
            axes, unsure = guess_axes(values.shape, stacked, is_torch(array))
            if unsure:
                self.notes.append(field_note(name, f'Guessed axes="{axes}".', self._shown))
        if axes.startswith("NT") and values.shape[0] != self._count == values.shape[1]:
            axes = "TN" + axes[2:]
        return arranged(values, check_axes(axes, values.shape, name)), axes


def _texts(
    batch: Mapping[str, Any], labels: Any, count: int, single: bool, classes: Sequence[str] | None
) -> list[list[str]]:
    if labels is None:
        rows = {name: _per_sample(batch.get(name), count, single) for name in TEXT_FIELDS}
        return sample_texts(rows, count, classes)
    if not (given := _per_sample(labels, count, False)):
        raise ValueError(f"labels must have one entry for each of the {count} samples.")
    return [[text] if (text := label_text(each, classes)) else [] for each in given]


def _per_sample(values: Any, count: int, single: bool) -> list[Any]:
    """Text or a NumPy value for each of `count` samples. Empty if the field has no such rows."""
    if values is None:
        return []
    if not isinstance(values, list | tuple | str):
        values = to_numpy(values)
    if single or isinstance(values, str):
        values = [values]
    if not getattr(values, "ndim", 1) or len(values) != count:
        return []
    return [each if isinstance(each, str | bytes) else to_numpy(each) for each in values]


def _holds_points(field: Any) -> bool:
    shape = _shape(field)
    return len(shape) == 2 and shape[1] <= 3


def _shape(field: Any) -> tuple[int, ...]:
    if isinstance(field, list | tuple):
        return (len(field), *_shape(field[0])) if field else (0,)
    if isinstance(field, Image.Image):
        return field.height, field.width, len(field.getbands())
    return tuple(getattr(field, "shape", ()))


def _numbers(name: str, array: Any) -> NDArray[Any]:
    if isinstance(array, Image.Image) and array.mode not in ("L", "RGB", "I", "I;16", "F"):
        array = array.convert("RGBA")
    return real_numbers(name, to_numpy(array))
