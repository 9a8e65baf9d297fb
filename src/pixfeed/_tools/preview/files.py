"""Saves a drawing."""

import io
from pathlib import Path
from typing import Any

from PIL import Image

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".gif": "GIF"}
_MILLISECONDS_A_FRAME = 120


def check_target(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"Cannot tell an image format from {path}. End it in .png, .jpg or .gif.")
    if not path.parent.is_dir():
        raise ValueError(f"The folder of {path} does not exist. Create it, or give another --out.")


def save(frames: list[Image.Image], path: Path) -> None:
    options: dict[str, Any] = {"quality": 92, "subsampling": 0}
    if len(frames) > 1:
        size = max(each.width for each in frames), max(each.height for each in frames)
        frames = [_padded(each, size) for each in frames]
        options = {"save_all": True, "append_images": frames[1:], "loop": 0}
        options["duration"] = _MILLISECONDS_A_FRAME
    content = io.BytesIO()  # a failure to encode must not cost an older file
    frames[0].save(content, _FORMATS[path.suffix.lower()], **options)
    path.write_bytes(content.getbuffer())


def _padded(frame: Image.Image, size: tuple[int, int]) -> Image.Image:
    padded = Image.new("RGB", size, "white")
    padded.paste(frame)
    return padded
