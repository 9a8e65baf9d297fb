"""Scatter plots of points."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from pixfeed._image.drawing.colours import colour
from pixfeed._image.drawing.layout import GAP, blank, stacked
from pixfeed._image.drawing.text import FAINT, LINE, one_line, width_of, write

_LEFT, _TOP = 44, LINE + 2 * GAP
_GRID_COLOUR = 232, 232, 232
_MOST_IN_LEGEND = 16
_SUPERSAMPLING = 2  # dots are drawn at this multiple of the size, to smooth them


def scatter(
    fields: Mapping[str, NDArray[Any]],
    groups: Sequence[str] | None,
    limits: tuple[Any, Any] | None = None,
    columns: int | None = None,
    size: int | None = None,
) -> Image.Image:
    """A square panel for each field, all to one scale. Points of one group share a colour."""
    planes = {name: _plane(points) for name, points in fields.items()}
    low, high = _limits(planes) if limits is None else np.broadcast_arrays(*limits, [0, 0])[:2]
    size = size or (480 if len(planes) == 1 else 320)
    names = sorted(set(groups or ()), key=lambda name: (len(name) * name.isdigit(), name))
    colours = {name: colour(number) for number, name in enumerate(names)}
    panels = []
    for name, points in planes.items():
        paired = groups is not None and len(groups) == len(points)
        inks = [colours[each] for each in groups or ()] if paired else [colour(0)] * len(points)
        panels.append(_panel(name, (points - low) / (high - low), inks, low, high, size))
    columns = min(columns or 3, len(panels))
    rows = []
    for start in range(0, len(panels), columns):
        rows.append(blank(columns * panels[0].width, panels[0].height))
        for column, panel in enumerate(panels[start : start + columns]):
            rows[-1].paste(panel, (column * panel.width, 0))
    if 1 < len(names) <= _MOST_IN_LEGEND:
        rows.append(_legend(colours, rows[0].width))
    return stacked(rows)


def _plane(points: NDArray[Any]) -> NDArray[np.float64]:
    """The first two coordinates. Points on a line are spread upwards in their order."""
    if points.shape[1] == 1:
        low, high = np.nan_to_num([points.min(), points.max()]).tolist()
        points = np.column_stack([points, np.linspace(low, high, len(points))])
    return points[:, :2].astype(np.float64)


def _limits(planes: Mapping[str, NDArray[np.float64]]) -> tuple[Any, Any]:
    points = np.concatenate(list(planes.values()))
    points = points[np.isfinite(points).all(1)]
    low, high = (points.min(0), points.max(0)) if len(points) else np.zeros((2, 2))
    reach = 0.55 * (high - low).max() or max(1, abs(high).max())
    return (low + high) / 2 - reach, (low + high) / 2 + reach


def _panel(
    name: str, places: Any, inks: Sequence[tuple[int, ...]], low: Any, high: Any, size: int
) -> Image.Image:
    panel = blank(_LEFT + size + 3 * GAP, _TOP + size + LINE + 2 * GAP)
    side = size * _SUPERSAMPLING
    plot = blank(side, side)
    pen = ImageDraw.Draw(plot, "RGBA")
    for text, share in _ticks(low[0], high[0]):
        pen.line((share * side, 0, share * side, side), _GRID_COLOUR, _SUPERSAMPLING)
        write(panel, _LEFT + share * size - width_of(text) / 2, _TOP + size + 2, text, FAINT)
    for text, share in _ticks(low[1], high[1]):
        pen.line((0, (1 - share) * side, side, (1 - share) * side), _GRID_COLOUR, _SUPERSAMPLING)
        top = _TOP + (1 - share) * size - LINE / 2
        write(panel, _LEFT - GAP - width_of(text), top, text, FAINT)
    radius = _SUPERSAMPLING * (2.5 if len(places) <= 500 else 1.5)
    for (x, y), ink in zip(places.tolist(), inks, strict=True):
        if 0 <= x <= 1 and 0 <= y <= 1:
            pen.circle((x * side, (1 - y) * side), radius, (*ink, 170))
    pen.rectangle((0, 0, side - 1, side - 1), outline=(170, 170, 170), width=_SUPERSAMPLING)
    panel.paste(plot.reduce(_SUPERSAMPLING), (_LEFT, _TOP))
    write(panel, _LEFT, GAP, one_line(name))
    return panel


def _ticks(low: float, high: float) -> list[tuple[str, float]]:
    """Round numbers, and how far along the axis they lie."""
    span = abs(high - low)
    unit = 10.0 ** math.floor(math.log10(span / 8))
    step = next(unit * n for n in (1, 2, 5, 10) if span / (unit * n) <= 8)
    numbers = range(math.ceil(min(low, high) / step), math.floor(max(low, high) / step) + 1)
    return [(f"{n * step:.4g}", (n * step - low) / (high - low)) for n in numbers]


def _legend(colours: Mapping[str, tuple[int, ...]], width: int) -> Image.Image:
    legend, left, top = blank(width, LINE * (len(colours) + 1)), _LEFT, 0
    for name, ink in colours.items():
        text = one_line(name)[:32]
        if left > _LEFT and left + 12 + width_of(text) > width:
            left, top = _LEFT, top + LINE
        ImageDraw.Draw(legend).circle((left + 4, top + 8), 4, ink)
        write(legend, left + 12, top, text)
        left += width_of(text) + 26
    return legend.crop((0, 0, width, top + LINE + GAP))
