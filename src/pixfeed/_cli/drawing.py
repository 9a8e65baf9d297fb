"""The demo's own images."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from pixfeed._tools.preview.picture import picture

_SHAPES = {"disc": 48, "square": 4, "triangle": 3}  # by their corners
_ROWS_A_SHAPE = 100
_CELL, _COLUMNS = 96, 10


def draw_examples(folder: Path) -> None:
    """Fills class folders with coloured shapes of 32x32 pixels."""
    rng = np.random.default_rng(0)
    for name, corners in _SHAPES.items():
        (folder / name).mkdir()
        for number in range(_ROWS_A_SHAPE):
            background, hue = rng.integers(10, 70, 3).tolist(), rng.integers(360)
            canvas = Image.new("RGB", (128, 128), tuple(background))
            circle = (*rng.uniform(48, 80, 2), rng.uniform(30, 46))
            ImageDraw.Draw(canvas).regular_polygon(
                circle, corners, rng.uniform(0, 360), f"hsv({hue},70%,100%)"
            )
            canvas.reduce(4).save(folder / name / f"{number:03}.png")


def noise_sheet(batch: dict[str, Any]) -> Image.Image:
    """Clean samples above their noised versions, from little noise to much."""
    by_time = np.argsort(batch["t"])
    chosen = by_time[np.linspace(0, len(by_time) - 1, min(_COLUMNS, len(by_time))).astype(int)]
    shown = {name: batch[name][chosen] for name in ("image", "noisy", "t")}
    if shown["image"].ndim == 5:  # of a clip, the first frame
        shown |= {name: shown[name][:, 0] for name in ("image", "noisy")}
    return picture(shown, axes="NHWC", range=(-1, 1), columns=_COLUMNS, size=_CELL)
