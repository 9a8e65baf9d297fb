"""The text under a sample: what it says, and how it is drawn in any script."""

import contextlib
import functools
import subprocess
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pixfeed._image.drawing.colours import widened

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_NOISE_LEVELS = "t", "sigma"
TEXT_FIELDS = "label", "caption", *_NOISE_LEVELS, "padding"
INK, FAINT = (30, 30, 30), (115, 115, 115)
LINE = 15  # pixels from one line to the next
_SIZE = 12
_LONGEST = 400  # characters of a text that could ever be shown
# Fonts that cover many scripts, for systems without fontconfig. Pillow finds them by name.
_WIDE_FONTS = "Arial Unicode.ttf", "DejaVuSans.ttf", "segoeui.ttf", "msyh.ttc", "malgun.ttf"
_first_seen: dict[str, str] = {}  # a character of each script


def sample_texts(
    batch: Mapping[str, Any], count: int, classes: Sequence[str] | None
) -> list[list[str]]:
    """For each sample: its label, its caption, its noise level, and whether it is padding."""
    texts: list[list[str]] = [[] for _ in range(count)]
    for name in TEXT_FIELDS:
        for text, value in zip(texts, batch.get(name, ()), strict=False):
            if name == "padding":
                text += ["padding"] * bool(value)
            elif name in _NOISE_LEVELS:
                text.append(f"{name} = {label_text(value, None)}")
            else:
                text.append(label_text(value, classes))
    return texts


def label_text(label: Any, classes: Sequence[str] | None) -> str:
    """A class by its name; a vector of zeros and ones by the names of its ones."""
    if isinstance(label, str | bytes):
        return label if isinstance(label, str) else label.decode(errors="replace")
    values = widened(np.asarray(label)).ravel()
    if values.dtype.kind not in "biuf":  # such as a caption for each frame
        return " / ".join(dict.fromkeys(label_text(_as_text(v), None) for v in values.tolist()))
    # Integers may also be class numbers, as of frames, unless there is one for each class.
    marks_classes = len(values) == len(classes or ()) and len(np.unique(values)) == 2
    is_vector = values.dtype.kind in "fb" or marks_classes
    if len(values) > 1 and is_vector and np.isin(values, (0, 1)).all():
        values = np.flatnonzero(values)
    if values.dtype.kind == "f":
        return ", ".join(f"{value:.3g}" for value in values[:8].tolist())
    numbers = dict.fromkeys(map(int, values.tolist()))
    names = [classes[n] if classes and 0 <= n < len(classes) else str(n) for n in numbers]
    return ", ".join(names) or "none"


def _as_text(value: object) -> str | bytes:
    return value if isinstance(value, bytes) else str(value)


def write(sheet: Image.Image, x: float, y: float, line: str, ink: tuple[int, ...] = INK) -> None:
    ImageDraw.Draw(sheet).text((round(x), round(y)), line, ink, _font_for(line))


def width_of(line: str) -> int:
    return round(_font_for(line).getlength(line))


def wrapped(text: str, width: int, most: int) -> list[str]:
    """At most so many lines of this width, broken at spaces where there are any."""
    lines: list[str] = []
    rest = one_line(text[:_LONGEST])
    while rest and len(lines) < most:
        is_last = len(lines) == most - 1
        end = len(rest)
        if width_of(rest) > width:
            end = _fitting(rest, width - width_of("...") * is_last)
            end = end if is_last or (space := rest.rfind(" ", 0, end + 1)) < 1 else space
        lines.append(rest[:end] + "..." * (is_last and end < len(rest)))
        rest = rest[end:].lstrip()
    return lines


def one_line(text: str) -> str:
    """Without control characters and the surrogates of undecodable file names."""
    line = " ".join(text.split())
    return "".join("?" if unicodedata.category(c) in ("Cc", "Cs") else c for c in line)


def _fitting(text: str, width: int) -> int:
    """How many characters fit, but at least one."""
    font = _font_for(text)
    too_long = (n for n in range(1, len(text)) if font.getlength(text[: n + 1]) > width)
    return next(too_long, len(text))


def _font_for(line: str) -> Font:
    """Pillow's own font for ASCII, so that most sheets look the same everywhere."""
    if line.isascii():
        return _own_font()
    # Fonts are looked up once per script, which is the first word of a character's name.
    scripts = {unicodedata.name(c, "").partition(" ")[0]: c for c in line if not c.isascii()}
    return _system_font("".join(_first_seen.setdefault(*each) for each in sorted(scripts.items())))


@functools.cache
def _own_font() -> Font:
    return ImageFont.load_default(_SIZE)


@functools.lru_cache(256)
def _system_font(characters: str) -> Font:
    """The font that has most of these characters. Those that it lacks are drawn as boxes."""
    fonts = [font for name in (_matched(characters), *_WIDE_FONTS) if (font := _opened(name))]
    return max([*fonts, _own_font()], key=lambda font: sum(_has(font, c) for c in characters))


def _matched(characters: str) -> str:
    pattern = "sans:scalable=true:charset=" + " ".join(f"{ord(c):x}" for c in "a" + characters)
    with contextlib.suppress(OSError, subprocess.SubprocessError, UnicodeError):
        command = ["fc-match", "--format=%{file}", pattern]
        return subprocess.run(command, capture_output=True, text=True, timeout=5).stdout
    return ""


@functools.lru_cache(64)
def _opened(name: str) -> Font | None:
    try:
        return ImageFont.truetype(name, _SIZE) if name else None
    except (OSError, ImportError):
        return None


def _has(font: Font, character: str) -> bool:
    return bytes(font.getmask(character)) != bytes(font.getmask("\U0010ffff"))
