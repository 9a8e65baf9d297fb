"""A contact sheet or a scatter plot of arrays whose axes are known."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixfeed._image.drawing import colours
from pixfeed._image.drawing.colours import Range
from pixfeed._image.drawing.layout import Strip, framed, grid
from pixfeed._image.drawing.scatter import scatter

ShownAs = Literal["picture", "mask", "channels", "points"]  # the `kind` of `pf.picture`

MAX_FRAMES = 24  # in a row
_MASK_WORDS = "mask", "group", "segment"
_NEVER_POINTS = "label", "weight"


class Hints(NamedTuple):
    """How to show a field. What is None is guessed from its values."""

    kind: ShownAs | None = None
    range: Range | None = None


class Sheet:
    """A batch that is ready to draw. `notes` says what was guessed or left out.

    Args:
        batch: Points are (N, coordinates). Any other field is a list of (H, W, C) or (T, H, W, C).
        hints: An entry for each field to show: either all of them points, or none.
        texts: The lines under each sample. Points are coloured by the first.
    """

    def __init__(
        self,
        batch: Mapping[str, Any],
        hints: Mapping[str, Hints],
        texts: list[list[str]],
        notes: Sequence[str] = (),
    ) -> None:
        self.texts = texts
        self.notes = list(notes)
        self.resolved: dict[str, tuple[ShownAs, Range]] = {}  # the hints, with guesses filled in
        self._hints = hints
        self._samples: dict[str, list[NDArray[Any]]] = {}  # each is (T, H, W, C)
        self._points: dict[str, NDArray[Any]] = {}
        for name, hint in hints.items():
            if hint.kind == "points":
                self._add_points(name, real_numbers(name, batch[name]))
            else:
                samples = (real_numbers(name, each) for each in batch[name])
                self._samples[name] = [each if each.ndim == 4 else each[None] for each in samples]
                self.resolved[name] = self._resolve(name, noised="noise" in batch)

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
        kind, shown = self.resolved[name]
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

    def _add_points(self, name: str, points: NDArray[Any]) -> None:
        if points.ndim != 2:
            raise ValueError(f"Points are (N, coordinates), but {name} is {points.shape}.")
        if points.shape[1] > 2:
            self._note(name, f"The first 2 of {points.shape[1]} coordinates.")
        if lost := int((~np.isfinite(points).all(1)).sum()):
            self._note(name, f"NaN or infinite: {lost:,} of the points.")
        self._points[name] = points

    def _resolve(self, name: str, noised: bool) -> tuple[ShownAs, Range]:
        kind, shown = self._hints[name]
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
        if name == "noisy" and noised and shown is None:  # use the range of the clean field
            for clean, (clean_kind, clean_range) in self.resolved.items():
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
        self.notes.append(field_note(name, text, self._hints))


def field_note(name: str, text: str, shown: Collection[str]) -> str:
    """A note, which names its field if several are shown."""
    return f"{name}: {text}" if len(shown) > 1 else text


def shown_fields(shapes: Mapping[str, tuple[Any, ...]]) -> list[str]:
    """Of a batch of these shapes, the images and masks, or else the points. Never pure noise."""
    hidden = ("noise", "target") if "noise" in shapes and "noisy" in shapes else ()
    shapes = {name: shape for name, shape in shapes.items() if name not in hidden}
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


def _has_sides(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return shape[-2:] in (other[-2:], other[-3:-1])


def real_numbers(name: str, array: Any) -> NDArray[Any]:
    values = colours.widened(np.asarray(array))
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {values.dtype} values.")
    if not values.size:
        raise ValueError(f"{name} is empty: its shape is {values.shape}.")
    return values
