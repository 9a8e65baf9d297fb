"""Lines of text in any script."""

import contextlib
import functools
import subprocess
import unicodedata

from PIL import Image, ImageDraw, ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

INK, FAINT = (30, 30, 30), (115, 115, 115)
LINE = 15  # pixels from one line to the next
_SIZE = 12
_LONGEST = 400  # characters of a text that could ever be shown
# Fonts that cover many scripts, for systems without fontconfig. Pillow knows where they lie.
_WIDE_FONTS = "Arial Unicode.ttf", "DejaVuSans.ttf", "segoeui.ttf", "msyh.ttc", "malgun.ttf"
_first_seen: dict[str, str] = {}  # a character of each script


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
    # One character speaks for its script, the first word of its name, which keeps look-ups few.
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
