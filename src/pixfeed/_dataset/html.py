"""A dataset as HTML. Texts stay text, so that the browser's fonts cover every script."""

import base64
import html
import io
from collections.abc import Callable

from PIL import Image

from pixfeed._dataset.sample import DEFAULT_POINTS, pixel_fields, random_rows, read_sample
from pixfeed._dataset.table import Table
from pixfeed._image.drawing.layout import grid, tile_size
from pixfeed._image.drawing.text import one_line

_IMAGES, _CLIPS = 12, 3
_SIDE = 128
_SECONDS = 1.0  # after which no further row is read
_LONGEST = 160  # characters of a text


def dataset_html(table: Table, summary: Callable[[], str]) -> str | None:
    """The summary and a few rows. Faults of the data become text, or None if the summary fails."""
    try:
        heading = html.escape(summary())
    except Exception:  # Jupyter then falls back to `repr`, and shows the error once
        return None
    try:
        figures = _figures(table) if len(table) else ""
    except Exception as error:
        figures = _note(f"No images: {error}")
    # The classes keep MathJax from taking dollar signs in a caption for formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore"><pre>{heading}</pre>{figures}</div>'


def _figures(table: Table) -> str:
    fields, count = pixel_fields(table), DEFAULT_POINTS
    if fields:
        count = _CLIPS if len(table.fields[fields[0]].shape) == 4 else _IMAGES
    sample = read_sample(table, random_rows(len(table), count), _SIDE, seconds=_SECONDS)
    sheet = sample.sheet(table.classes)
    if not fields:
        return _image(sheet.draw(size=360), "A scatter plot")
    strips = {name: sheet.strips(name) for name in fields}
    size = min(tile_size([strip for each in strips.values() for strip in each]), _SIDE)
    figures = []
    for i, texts in enumerate(sheet.texts):
        tile = grid({name: [each[i]] for name, each in strips.items()}, [[]], size=size)
        name = f"row {sample.rows[i]}" + (f": {sample.names[i]}" if sample.names else "")
        caption = "<br>".join(html.escape(_short(text)) for text in texts)
        figures.append(
            f'<figure style="margin:0;width:{max(tile.width, 96)}px;max-width:100%;font-size:11px;'
            f'text-align:center;overflow-wrap:anywhere">{_image(tile, name)}'
            f"<figcaption>{caption}</figcaption></figure>"
        )
    notes = "".join(map(_note, dict.fromkeys(sheet.notes)))
    return f'<div style="display:flex;flex-wrap:wrap;gap:6px">{"".join(figures)}</div>{notes}'


def _image(image: Image.Image, name: str) -> str:
    stream = io.BytesIO()
    image.save(stream, "PNG")
    text, content = html.escape(one_line(name)), base64.b64encode(stream.getvalue()).decode()
    return f'<img alt="{text}" title="{text}" src="data:image/png;base64,{content}">'


def _note(text: str) -> str:
    return f'<p style="font-size:11px;opacity:0.7">{html.escape(one_line(text))}</p>'


def _short(text: str) -> str:
    return one_line(text[:_LONGEST]) + "..." * (len(text) > _LONGEST)
