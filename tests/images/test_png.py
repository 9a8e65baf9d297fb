import io
import zlib

import numpy as np
import png_reference as reference
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageFile
from support import random_pixels, read_into, save_image

import pixfeed as pf
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._image import png
from pixfeed._image.decoding import Decoding
from pixfeed._io.byte_rows import WholeFiles
from pixfeed._io.listing import list_files
from pixfeed._kernels import png as kernel

KINDS = [(0, depth) for depth in (1, 2, 4, 8, 16)] + [(3, depth) for depth in (1, 2, 4, 8)]
KINDS += [(colour, depth) for colour in (2, 4, 6) for depth in (8, 16)]

needs_kernel = pytest.mark.skipif(kernel._FUNCTIONS is None, reason="libdeflate is not exported")


@pytest.fixture(params=["kernel", "pillow"])
def either_path(request, monkeypatch):
    if request.param == "pillow":
        monkeypatch.setattr(kernel, "_FUNCTIONS", None)


def column_of(path, *options):
    return ImageFileColumn(WholeFiles(list_files([str(path)])[0]), Decoding(*options))


def check(path, expected, *options):
    """Both ways to read a column give these pixels."""
    column, rows = column_of(path, *options), np.zeros(2, np.int64)
    out = np.empty((2, *column.sizes(rows)[0], column.spec.shape[2]), column.spec.dtype)
    read_into(column, rows, out)
    for pixels in *out, *column.each(rows):
        assert_array_equal(pixels, np.atleast_3d(expected), f"{path} {options}", strict=True)


def check_every_mode(path):
    rgba = reference.rgba(path.read_bytes())
    check(path, rgba, "RGBA")
    check(path, reference.on_white(rgba), "RGB")
    check(path, np.asarray(Image.fromarray(reference.on_white(rgba)).convert("L")), "L")
    check(path, reference.stored(path.read_bytes()), "ids")
    for mode in "L", "RGB", "RGBA":
        with Image.open(path) as image:
            check(path, np.asarray(image.convert(mode)), mode, True)


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize(("colour", "depth"), KINDS)
def test_every_kind_in_every_mode(tmp_path, either_path, colour, depth):
    rng = np.random.default_rng([colour, depth])
    for i, size in enumerate([(1, 1), (30, 1), (3, 2), (24, 19), (9, 7), (5, 3), (6, 11)]):
        options = {"interlaced": i in (4, 5), "key": i in (5, 6)}
        path = tmp_path / f"{i}.png"
        path.write_bytes(reference.random_png(rng, *size, depth, colour, **options))
        check_every_mode(path)


@pytest.mark.filterwarnings("ignore:Palette images")
def test_every_valid_file_of_pngsuite(real):
    paths = sorted((real / "pngsuite").glob("[!x]*.png"))
    assert len(paths) > 150
    for path in paths:
        check_every_mode(path)


