"""A batch while the transforms work on it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._buffers import Allocate
from pixfeed._transforms.pending import Pending, channels_first
from pixfeed._transforms.undrawn import Undrawn


class Draft:
    """A batch's fields, of which the pictures and masks are `Pending`, and latents `Undrawn`."""

    __slots__ = ("allocate", "count", "fields", "kinds", "planar")

    def __init__(self, count: int, kinds: Mapping[str, str], allocate: Allocate) -> None:
        self.count = count
        self.kinds = dict(kinds)
        self.allocate = allocate
        self.fields: dict[str, Any] = {}
        self.planar = False  # the layout for pixels computed now; it never changes their values

    def pixel_fields(self) -> list[str]:
        return [name for name, value in self.fields.items() if isinstance(value, Pending)]

    def unnamed_masks(self) -> list[str]:
        """What a user's transform has added with a value for each pixel, but no channel axis."""
        return [
            name
            for name, value in self.fields.items()
            if name not in self.kinds
            and isinstance(value, np.ndarray)
            and any(value.shape == self.fields[n].shape[:-1] for n in self.pixel_fields())
        ]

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

    def take(self, batch: Mapping[str, Any]) -> None:
        """Goes on from a user's batch. A new array with the axes of pixels counts as pixels."""
        self.fields = dict(batch)
        for name, value in batch.items():
            if not isinstance(value, np.ndarray) or value.ndim not in (4, 5):
                continue
            if name not in self.kinds and len(value) == self.count:
                is_picture = value.dtype == np.uint8 and "mask" not in name
                self.kinds[name] = "picture" if is_picture else "mask"
            if self.kinds.get(name, "plain") != "plain":
                self.fields[name] = Pending(value)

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
