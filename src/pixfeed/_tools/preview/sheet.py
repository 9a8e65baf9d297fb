"""Works out what a batch holds, and how to show it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixfeed._tools.preview import colours
from pixfeed._tools.preview.arrays import arranged, check_axes, guess_axes, to_numpy
from pixfeed._tools.preview.colours import Kind, Range
from pixfeed._tools.preview.layout import Strip, framed, grid
from pixfeed._tools.preview.scatter import scatter
from pixfeed._tools.preview.texts import batch_texts, label_text, rows_of
from pixfeed._transforms.frameworks.handoff import is_torch

MAX_FRAMES = 24  # in a row
_MASK_WORDS = "mask", "group", "segment"
_NEVER_POINTS = "label", "weight"


class Hints(NamedTuple):
    """What is known about a field. The rest is guessed."""

    kind: Kind | None = None
    axes: str | None = None
    range: Range | None = None
    channels_last: bool = False


class Sheet:
    """A batch that is ready to draw. `notes` says what was guessed or left out.

    A field is an array, or a list of samples that may differ in size.
    """

    def __init__(
        self,
        batch: Mapping[str, Any],
        hints: Mapping[str, Hints],
        limit: int,
        classes: Sequence[str] | None = None,
        labels: Any = None,
    ) -> None:
        """`hints` has an entry for each field to show."""
        self.notes: list[str] = []
        self.texts: list[list[str]] = []
        self._hints = hints
        self._samples: dict[str, list[NDArray[Any]]] = {}  # each is (T, H, W, C)
        self.looks: dict[str, tuple[Kind, Range]] = {}
        self._points: dict[str, NDArray[Any]] = {}
        index = _shape(batch.get("index"))
        self._count = index[0] if len(index) == 1 else None  # of a Loader's batch
        self._stacked = None if self._count is None else True

        counts = {name: self._add(name, batch[name], limit) for name in hints}
        if self._points and self._samples:
            raise ValueError("Points and images need a sheet each. Choose with fields=.")
        count = next(iter(counts.values()))
        if self._samples and len({min(each, limit) for each in counts.values()}) > 1:
            raise ValueError(f"The fields differ in their numbers of samples: {counts}.")
        if labels is not None:
            if (rows := rows_of(labels, count, False)) is None:
                raise ValueError(f"labels must have one entry for each of the {count} samples.")
            self.texts = [[text] if (text := label_text(row, classes)) else [] for row in rows]
        else:
            batch = {"label": batch.get("label")} if self._points else batch
            self.texts = batch_texts(batch, count, self._stacked is False, classes)
        if self._samples and count > limit:
            self.texts = self.texts[:limit]
            self.notes.append(f"The first {limit} of {count:,} samples.")
        for name in self._samples:
            self.looks[name] = self._look(name, noised="noise" in batch)

    @property
    def frames(self) -> int:
        return max((len(each) for field in self._samples.values() for each in field), default=1)

    def draw(
        self,
        columns: int | None = None,
        size: int | None = None,
        title: str = "",
        frame: int | None = None,
    ) -> Image.Image:
        """Clips are rows of frames, unless one `frame` is asked for."""
        notes = list(dict.fromkeys(self.notes))
        if self._points:
            groups = [text[0] for text in self.texts] if all(self.texts) else None
            limits = next(iter(self._hints.values())).range
            body = scatter(self._points, groups, limits, columns, size)
        else:
            if frame is None and self.frames > MAX_FRAMES:
                notes.append(f"The first {MAX_FRAMES} of {self.frames:,} frames.")
            strips = {name: self.strips(name, frame) for name in self._samples}
            body = grid(strips, self.texts, columns, size)
        sheet = framed(body, title, notes)
        sheet.info["notes"] = notes
        return sheet

    def strips(self, name: str, frame: int | None = None) -> list[Strip]:
        kind, shown = self.looks[name]
        strips = []
        for clip in self._samples[name]:
            frames = clip[:MAX_FRAMES] if frame is None else [clip[min(frame, len(clip) - 1)]]
            if kind == "mask":
                pixels = [colours.mask_colours(each) for each in frames]
            elif kind == "channels":
                pixels = [colours.channel_colours(each, shown) for each in frames]
            else:
                pixels = [colours.image_colours(each, shown) for each in frames]
            strips.append(Strip([Image.fromarray(each) for each in pixels], kind != "mask"))
        return strips

    def _add(self, name: str, field: Any, limit: int) -> int:
        """Takes in the samples to show, and returns how many there are in all."""
        kind, axes, *_ = self._hints[name]
        if kind == "points" or (kind is None and axes is None and holds_points(field)):
            points = self._points[name] = _numbers(name, field)
            if points.ndim != 2:
                raise ValueError(f"Points are (N, coordinates), but {name} is {points.shape}.")
            if points.shape[1] > 2:
                self._note(name, f"The first 2 of {points.shape[1]} coordinates.")
            if lost := int((~np.isfinite(points).all(1)).sum()):
                self._note(name, f"NaN or infinite: {lost:,} of the points.")
            return len(points)
        if isinstance(field, list | tuple) and field:
            self._stacked = True
            axes = axes and axes.removeprefix("N")
            self._samples[name] = [
                self._arranged(name, s, axes, False)[0][0] for s in field[:limit]
            ]
            return len(field)
        values, axes = self._arranged(name, field, axes, self._stacked)
        self._stacked = "N" in axes
        self._samples[name] = list(values[:limit])
        return len(values)

    def _arranged(
        self, name: str, array: Any, axes: str | None, stacked: bool | None
    ) -> tuple[NDArray[Any], str]:
        values = _numbers(name, array)
        if values.ndim == 6 and values.shape[2] == 1:  # Neural EM's (T, N, 1, H, W, C)
            values = values[:, :, 0]
            axes = axes or "TN" + guess_axes(values.shape[2:], False, is_torch(array))[0]
        if axes is None and self._hints[name].channels_last and values.ndim > 2 + bool(stacked):
            axes = "N" * bool(stacked) + "THWC"[bool(stacked) - values.ndim :]
        if axes is None:
            if not 2 + bool(stacked) <= values.ndim <= 5 - (stacked is False):
                raise ValueError(f"{name}, of shape {values.shape}, holds no images or points.")
            axes, unsure = guess_axes(values.shape, stacked, is_torch(array))
            if unsure:
                self._note(name, f'Guessed axes="{axes}".')
        if axes.startswith("NT") and values.shape[0] != self._count == values.shape[1]:
            axes = "TN" + axes[2:]
        return arranged(values, check_axes(axes, values.shape, name)), axes

    def _look(self, name: str, noised: bool) -> tuple[Kind, Range]:
        kind, _, shown, _ = self._hints[name]
        samples = self._samples[name]
        dtype, channels = samples[0].dtype, samples[0].shape[-1]
        if kind == "mask" or (kind is None and any(word in name for word in _MASK_WORDS)):
            is_soft = dtype.kind == "f" and channels == 1 and any((s % 1).any() for s in samples)
            if kind or not is_soft:
                return "mask", (0, 1)
        values = colours.sampled(samples)
        if kind is None and shown is None and channels == 1 and colours.holds_ids(values, dtype):
            self._note(name, 'Guessed kind="mask".')
            return "mask", (0, 1)
        if not all(np.isfinite(each).all() for each in samples):
            self._note(name, "Magenta is NaN or infinite.")
        if name == "noisy" and noised and shown is None:  # on the scale of what it was made from
            for clean, (clean_kind, clean_range) in self.looks.items():
                if clean_kind != "mask" and self._samples[clean][0].shape == samples[0].shape:
                    return kind or clean_kind, clean_range

        usual = colours.usual_range(values, dtype)
        if shown is None:
            shown = usual or colours.stretched_range(values)
            if dtype.kind != "b" and (dtype.name, shown) != ("uint8", (0, 255)):
                self._note(name, f"Guessed range=({shown[0]:.3g}, {shown[1]:.3g}).")
        elif not all(np.size(end) in (1, channels) for end in shown):
            raise ValueError(f"range must have one number at each end, or {channels} for {name}.")
        if kind is None:
            kind = "picture" if channels in (1, 3) or (channels == 4 and usual) else "channels"
            if channels in (2, 4) and (dtype.name, channels) != ("uint8", 4):
                self._note(name, f'Guessed kind="{kind}".')
        if kind == "picture" and channels > 4:
            raise ValueError(f'{name} has {channels} channels. Give kind="channels", or axes=.')
        if kind == "channels" and channels > colours.MAX_CHANNELS:
            self._note(name, f"The first {colours.MAX_CHANNELS} of {channels:,} channels.")
        return kind, shown

    def _note(self, name: str, text: str) -> None:
        self.notes.append(f"{name}: {text}" if len(self._hints) > 1 else text)


def shown_fields(batch: Mapping[str, Any]) -> list[str]:
    """The images and masks, or else the points. Pure noise and its target say nothing."""
    hidden = ("noise", "target") if "noise" in batch and "noisy" in batch else ()
    shapes = {name: _shape(batch[name]) for name in batch if name not in hidden}
    names = sorted(shapes, key=lambda name: name != "image")
    most = max(map(len, shapes.values()), default=0)
    # A field without a channel axis counts if it has the sides of one that has all its axes.
    pixels = [
        name
        for name in names
        if len(shapes[name]) >= max(min(most, 4), 3)
        or (len(shapes[name]) == most - 1 >= 2 and _has_sides(shapes[name], shapes[names[0]]))
    ]
    points = [name for name in names if name not in _NEVER_POINTS and len(shapes[name]) == 2]
    return pixels or points


def holds_points(field: Any) -> bool:
    shape = _shape(field)
    return len(shape) == 2 and shape[1] <= 3


def _has_sides(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return shape[-2:] in (other[-2:], other[-3:-1])


def _shape(field: Any) -> tuple[int, ...]:
    if isinstance(field, list | tuple):
        return (len(field), *_shape(field[0])) if field else (0,)
    if isinstance(field, Image.Image):
        return field.height, field.width, len(field.getbands())
    return tuple(getattr(field, "shape", ()))


def _numbers(name: str, array: Any) -> NDArray[Any]:
    if isinstance(array, Image.Image) and array.mode not in ("L", "RGB", "I", "I;16", "F"):
        array = array.convert("RGBA")
    values = to_numpy(array)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {values.dtype} values.")
    if not values.size:
        raise ValueError(f"{name} is empty: its shape is {values.shape}.")
    return values
