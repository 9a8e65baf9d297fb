"""Aspect buckets, as arithmetic on sizes. No pixel is touched here."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._image.crops import Size
from pixfeed._image.resizing import MAX_NEW_SIDE, checked_size, is_sequence
from pixfeed._util.arguments import flag, real_number, whole_number
from pixfeed._util.digest import digest


class Buckets:
    """Sizes of several aspects, for `Dataset.resize`. Each image takes the nearest aspect.

    >>> pf.Buckets(area=128 * 128, step=64).sizes
    [(64, 256), (64, 192), (128, 128), (192, 64), (256, 64)]
    >>> data.resize(pf.Buckets([(16, 16), (12, 20)]))[0]["image"].shape
    (16, 16, 3)

    Args:
        sizes: Each bucket's (height, width). Give these or `area`.
        area: For each side, the other is the largest multiple of `step` within this many pixels.
        step: With `area`, what all sides are multiples of.
        max_aspect: With `area`, the longer side is at most this many times the shorter.
        upscale: If False, no image is enlarged. With `area`, a small image gets a smaller
            bucket; with `sizes`, the nearest that it fills. One that fills none is a bad row.
    """

    def __init__(
        self,
        sizes: Sequence[tuple[int, int]] | None = None,
        *,
        area: int | None = None,
        step: int = 64,
        max_aspect: float = 4,
        upscale: bool = True,
    ) -> None:
        if (sizes is None) == (area is None):
            raise TypeError("Give Buckets either area=, such as 512 * 512, or a list of sizes.")
        self._upscale = flag("upscale", upscale)
        self._step = whole_number("step", step, 1, MAX_NEW_SIDE)
        self._max_aspect = real_number("max_aspect", max_aspect, 1)
        self._area = None if area is None else whole_number("area", area, 1, MAX_NEW_SIDE**2)
        if self._area is not None:
            self._sizes = _of_area(self._area, self._step, self._max_aspect)
        elif (step, max_aspect) != (64, 4):
            raise TypeError("step and max_aspect go with area=. Leave them out with a list.")
        else:
            self._sizes = _checked_sizes(sizes)

    def __repr__(self) -> str:
        given = f"area={self._area}, step={self._step}, max_aspect={self._max_aspect:g}"
        return f"Buckets({given if self._area else self._sizes}, upscale={self._upscale})"

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """Each bucket's (height, width), from the widest to the tallest."""
        return list(self._sizes)

    def _fingerprint(self) -> str:
        trimming = (self._step, self._max_aspect) if self._area and not self._upscale else None
        return digest(tuple(self._sizes), self._upscale, trimming)

    def _choose(self, images: NDArray[np.int64]) -> NDArray[np.int64]:
        """The bucket's size for each (height, width), or zeros if no bucket takes it."""
        chosen, nearest = np.zeros_like(images), np.full(len(images), np.inf)
        for size in self._sizes:
            # A quotient orders aspects as the logarithm does, and rounds alike on every machine.
            crossed = images * size[::-1]
            distance = crossed.max(1) / crossed.min(1)
            fills = (images >= size).all(1)
            better = (distance < nearest) | (
                (distance == nearest) & fills & (size[0] * size[1] > chosen.prod(1))
            )
            if not (self._upscale or self._area):
                better &= fills
            chosen[better], nearest[better] = size, distance[better]
        if self._area and not self._upscale:
            chosen = np.minimum(chosen, images // self._step * self._step)
            longest = (chosen.min(1, keepdims=True) * self._max_aspect).astype(np.int64)
            chosen = np.minimum(chosen, longest // self._step * self._step)
        return chosen


def as_buckets(size: Any) -> Buckets | None:
    """The buckets that the `size` of `Dataset.resize` stands for, unless it is one size."""
    if isinstance(size, Buckets):
        return size
    if isinstance(size, tuple | list | np.ndarray) and np.iterable(size):
        return Buckets(list(size)) if any(map(is_sequence, size)) else None
    return None


def _of_area(area: int, step: int, max_aspect: float) -> list[Size]:
    sizes = set()
    for side in range(step, min(area // step, MAX_NEW_SIDE) + 1, step):
        other = area // side // step * step
        if max(side, other) <= min(max_aspect * min(side, other), MAX_NEW_SIDE):
            sizes |= {(side, other), (other, side)}
    if not sizes:
        raise ValueError(
            f"No bucket has sides that are multiples of {step} and at most {area:,} pixels. The "
            f"area is height times width: did you mean area={area} * {area}?"
        )
    return _in_order(sizes)


def _checked_sizes(sizes: Any) -> list[Size]:
    if not (np.iterable(sizes) and len(sizes := list(sizes)) and all(map(is_sequence, sizes))):
        raise TypeError(
            f"sizes must be a list of (height, width), not {sizes!r}. For an area, write area=."
        )
    return _in_order(set(map(checked_size, sizes)))


def _in_order(sizes: set[Size]) -> list[Size]:
    return sorted(sizes, key=lambda size: (size[0] / size[1], size))
