"""The demo's own pictures."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

_SHAPES = {"disc": 48, "square": 4, "triangle": 3}  # by their corners
_CELL, _GAP, _MARGIN, _COLUMNS = 96, 4, 64, 10


def draw_examples(folder: Path, each: int = 100) -> None:
    """Fills class folders with coloured shapes of 32x32 pixels."""
    rng = np.random.default_rng(0)
    for name, corners in _SHAPES.items():
        (folder / name).mkdir()
        for number in range(each):
            background, hue = rng.integers(10, 70, 3).tolist(), rng.integers(360)
            picture = Image.new("RGB", (128, 128), tuple(background))
            circle = (*rng.uniform(48, 80, 2), rng.uniform(30, 46))
            ImageDraw.Draw(picture).regular_polygon(
                circle, corners, rng.uniform(0, 360), f"hsv({hue},70%,100%)"
            )
            picture.reduce(4).save(folder / name / f"{number:03}.png")


def noise_sheet(batch: dict[str, Any]) -> Image.Image:
    """Clean samples above their noised versions, from little noise to much."""
    by_time = np.argsort(batch["t"])
    chosen = by_time[np.linspace(0, len(by_time) - 1, min(_COLUMNS, len(by_time))).astype(int)]
    step = _CELL + _GAP
    sheet = Image.new("RGB", (_MARGIN + len(chosen) * step, 2 * step + 28), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for line, name in enumerate(("image", "noisy")):
        top = _GAP + line * step
        pen.text((8, top + _CELL // 2 - 8), name, "black", font)
        for column, i in enumerate(chosen):
            sheet.paste(_thumbnail(batch[name][i]), (_MARGIN + column * step, top))
    for column, i in enumerate(chosen):
        pen.text(
            (_MARGIN + column * step + 22, 2 * step + 6), f"t = {batch['t'][i]}", "black", font
        )
    return sheet


def _thumbnail(values: NDArray[np.float32]) -> Image.Image:
    """Values in [-1, 1] as a picture that fits a cell; of a clip, the first frame."""
    frame = values[0] if values.ndim == 4 else values
    shown = frame[..., :3] if frame.shape[-1] >= 3 else frame[..., 0]
    picture = Image.fromarray(
        np.rint((np.nan_to_num(shown).clip(-1, 1) + 1) * 127.5).astype(np.uint8)
    )
    zoom = _CELL / max(picture.size)
    size = max(round(picture.width * zoom), 1), max(round(picture.height * zoom), 1)
    return picture.resize(size, Image.Resampling.NEAREST)
