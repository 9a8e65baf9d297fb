"""A batch while the transforms work on it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._transforms.maps import Guess, guess_for_known, guess_for_new
from pixfeed._transforms.pending import Pending, channels_first
from pixfeed._transforms.undrawn import Undrawn
from pixfeed._util.buffers import Allocate


class Draft:
    """A batch's fields, of which the images and masks are `Pending`, and latents `Undrawn`."""

    __slots__ = ("allocate", "count", "fields", "guesses", "kinds", "planar")

    def __init__(self, count: int, kinds: Mapping[str, str], allocate: Allocate) -> None:
        self.count = count
        self.kinds = dict(kinds)
        self.allocate = allocate
        self.fields: dict[str, Any] = {}
        self.guesses: dict[str, Guess] = {}  # about the arrays that users' transforms have made
        self.planar = False  # the layout for pixels computed now; it never changes their values

    def pixel_fields(self) -> list[str]:
        return [name for name, value in self.fields.items() if isinstance(value, Pending)]

    def maps(self) -> list[str]:
        """The plain arrays whose last two axes are an image's height and width."""
        return [name for name, guess in self.guesses.items() if guess == "map"]

    def refuse_unclear(self, asker: str) -> None:
        for name in (name for name, guess in self.guesses.items() if guess == "unclear"):
            raise ValueError(
                f"{asker} cannot tell which axes of {name!r}, of shape {self.fields[name].shape}, "
                f"are its height and width. Give it the axes (B, T, H, W, C), or add it after "
                f"{asker}."
            )

    def array(self, name: str, asker: str) -> NDArray[Any]:
        """A field's values, computed now. Pixels have their channels last."""
        if name not in self.fields:
            raise ValueError(
                f"{asker} needs the field {name!r}, but the batch has {', '.join(self.fields)}. "
                "Choose one with field=."
            )
        value = self.fields[name]
        if type(value) is Undrawn:
            self.fields[name] = value = value.drawn(self.allocate, self.planar)
        if not isinstance(value, Pending):
            return np.asarray(value)
        pixels = value.compute(self.allocate, self.planar)
        self.fields[name] = Pending(pixels)
        return pixels

    def add(self, name: str, values: Any, asker: str, kind: str = "plain") -> None:
        if name in self.fields:
            raise ValueError(
                f"{asker} adds the field {name!r}, which the batch already has. Remove the other "
                f"transform that adds it, or rename the field in a transform before {asker}."
            )
        self.kinds[name] = kind
        self.fields[name] = values if kind == "plain" else Pending(values)

    def add_like(self, field: str, name: str, values: NDArray[Any], asker: str, kind: str) -> None:
        """Adds values of the shape of `field`, which from now on move as it does."""
        self.add(name, values, asker, kind)
        if field in self.guesses:
            self.guesses[name] = self.guesses[field]

    def take(self, batch: Mapping[str, Any]) -> None:
        """Goes on from a user's batch. A new array with the axes of pixels counts as pixels."""
        arrays = {n: v for n, v in batch.items() if isinstance(v, np.ndarray) and 3 <= v.ndim <= 5}
        self.guesses = self._guesses({name: value.shape for name, value in arrays.items()})
        self.fields = dict(batch)
        for name, value in arrays.items():
            if value.ndim == 3 or self.guesses.get(name) == "map":
                continue
            if name not in self.kinds and len(value) == self.count:
                is_image = value.dtype == np.uint8 and "mask" not in name
                self.kinds[name] = "picture" if is_image else "mask"
            if self._is_pixels(name):
                self.fields[name] = Pending(value)

    def _guesses(self, shapes: dict[str, tuple[int, ...]]) -> dict[str, Guess]:
        """For the fields that are to follow these. One that keeps its shape keeps its meaning."""
        before = {name: self.fields[name].shape for name in (*self.pixel_fields(), *self.guesses)}
        images = [
            shape
            for name, shape in (*before.items(), *shapes.items())
            if len(shape) > 3 and self._is_pixels(name) and name not in self.guesses
        ]
        guesses = {}
        for name, shape in shapes.items():
            if before.get(name) == shape:
                guess = self.guesses.get(name)
            elif name not in self.kinds or name in self.guesses:
                guess = guess_for_new(shape, images)
            elif self._is_pixels(name):
                guess = guess_for_known(shape, images)
            else:
                continue
            if guess and shape[0] == self.count:
                guesses[name] = guess
        return guesses

    def _is_pixels(self, name: str) -> bool:
        return self.kinds.get(name, "plain") != "plain"

    def check_rows(self, asker: str) -> None:
        """For a built-in that follows a user's transform: it has one draw for each sample."""
        for name in self.pixel_fields():
            if (rows := len(self.fields[name].source)) != self.count:
                raise ValueError(
                    f"{asker} needs {name!r} to have {self.count} rows, not {rows}. Put it before "
                    "the transform that changes their number."
                )

    def separate_batch(self) -> dict[str, Any]:
        """For a user's transform, which may edit any field in place: no two share an array."""
        batch, seen = self.batch(), set()
        for name, value in batch.items():
            if isinstance(value, np.ndarray) and id(value) in seen:
                batch[name] = self.allocate(value.shape, value.dtype)
                batch[name][...] = value
            seen.add(id(value))
        return batch

    def batch(self, *, planar: bool = False) -> dict[str, Any]:
        """All fields, computed and contiguous; channels first if `planar`."""
        batch = dict(self.fields)
        for name, value in self.fields.items():
            if type(value) is Undrawn:
                batch[name] = value = value.drawn(self.allocate, planar)
            if isinstance(value, Pending):
                pixels = value.compute(self.allocate, planar)
                batch[name] = channels_first(pixels) if planar else pixels
        return batch
