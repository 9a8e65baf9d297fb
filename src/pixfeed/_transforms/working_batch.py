"""A batch while the transforms work on it."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pixfeed._transforms import on_device
from pixfeed._transforms.layout import channels_first
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.deferred import Deferred, DeferredRows
from pixfeed._transforms.lazy.executor import compute, load
from pixfeed._transforms.lazy.latents import LazyLatent
from pixfeed._transforms.maps import Guess, guess_for_known, guess_for_new, has_channels_first
from pixfeed._transforms.spec import FieldSpec, Kind
from pixfeed._util.buffers import Allocate
from pixfeed._util.dtypes import is_float
from pixfeed._util.errors import Message


class Choices(Protocol):
    """The several encoded captions of each sample."""

    def counts(self) -> NDArray[np.int64] | None: ...

    def read_into(self, picks: NDArray[np.int64], out: NDArray[Any]) -> None: ...


class WorkingBatch:
    """In `fields`, images and masks are LazyBatches, and latents are LazyLatents until drawn.

    `asker` is always the transform that an error should name.
    """

    __slots__ = (
        "allocate",
        "choices",
        "count",
        "deferring",
        "fields",
        "guesses",
        "planar",
        "specs",
        "transposed",
    )

    def __init__(self, count: int, specs: Mapping[str, FieldSpec], allocate: Allocate) -> None:
        self.count = count
        self.specs = dict(specs)  # they outlast a user's transform, even one that drops a field
        self.allocate = allocate
        self.fields: dict[str, Any] = {}
        self.choices: dict[str, Choices] = {}  # of the encoded captions that are still as read
        self.guesses: dict[str, Guess] = {}  # about the arrays that users' transforms have made
        self.planar = False  # the layout for pixels computed now; it never changes their values
        self.deferring = False  # whether the arithmetic on pixels is left to the device
        self.transposed: list[str] = []  # the pixels that a user's transform left channels first

    def kind(self, name: str) -> Kind:
        return self.specs[name].kind if name in self.specs else Kind.PLAIN

    def mark(self, name: str, **changes: Any) -> None:
        """Changes a field's spec. One that a user's transform added gets its first."""
        if name not in self.specs:
            values = np.asarray(self.fields[name])
            self.specs[name] = FieldSpec(values.shape[1:], values.dtype)
        self.specs[name] = self.specs[name]._replace(**changes)

    def pixel_fields(self) -> list[str]:
        return [name for name, value in self.fields.items() if isinstance(value, LazyBatch)]

    def latent_fields(self) -> list[str]:
        """Also those that a user's transform has renamed or dropped."""
        return [name for name, spec in self.specs.items() if spec.kind == Kind.LATENT]

    def maps(self) -> list[str]:
        """The plain arrays whose last two axes are an image's height and width."""
        return [name for name, guess in self.guesses.items() if guess == "map"]

    def array(self, name: str, asker: str) -> NDArray[Any]:
        """A field's values, computed now. Pixels have their channels last."""
        if name not in self.fields:
            raise ValueError(
                f"{asker} needs the field {name!r}, but the batch has {', '.join(self.fields)}. "
                "Choose one with field=."
            )
        values, is_pixels = self._computed(name, self.planar)
        if is_pixels:
            self.set_pixels(name, values)
        elif isinstance(self.fields[name], LazyLatent):
            self.fields[name] = values
        return np.asarray(values)

    def rows(self, name: str, asker: str) -> NDArray[Any]:
        """As `array`, for a field that must have a row for each sample."""
        values = self.array(name, asker)
        if values.shape[:1] != (self.count,):
            raise ValueError(
                f"{asker} needs {name!r} to have {self.count} rows, not {values.shape}."
            )
        return values

    def start_deferring(self) -> None:
        """Computes the images but for their scaling. From now on, `operand` gives Deferreds."""
        self.deferring = True
        for name in self.pixel_fields():
            lazy = self.fields[name]
            if self.kind(name) == Kind.IMAGE and not lazy.fade:  # a fade is scaled before rounding
                self.fields[name] = lazy._replace(scale=None)
                pixels = on_device.sent(self._computed(name, self.planar)[0], self.planar)
                scaling = {"scale": lazy.scale, "scaled_dtype": lazy.scaled_dtype}
                self.fields[name] = pixels.as_batch()._replace(**scaling)

    def operand(self, name: str, asker: str) -> NDArray[Any] | Deferred:
        """As `array`, for a transform that can also leave its work to the device."""
        values: NDArray[Any] | Deferred | None = self._deferred(name)
        if values is None:
            values = self.array(name, asker)
            if not (self.deferring and isinstance(self.fields[name], LazyBatch)):
                return values
            values = on_device.sent(values, self.planar)
        self.set_pixels(name, values)
        return values

    def set_pixels(self, name: str, values: NDArray[Any] | Deferred) -> None:
        """Gives a field new values, of which nothing is known."""
        self.fields[name] = as_batch(values)
        if self.specs[name].quantized or self.specs[name].dequantized:
            self.mark(name, quantized=False, dequantized=False)

    def add(self, name: str, values: Any, asker: str, kind: Kind = Kind.PLAIN) -> None:
        self._check_is_new(name, asker)
        self.specs[name] = FieldSpec(values.shape[1:], values.dtype, kind)
        self.fields[name] = values if kind == Kind.PLAIN else as_batch(values)

    def add_like(self, field: str, name: str, values: Any, asker: str, kind: Kind) -> None:
        """Adds values of the shape of `field`, which from now on move as it does."""
        self.add(name, values, asker, kind)
        if field in self.guesses:
            self.guesses[name] = self.guesses[field]

    def images_to_change(self, field: str | None, into: str | None, asker: str) -> list[str]:
        """All images; or the one `field`; or `into`, which is added as a lazy copy of that."""
        images = [name for name in self.pixel_fields() if self.kind(name) == Kind.IMAGE]
        meant = field or ("image" if into or not images else "")
        if self.kind(meant) == Kind.LATENT:
            raise ValueError(
                f"{asker} works on images, but {meant!r} is a latent. Give it to data.encode in "
                "transforms=, and scale latents with pf.ScaleLatent."
            )
        if field is None and into is None:
            if not images:
                raise ValueError(f"{asker} found no image in the batch. Leave it out.")
            return images
        field = "image" if field is None else field
        value = self.fields.get(field)
        # Floats that a user's transform added pass for a mask until they are named here.
        if field not in images and not (isinstance(value, LazyBatch) and is_float(value.dtype)):
            raise ValueError(
                f"{asker} needs the image {field!r}, but the batch's images are "
                f"{', '.join(images) or 'none'}. Choose one with field=."
            )
        if into is None:
            return [field]
        self._check_is_new(into, asker)
        if not isinstance(self.fields[field].source, DeferredRows):
            self.fields[field] = load(self.fields[field], self.allocate)  # only once
        self.fields[into] = self.fields[field]
        self.specs[into] = self.specs[field]._replace(kind=Kind.IMAGE)
        return [into]

    def refuse_rounded(self, name: str, asker: str) -> None:
        if name in self.specs and self.specs[name].rounded:
            raise ValueError(
                f"{asker} computes in float32, but pf.Cast has already rounded {name!r}. Put "
                "pf.Cast last in the list."
            )

    def refuse_transposed(self, asker: str, remedy: str = "") -> None:
        for name in self.transposed:
            raise ValueError(
                f"A transform returned {name!r} with its channels first, of shape "
                f"{self.fields[name].shape}, but {asker} needs the channels last. Return (..., H, "
                f"W, C), as np.moveaxis(image, -3, -1) gives{remedy}."
            )

    def refuse_unclear_axes(self, asker: str) -> None:
        self.refuse_transposed(asker)
        for name in (name for name, guess in self.guesses.items() if guess == "unclear"):
            raise ValueError(
                f"{asker} cannot tell which axes of {name!r}, of shape {self.fields[name].shape}, "
                f"are its height and width. Give it the axes (B, T, H, W, C), or add it after "
                f"{asker}."
            )

    def check_rows(self, asker: str) -> None:
        """For a built-in that follows a user's transform: it has one draw for each sample."""
        for name in self.pixel_fields():
            if (rows := len(self.fields[name].rows)) != self.count:
                raise ValueError(
                    f"{asker} needs {name!r} to have {self.count} rows, not {rows}. Put it before "
                    "the transform that changes their number."
                )

    def to_dict(self, *, planar: bool = False) -> dict[str, Any]:
        """All fields, computed and contiguous; channels first if `planar`."""
        if planar:
            self.refuse_transposed("the Loader", ", or give the Loader channels_first=False")
        batch: dict[str, Any] = {}
        for name in self.fields:
            if self.deferring and (deferred := self._deferred(name)):
                batch[name] = deferred
                continue
            values, is_pixels = self._computed(name, planar)
            batch[name] = channels_first(values) if planar and is_pixels else values
        return batch

    def to_user(self) -> dict[str, Any]:
        """For a user's transform, which may edit any field in place: no two share an array."""
        batch, seen = self.to_dict(), set()
        for name, value in batch.items():
            if isinstance(value, np.ndarray) and id(value) in seen:
                batch[name] = self.allocate(value.shape, value.dtype)
                batch[name][...] = value
            seen.add(id(value))
        return batch

    def from_user(self, batch: Mapping[str, Any]) -> None:
        """Goes on from a user's batch. A new array with the axes of pixels counts as pixels."""
        arrays = {n: v for n, v in batch.items() if isinstance(v, np.ndarray) and 3 <= v.ndim <= 5}
        self.guesses = self._guesses({name: value.shape for name, value in arrays.items()})
        self.fields, self.choices = dict(batch), {}
        for name, value in arrays.items():
            if value.ndim == 3 or self.guesses.get(name) == "map":
                continue
            if name not in self.specs and len(value) == self.count:
                self.mark(name, kind=kind_of_new(name, value.dtype))
            if self.kind(name) != Kind.PLAIN:
                self.set_pixels(name, value)
        self.transposed = [
            name
            for name in self.pixel_fields()
            if has_channels_first(self.fields[name].shape, self.specs[name].shape)
        ]

    def _computed(self, name: str, planar: bool) -> tuple[Any, bool]:
        """A field's values, and whether they are laid out as pixels."""
        value = self.fields[name]
        if type(value) is LazyLatent:
            value = value.drawn(self.allocate, planar)
        if type(value) is not LazyBatch:
            return value, False
        if self.specs[name].uncropped:
            problem = 'resize(crop="random") leaves the cropping to the Loader.'
            remedy = "Put pf.RandomCrop() first in its transforms, or keep the centre with {crop}."
            raise ValueError(Message(problem, remedy, crop="cover"))
        return compute(value, self.allocate, planar), True

    def _deferred(self, name: str) -> Deferred | None:
        lazy = self.fields.get(name)
        if not (isinstance(lazy, LazyBatch) and isinstance(lazy.source, DeferredRows)):
            return None
        if lazy.scale is None:
            return lazy.source.values
        scaled = on_device.scaled(lazy.source.values, lazy.scale, self.planar)
        return on_device.cast(scaled, lazy.scaled_dtype)

    def _check_is_new(self, name: str, asker: str) -> None:
        if name in self.fields:
            raise ValueError(
                f"{asker} adds the field {name!r}, which the batch already has. Remove the other "
                f"transform that adds it, or rename the field in a transform before {asker}."
            )

    def _guesses(self, shapes: dict[str, tuple[int, ...]]) -> dict[str, Guess]:
        """For the fields that are to follow these. One that keeps its shape keeps its meaning."""
        before = {name: self.fields[name].shape for name in (*self.pixel_fields(), *self.guesses)}
        images = [
            shape
            for name, shape in (*before.items(), *shapes.items())
            if len(shape) > 3 and self.kind(name) != Kind.PLAIN and name not in self.guesses
        ]
        guesses = {}
        for name, shape in shapes.items():
            if before.get(name) == shape:
                guess = self.guesses.get(name)
            elif name not in self.specs or name in self.guesses:
                guess = guess_for_new(shape, images)
            elif self.kind(name) != Kind.PLAIN:
                guess = guess_for_known(shape, images)
            else:
                continue
            if guess and shape[0] == self.count:
                guesses[name] = guess
        return guesses


def as_batch(pixels: NDArray[Any] | Deferred) -> LazyBatch:
    return pixels.as_batch() if isinstance(pixels, Deferred) else LazyBatch.of(pixels)


def kind_of_new(name: str, dtype: np.dtype[Any]) -> Kind:
    """Of pixels that a user's transform added."""
    return Kind.IMAGE if dtype == np.uint8 and "mask" not in name else Kind.MASK
