"""The photographs that all inputs are cut from: the user's, or made ones."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

WIDTH, HEIGHT = 500, 375


def encoded(image: Image.Image, format: str = "JPEG", **options: int) -> bytes:
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def photos(folder: Path | None, count: int) -> list[bytes]:
    """`count` JPEG files of about 500x375."""
    if folder is None:
        return [_as_jpeg(_made(np.random.default_rng(i)), i) for i in range(count)]
    found = [photo for _, photo in zip(range(count), _found(folder), strict=False)]
    if len(found) < count:
        raise SystemExit(
            f"{folder} has {len(found)} photos (JPEG, PNG or WebP), and {count} are needed. "
            "Name a larger folder, or none to have images made."
        )
    return found


def _found(folder: Path) -> Iterator[bytes]:
    suffixes = {".jpg", ".jpeg", ".png", ".webp"}
    for i, path in enumerate(sorted(p for p in folder.rglob("*") if p.suffix.lower() in suffixes)):
        try:
            image = Image.open(path)
            image.load()
        except OSError as error:
            raise SystemExit(f"{path} is not readable ({error}). Take it out.") from error
        # Loaders disagree about CMYK and EXIF rotation, and size would swamp all else.
        plain = image.mode in ("RGB", "L") and image.getexif().get(0x112, 1) == 1
        if image.format == "JPEG" and plain and max(image.size) <= 2 * WIDTH:
            yield path.read_bytes()
        else:
            upright = ImageOps.exif_transpose(image).convert("RGB")
            yield _as_jpeg(ImageOps.contain(upright, (WIDTH, WIDTH)), i)


def _as_jpeg(image: Image.Image, number: int) -> bytes:
    """As in ImageNet, most files are of high quality and have colour at full resolution."""
    if number % 4:
        return encoded(image, quality=96, subsampling=0)
    return encoded(image, quality=80)


def _made(rng: np.random.Generator) -> Image.Image:
    """The dead-leaves model: discs of all sizes hide each other, under a 1/f texture.

    It has a photograph's edges, smooth areas and spectrum, which are what a codec responds to.
    """
    count = 4_000
    radii = np.sort(9 / np.sqrt(rng.uniform(0.0005, 1, count)))  # the density falls as 1/r^3
    centres = rng.uniform(0, 2, (count, 2)) * (WIDTH, HEIGHT)
    colours = rng.normal(115, 16, 3) + rng.normal(0, 42, (count, 1)) + rng.normal(0, 9, (count, 3))
    canvas = Image.new("RGB", (2 * WIDTH, 2 * HEIGHT), tuple(colours[0].astype(int)))
    draw = ImageDraw.Draw(canvas)
    for i in rng.permutation(count)[: rng.integers(count // 8, count)]:
        box = [*(centres[i] - radii[i]), *(centres[i] + radii[i])]
        draw.ellipse(box, tuple(colours[i].clip(0, 255).astype(int)))

    frequency = np.hypot(np.fft.fftfreq(HEIGHT)[:, None], np.fft.rfftfreq(WIDTH))
    frequency[0, 0] = np.inf
    spectrum = np.fft.rfft2(rng.standard_normal((4, HEIGHT, WIDTH), np.float32))
    slopes = np.array([1.2, 1.5, 1.5, 1.5])[:, None, None]  # light, then the smoother colours
    texture = np.fft.irfft2(spectrum / frequency**slopes, (HEIGHT, WIDTH)).transpose(1, 2, 0)
    texture /= texture.std((0, 1))
    pixels = np.asarray(canvas.reduce(2)) + 28 * texture[..., :1] + 11 * texture[..., 1:]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
