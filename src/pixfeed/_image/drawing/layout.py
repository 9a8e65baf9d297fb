"""Lays out tiles with their texts."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from PIL import Image

from pixfeed._image.drawing.text import FAINT, INK, LINE, one_line, width_of, wrapped, write

GAP = 4
_WIDTH = 1100  # of a sheet, unless its columns are given or one clip is wider
_SMALLEST, _SMALLEST_FRAME, _LARGEST = 96, 48, 256  # sides of a tile
_LINES_PER_TEXT = 3


class Strip(NamedTuple):
    """One field of one sample."""

    frames: Sequence[Image.Image]
    smooth: bool = True  # whether shrinking may blend pixels, which a mask's must not


def grid(
    fields: Mapping[str, Sequence[Strip]],
    texts: Sequence[Sequence[str]],
    columns: int | None = None,
    size: int | None = None,
) -> Image.Image:
    """A cell for each sample: its fields one above the other, and its texts below them."""
    size = size or tile_size([strip for strips in fields.values() for strip in strips])
    tiles = {name: [_scaled(strip, size) for strip in strips] for name, strips in fields.items()}
    names = {name: one_line(name)[:24] for name in fields} if len(fields) > 1 else {}
    margin = GAP + max((width_of(name) + 2 * GAP for name in names.values()), default=0)
    width = max(tile.width for row in tiles.values() for tile in row)
    width = max(width, min(size, _SMALLEST) * any(texts))
    is_clip = any(len(strip.frames) > 1 for strips in fields.values() for strip in strips)
    step = width + GAP * (3 if is_clip else 1)
    columns = min(columns or _columns(len(texts), (_WIDTH - margin) // step), len(texts))

    bands = []
    for start in range(0, len(texts), columns):
        chosen = slice(start, start + columns)
        lines = [_lines(text, width) for text in texts[chosen]]
        heights = {name: max(tile.height for tile in row[chosen]) for name, row in tiles.items()}
        below = max(map(len, lines)) * LINE + 2 * GAP * (any(lines) or len(fields) > 1)
        band = blank(margin + columns * step, sum(heights.values()) + GAP * len(tiles) + below)
        top = 0
        for name, height in heights.items():
            write(band, GAP, top + (height - LINE) / 2, names.get(name, ""), FAINT)
            for column, tile in enumerate(tiles[name][chosen]):
                left = margin + column * step + (width - tile.width) // 2 * (not is_clip)
                band.paste(tile, (left, top + height - tile.height))
            top += height + GAP
        for column, cell in enumerate(lines):
            for number, (line, ink) in enumerate(cell):
                left = margin + column * step + (width - width_of(line)) // 2 * (not is_clip)
                write(band, left, top - 2 + number * LINE, line, ink)
        bands.append(band)
    return stacked([blank(1, GAP), *bands])


def tile_size(strips: Sequence[Strip]) -> int:
    """The longer side of a tile: a whole multiple of the images' own, unless those are large."""
    sides = {max(strip.frames[0].size) for strip in strips}
    side = max(sides)
    if max(len(strip.frames) for strip in strips) > 1:
        return side * max(round(_SMALLEST_FRAME / side), 1) if side <= 128 else 128
    if side > _LARGEST:
        return _LARGEST if len(strips) <= 16 else 176
    return side * math.ceil(_SMALLEST / side)


def stacked(parts: Sequence[Image.Image]) -> Image.Image:
    sheet, top = blank(max(part.width for part in parts), sum(part.height for part in parts)), 0
    for part in parts:
        sheet.paste(part, (0, top))
        top += part.height
    return sheet


def framed(sheet: Image.Image, title: str = "", notes: Sequence[str] = ()) -> Image.Image:
    """The sheet with a title above it and notes below."""
    width = max(sheet.width, 320)
    above, below = _paragraphs([title], width, INK), _paragraphs(notes, width, FAINT)
    return stacked([*above, sheet, *below])


def blank(width: int, height: int) -> Image.Image:
    return Image.new("RGB", (width, height), "white")


def _paragraphs(texts: Sequence[str], width: int, ink: tuple[int, ...]) -> list[Image.Image]:
    lines = [line for text in texts for line in wrapped(text, width - 2 * GAP, _LINES_PER_TEXT)]
    if not lines:
        return []
    part = blank(max(map(width_of, lines)) + 2 * GAP, len(lines) * LINE + 2 * GAP)
    for number, line in enumerate(lines):
        write(part, GAP, GAP + number * LINE, line, ink)
    return [part]


def _columns(count: int, most: int) -> int:
    """One row if it fits, else the widest arrangement of up to 8 whose last row is full."""
    most = max(most, 1)
    if count <= most:
        return count
    even = [n for n in (8, *range(most, 0, -1)) if most / 2 < n <= most and count % n == 0]
    return even[0] if even else most


def _lines(texts: Sequence[str], width: int) -> list[tuple[str, tuple[int, ...]]]:
    return [
        (line, FAINT if number else INK)
        for number, text in enumerate(texts)
        for line in wrapped(
            text, width, _LINES_PER_TEXT if " " in text or not text.isascii() else 1
        )
    ]


def _scaled(strip: Strip, size: int) -> Image.Image:
    """The frames from left to right. Enlarging repeats pixels, so that each can be seen."""
    zoom = size / max(strip.frames[0].size)
    width, height = (max(round(side * zoom), 1) for side in strip.frames[0].size)
    blend = Image.Resampling.LANCZOS if zoom < 1 and strip.smooth else Image.Resampling.NEAREST
    row = blank(len(strip.frames) * (width + 2) - 2, height)
    for number, frame in enumerate(strip.frames):
        row.paste(frame.resize((width, height), blend), (number * (width + 2), 0))
    return row
