"""What a field holds."""

import enum
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
FLOAT32 = np.dtype(np.float32)
USUAL_MASKS = "mask", "groups", "segmentation"  # the default of `masks=`


class Kind(enum.StrEnum):
    """Fingerprints, the keys of latents and JSON reports contain these values."""

    IMAGE = "picture"  # (H, W, C) or (T, H, W, C)
    MASK = "mask"  # moves with its image, but is never scaled or blended
    LATENT = "latent"  # stored as (mirrors, moments, ...), channels last
    PLAIN = "plain"  # labels, text and other values

    @property
    def noun(self) -> str:
        """For messages."""
        return self.name.lower()


class Field(NamedTuple):
    """The shape and dtype of one row of a field. A side that differs between rows is None.

    >>> data.fields["image"]
    Field(shape=(32, 32, 3), dtype=dtype('uint8'))
    """

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]


class FieldSpec(NamedTuple):
    """One row of a field as it was stored or added, and what has been done to it since."""

    shape: tuple[Any, ...]  # None for a side that differs between rows
    dtype: np.dtype[Any]  # in the machine's byte order; text has the object dtype
    kind: Kind = Kind.PLAIN
    uncropped: bool = False  # `resize(crop="random")` has left the crop to RandomCrop
    text_field: str | None = None  # for a text encoder's output, the field that it read
    empty: NDArray[Any] | None = None  # and its output for "", if that is stored
    text_encoder: str | None = None  # and that encoder's key
    padded: bool = False  # its rows are stored without the zeros that end them
    native: bool = False  # a file's own samples: no channel is alpha, and integers may be blended
    # What one transform tells a later one, so that a wrong order is never silent:
    noised: bool = False  # a noising transform read or added it
    rounded: bool = False  # Cast has made it half precision
    quantized: bool = False  # BitDepth has cleared its low bits
    dequantized: bool = False  # it is floats in [0, 256)

    @property
    def is_pixels(self) -> bool:
        """Whether it is an image, a mask or a latent."""
        return self.kind != Kind.PLAIN

    @property
    def varies(self) -> bool:
        """Whether rows may differ in shape, other than in their number of frames."""
        return self.shape.count(None) > self.length_varies

    @property
    def is_clip(self) -> bool:
        """Whether a row is pixels with an axis of frames, the fourth from the end."""
        return self.is_pixels and len(self.shape) == (6 if self.kind == Kind.LATENT else 4)

    @property
    def length_varies(self) -> bool:
        """Whether rows may differ in their number of frames."""
        return self.is_clip and self.shape[-4] is None

    @property
    def is_one_size(self) -> bool:
        """Whether all rows are fetched at this very height and width."""
        return not (self.varies or self.uncropped)

    @property
    def field(self) -> Field:
        """What `data[i]` gives: of a latent, the mean."""
        if self.kind != Kind.LATENT:
            return Field(self.shape, self.dtype)
        return Field(self.shape[2:], drawn_dtype(self.dtype))

    def with_size(self, height: int | None, width: int | None) -> "FieldSpec":
        return self._replace(shape=(*self.shape[:-3], height, width, self.shape[-1]))

    def with_length(self, frames: int | None) -> "FieldSpec":
        return self._replace(shape=(*self.shape[:-4], frames, *self.shape[-3:]))


def is_mask_name(field: str, masks: Collection[str]) -> bool:
    """Whether pixels under this name are ids."""
    return field == "label" or field in masks or field.removesuffix("s") in masks


def drawn_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """That of the latents which users get: float32, unless they are tokens."""
    return stored if stored.kind in "biu" else FLOAT32
