"""Sprites that fly straight and bounce off the walls. Saved runs depend on every pixel."""

from typing import Any

import numpy as np

from pixfeed._kernels.jit import helper, kernel, reads, writes

FRACTION_BITS = 24
ONE = 1 << FRACTION_BITS  # a pixel, in the fixed point of places and speeds
OVERLAP = 255  # marks shared pixels while a mask is painted, so ids stay below it
_SOLID = 128  # the value from which a sprite's pixel counts in a mask


@helper
def _trimmed(lines: Any) -> tuple[int, int]:
    """The start and the length of the lines that remain without the blank margins."""
    first, end = 0, len(lines)
    while first < end and not lines[first].any():
        first += 1
    while first < end and not lines[end - 1].any():
        end -= 1
    return first, end - first


@helper
def _position(start: Any, speed: Any, time: Any, places: Any) -> Any:
    """A bouncing sprite's position in range(places). `start` is a fraction of that range."""
    unfolded = ((start * places + speed * time) >> FRACTION_BITS) % (2 * places)
    return min(unfolded, 2 * places - 1 - unfolded)


@helper
def _paint_image(line: Any, out: Any) -> None:
    for x in range(len(line)):
        out[x] = max(out[x], line[x])


@helper
def _paint_mask(line: Any, number: Any, out: Any) -> None:
    for x in range(len(line)):
        value = OVERLAP if out[x] else number
        out[x] = value if line[x] >= _SOLID else out[x]


@kernel(reads(np.uint8, 4), reads(np.int64, 3), reads(np.int64, 3), np.bool_, writes(np.uint8, 4))
def paint(sprites: Any, starts: Any, speeds: Any, as_mask: Any, out: Any) -> None:
    """Fills `out` (row, frame, y, x) with `sprites` (row, object, y, x), less their blank margins.

    `starts` and `speeds` are (row, object, axis). An image has the brightest sprite's value. A
    mask has the number, from 1, of the only solid sprite, or else 0. Sprites must fit the frame.
    """
    count, frames, height, width = out.shape
    for i in range(count):
        pixels = out[i].reshape(-1)
        pixels[:] = 0
        for k in range(sprites.shape[1]):
            sprite = sprites[i, k]
            (top, rows), (left, columns) = _trimmed(sprite), _trimmed(sprite.T)
            for t in range(frames):
                y = _position(starts[i, k, 0], speeds[i, k, 0], t, height - rows + 1)
                x = _position(starts[i, k, 1], speeds[i, k, 1], t, width - columns + 1)
                for j in range(rows):
                    line, target = sprite[top + j, left : left + columns], out[i, t, y + j, x:]
                    if as_mask:
                        _paint_mask(line, k + 1, target)
                    else:
                        _paint_image(line, target)
        if as_mask:
            for j in range(len(pixels)):
                pixels[j] = 0 if pixels[j] == OVERLAP else pixels[j]