@pytest.mark.parametrize("lenient", [False, True])
def test_every_corrupt_file_of_pngsuite_is_refused_by_name(real, monkeypatch, lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    paths = sorted((real / "pngsuite").glob("x*.png"))
    assert len(paths) == 14
    for path in paths:
        with pytest.raises(pf.DataError, match=path.name):
            pf.open(path)[0]
        with pytest.raises(pf.DataError, match=path.name):
            next(column_of(path).each(np.zeros(1, np.int64)))


@needs_kernel
@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_the_common_kinds_never_reach_pillow(tmp_path, monkeypatch, mode):
    image = Image.fromarray(random_pixels(9, 14, 3)).convert(mode)
    image.save(tmp_path / "a.png", dpi=(72, 72))
    monkeypatch.delattr(png, "decode")
    check(tmp_path, np.asarray(image.convert("RGB")), "RGB")


def test_every_shade_under_every_alpha(tmp_path, either_path):
    shade, alpha = np.indices((256, 256), np.uint8)
    pixels = np.dstack([shade, shade, ~shade, alpha])
    check(save_image(tmp_path / "a.png", pixels), reference.on_white(pixels), "RGB")


def test_a_key_counts_at_the_full_depth(tmp_path):
    samples = np.array([[0x1234, 0x5678, 0x9ABC], [0x1234, 0x5678, 0x9ABD]], ">u2")
    header = (b"IHDR", b"\0\0\0\2\0\0\0\1\x10\2\0\0\0")
    body = (b"IDAT", zlib.compress(b"\0" + samples.tobytes()))
    chunks = [header, (b"tRNS", samples[0].tobytes()), body, (b"IEND", b"")]
    (tmp_path / "a.png").write_bytes(reference.file_of(chunks))
    assert pf.open(tmp_path)[0]["image"].tolist() == [[[255, 255, 255], [0x12, 0x56, 0x9A]]]


def test_an_index_beyond_the_palette_is_black_on_both_paths(tmp_path, either_path):
    data = reference.random_png(np.random.default_rng(0), 9, 9, 4, 3)
    chunks = [(k, b"\7\7\7" if k == b"PLTE" else body) for k, body in reference.chunks_of(data)]
    (tmp_path / "a.png").write_bytes(reference.file_of(chunks))
    check(tmp_path, np.uint8(7) * (reference.stored(data) == 0).repeat(3, axis=2), "RGB")


@pytest.mark.parametrize("first", [b"", b"\7\7\7"])
def test_a_second_palette_is_refused_unless_the_first_is_empty(tmp_path, either_path, first):
    data = reference.random_png(np.random.default_rng(0), 3, 3, 2, 3)
    header, *rest = reference.chunks_of(data)
    (tmp_path / "a.png").write_bytes(reference.file_of([header, (b"PLTE", first), *rest]))
    if first:
        with pytest.raises(pf.DataError, match="two 'PLTE' chunks"):
            next(column_of(tmp_path).each(np.zeros(1, np.int64)))
    else:
        check(tmp_path, reference.rgba(data), "RGBA")


def test_any_flipped_bit_or_lost_ending_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = reference.random_png(np.random.default_rng(0), 3, 4, 8, 2)
    for at in range(len(data)):
        flipped = data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        (tmp_path / f"flipped{at}.png").write_bytes(flipped)
        (tmp_path / f"cut{at}.png").write_bytes(data[:at])
    column = column_of(tmp_path)
    for rows in np.arange(len(column))[:, None]:
        with pytest.raises(pf.DataError, match="Cannot decode"):
            read_into(column, rows, np.empty((1, 3, 4, 3), np.uint8))
        with pytest.raises(pf.DataError, match="Cannot decode"):
            next(column.each(rows))


@pytest.mark.parametrize(
    ("size", "packed"),
    [
        (2, zlib.compress(b"\0ab")),
        (2, zlib.compress(b"\0ab\5cd")),
        (2, zlib.compress(b"\0ab\0cd")[:-4] + b"oops"),
        (10_000, zlib.compress(b"\0ab\0cd")),
        (2**31, zlib.compress(b"\0ab\0cd")),
        (0, zlib.compress(b"")),
    ],
    ids=["a line short", "unknown filter", "wrong Adler sum", "hollow", "huge", "no size"],
)
def test_damage_under_good_checksums_is_refused(tmp_path, either_path, monkeypatch, size, packed):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    chunks = [(b"IHDR", size.to_bytes(4) * 2 + b"\x08\0\0\0\0"), (b"IDAT", packed), (b"IEND", b"")]
    (tmp_path / "bad.png").write_bytes(reference.file_of(chunks))
    with pytest.raises(pf.DataError, match="bad.png"):
        pf.open(tmp_path)[0]
    with pytest.raises(pf.DataError, match="bad.png"):
        pf.open(tmp_path).resize(2)[0]


def test_each_holds_few_images_at_once_and_keeps_their_order(tmp_path):
    sizes = [(700 + i, 600 - i) for i in range(30)]
    for i, size in enumerate(sizes):
        stream = io.BytesIO()
        Image.new("L", size, i).save(stream, "JPEG" if i % 5 == 1 else "PNG")
        (tmp_path / f"{i:02}.png").write_bytes(stream.getvalue())
    images = column_of(tmp_path, "L").each(np.arange(30))
    for i, (size, image) in enumerate(zip(sizes, images, strict=True)):
        assert (image.shape[1::-1], np.unique(image).tolist()) == (size, [i])
        assert image.base.nbytes < 3_000_000
