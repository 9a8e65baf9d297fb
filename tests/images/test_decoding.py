import io
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageFile, ImageOps, PngImagePlugin
from support import joined, random_pixels, read_into, save_image

import pixfeed as pf
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._image import bulk, jpeg, pillow, png
from pixfeed._image.decoding import Decoding
from pixfeed._io.byte_rows import WholeFiles
from pixfeed._io.listing import list_files
from pixfeed._util.errors import BadRowError

SUFFIXES = ["png", "jpg", "webp", "bmp", "tif", "gif"]


@pytest.fixture(params=[False, True], ids=["strict", "lenient"])
def either_flag(request, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", request.param)


def read(path, **options):
    return pf.open(path, **options)[0]["image"]


def by_pillow(path, mode="RGB", *, plain=False):
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        if not plain:
            image = ImageOps.exif_transpose(image).convert("RGBA")
            if mode != "RGBA":
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        return np.atleast_3d(image.convert(mode))


def check_like_pillow(path):
    for mode in "RGB", "L", "RGBA":
        for plain in False, True:
            data = pf.open(path, mode=mode, plain_convert=plain)
            expected = by_pillow(path, mode, plain=plain)
            for found in data[0]["image"], data[[0, 0]]["image"][1]:  # alone, and in bulk
                assert_array_equal(found, expected, f"{path} {mode} {plain}", strict=True)


def masks_in(folder):
    return ImageFileColumn(WholeFiles(list_files([str(folder)])[0]), Decoding(), "mask")


def read_masks(folder):
    column = masks_in(folder)
    out = np.empty(
        (len(column), *column.sizes(np.arange(1))[0], column.spec.shape[2]), column.spec.dtype
    )
    read_into(column, np.arange(len(column)), out)
    assert_array_equal(np.stack(list(column.each(np.arange(len(column))))), out, strict=True)
    return out


def grey_tiff(path, samples, *, bits=None, photometric=1, width=None):
    """One line of samples, of kinds that Pillow does not write."""
    tags = {256: width or len(samples), 257: 1, 258: bits or 8 * samples.itemsize, 262: photometric}
    tags |= {273: 98, 279: samples.nbytes, 339: "uif".index(samples.dtype.kind) + 1}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    path.write_bytes(b"II*\0\x08\0\0\0\7\0" + entries + bytes(4) + samples.tobytes())
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_every_format_in_every_mode(tmp_path, suffix, channels):
    pixels = random_pixels(13, 21, 3 if (suffix, channels) == ("jpg", 4) else channels)
    check_like_pillow(save_image(tmp_path / f"a.{suffix}", pixels))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_common_jpegs_equal_pillows_without_it(tmp_path, monkeypatch, options, subsampling):
    monkeypatch.delattr(pillow, "open_image")
    for size in (1, 1), (2, 3), (5, 4), (17, 33), (64, 48):
        path = tmp_path / f"{size[0]}.jpg"
        save_image(path, random_pixels(*size, 3), subsampling=subsampling, **options)
        check_like_pillow(path)


def test_plain_jpegs_are_decoded_in_bulk(tmp_path, monkeypatch):
    paths = [save_image(tmp_path / f"{n}.jpg", random_pixels(8, 9, n)) for n in (1, 3)]
    monkeypatch.delattr(jpeg, "decode")
    assert_array_equal(pf.open(tmp_path)[:]["image"], list(map(by_pillow, paths)))


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_a_mix_of_sizes_and_kinds_is_resized_in_order(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(bulk, "GROUP_PIXELS", 2000)
    rng, kinds = np.random.default_rng(0), [".jpg", ".jpg", ".png", ".png", ".bmp"]
    paths = [
        save_image(
            tmp_path / f"{i:02}{rng.choice(kinds)}",
            random_pixels(*[(20, 24), (24, 20)][i // 7 % 2], rng.choice([1, 3]), seed=i),
            progressive=i % 9 == 0,
        )
        for i in range(60)
    ]
    expected = [Image.open(path).convert(mode).resize((8, 8), Image.LANCZOS) for path in paths]
    found = pf.open(tmp_path, mode=mode).resize(8, "stretch")[:]["image"]
    assert_array_equal(found, np.reshape(expected, found.shape))


def test_real_photos_equal_pillows(real):
    for path in sorted((real / "imagenet-photos").rglob("*.JPEG"))[:64] or pytest.fail("no photos"):
        assert_array_equal(read(path), by_pillow(path), str(path))


def test_the_odd_images(real):
    for path in (real / "odd-images").glob("*.*"):
        if path.name == "testorig12.jpg":
            with pytest.raises(pf.DataError, match="testorig12.jpg.*12-bit"):
                read(path)
        else:
            check_like_pillow(path)


def test_one_real_scene_under_eight_orientations(real):
    scenes = pf.open(real / "exif-orientation")[:]["image"]
    assert scenes.shape == (8, 1200, 1800, 3)
    small = scenes[:, ::8, ::8].astype(int)
    assert np.abs(small - small[0]).mean(axis=(1, 2, 3)).max() < 5  # each shows its own number


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("carrier", ["exif", "xmp"])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_images_are_upright(tmp_path, suffix, carrier, orientation):
    exif, xmp = Image.Exif(), f'<x tiff:Orientation="{orientation}"/>'
    exif.endian = "<>"[orientation % 2]
    exif.update({0x010F: "maker", 0x0112: orientation})
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp, zip=orientation > 5)
    options = {"xmp": xmp.encode(), "pnginfo": text, "tiffinfo": {700: xmp.encode()}}
    options = {"exif": exif} if carrier == "exif" else options
    path = save_image(tmp_path / f"a.{suffix}", random_pixels(5, 9, 3), **options)
    assert pf.open(path).fields["image"].shape[:2] == ((9, 5) if 5 <= orientation <= 8 else (5, 9))
    check_like_pillow(path)
    assert_array_equal(next(masks_in(path).each(np.zeros(1, np.int64))), by_pillow(path))


def test_orientation_as_imagemagick_writes_it_in_a_png(tmp_path):
    exif, text, pixels = Image.Exif(), PngImagePlugin.PngInfo(), random_pixels(5, 9, 3)
    exif[0x0112] = 3
    text.add_text("Raw profile type exif", f"\nexif\n 32\n{exif.tobytes().hex()}\n", zip=True)
    path = save_image(tmp_path / "a.png", pixels, pnginfo=text)
    assert_array_equal(read(path), pixels[::-1, ::-1])


@pytest.mark.parametrize("exif", [b"nonsense", b"II*\0\xff\xff\0\0", b"MM\0*\0\0\0\x08\0\x09\1"])
def test_damaged_exif_does_not_cost_the_image(tmp_path, exif):
    pixels = random_pixels(5, 9, 3)
    path = save_image(tmp_path / "a.png", pixels, exif=b"Exif\0\0" + exif)
    assert_array_equal(read(path), pixels)


@pytest.mark.parametrize("space", ["CMYK", "YCCK"])
def test_red_ink_is_red(tmp_path, space):
    path = tmp_path / "a.jpg"
    if space == "CMYK":
        Image.new("CMYK", (16, 16), (0, 255, 255, 0)).save(path, quality=95)
    else:  # Pillow writes inverted samples; libjpeg takes them for YCCK by Adobe's marker
        Image.new("CMYK", (16, 16), (255 - 179, 255 - 171, 255 - 1, 0)).save(path, quality=95)
        data = bytearray(path.read_bytes())
        data[data.index(b"Adobe") + 11] = 2
        path.write_bytes(data)
    assert np.abs(read(path).astype(int) - (255, 0, 0)).max() <= 3


def test_content_decides_and_not_the_name(tmp_path):
    pixels = random_pixels(5, 9, 3)
    save_image(tmp_path / "a.JPEG", pixels, format="PNG")
    assert_array_equal(read(tmp_path), pixels)


@pytest.mark.parametrize("kept", [0, 0.02, 0.6, 0.95])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_that_is_cut_off_is_named(tmp_path, either_flag, suffix, kept):
    pixels = random_pixels(64, 64, 3)
    save_image(tmp_path / f"a.{suffix}", pixels)
    data = (tmp_path / f"a.{suffix}").read_bytes()
    (tmp_path / f"b.{suffix}").write_bytes(data[: int(kept * len(data))])
    data = pf.open(tmp_path)
    for index in 1, [0, 1]:
        with pytest.raises(BadRowError, match=f"b.{suffix}"):
            data[index]
    with pytest.raises(BadRowError, match=f"b.{suffix}"):
        data.resize(8)[1]


@pytest.mark.parametrize("kind", ["mended", "CMYK", "progressive", "stray bytes"])
def test_no_jpeg_is_half_filled(tmp_path, either_flag, kind):
    image = Image.fromarray(random_pixels(64, 64, 3)).convert("CMYK" if kind == "CMYK" else "RGB")
    image.save(path := tmp_path / "a.jpg", progressive=kind == "progressive")
    data = path.read_bytes()
    data = data[: len(data) * 6 // 10]
    path.write_bytes(data[:20] + b"xx" + data[20:] if kind == "stray bytes" else data + b"\xff\xd9")
    with pytest.raises(BadRowError, match="a.jpg"):
        read(path)


def test_harmless_flaws_in_a_jpeg_are_forgiven(tmp_path):
    path = save_image(tmp_path / "a.jpg", random_pixels(16, 16, 3))
    data, expected = path.read_bytes(), by_pillow(path)
    for flawed in data[:20] + b"xx" + data[20:], data[:20] + b"\xff" + data[20:], data + b"tail":
        path.write_bytes(flawed)
        assert_array_equal(read(path), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_random_damage_has_one_outcome_whatever_pillows_flag(tmp_path, monkeypatch, suffix):
    data = save_image(tmp_path / f"a.{suffix}", random_pixels(12, 12, 3)).read_bytes()
    rng = np.random.default_rng(0)
    for i in range(150):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] ^= 1 << rng.integers(8)
        (tmp_path / f"{i}.{suffix}").write_bytes(damaged)
    column = ImageFileColumn(WholeFiles(list_files([str(tmp_path)])[0]), Decoding())

    def outcome(rows, lenient):
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
        try:
            pixels = next(column.each(rows))
        except BadRowError:
            with pytest.raises(BadRowError):
                read_into(column, rows.repeat(2), np.empty((2, 12, 12, 3), np.uint8))
            return None
        batch = np.empty((2, *column.sizes(rows)[0], 3), np.uint8)
        read_into(column, rows.repeat(2), batch)
        assert_array_equal(batch[1], pixels)
        return pixels.tobytes()

    for rows in np.arange(len(column))[:, None]:
        assert outcome(rows, False) == outcome(rows, True)


def test_the_limit_on_pixels_is_our_own(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    Image.new("CMYK", (16, 16)).save(path := tmp_path / "a.jpg")
    assert read(path).shape == (16, 16, 3)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    path.write_bytes(path.read_bytes().replace(b"\x08\0\x10\0\x10", b"\x08\xf0\0\xf0\0"))
    with pytest.raises(BadRowError, match="a.jpg.*61440x61440"):
        read(path)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bits_are_scaled(tmp_path, suffix):
    ramp = np.arange(256, dtype=np.uint16)[None]
    path = save_image(tmp_path / f"a.{suffix}", ramp * 257)
    assert_array_equal(read(path), np.dstack([ramp] * 3))
    assert_array_equal(read(path, plain_convert=True), by_pillow(path, plain=True))


def test_unusual_grey_tiffs(tmp_path):
    inverted = grey_tiff(tmp_path / "a.tif", np.array([0, 257 * 55], "<u2"), photometric=0)
    assert read(inverted, mode="L").ravel().tolist() == [255, 200]
    twelve = grey_tiff(tmp_path / "b.tif", np.array([0xFF, 0xF8, 0], "u1"), bits=12, width=2)
    assert read(twelve, mode="L").ravel().tolist() == [255, 128]


@pytest.mark.parametrize("dtype", ["<f4", "<i4", "<u4", "<i2", "i1"])
def test_tiffs_of_unknown_range_are_refused(tmp_path, dtype):
    with pytest.raises(BadRowError, match="a.tif.*range is unknown"):
        read(grey_tiff(tmp_path / "a.tif", np.array([1, 100], dtype)))


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
def test_colours_under_no_alpha_never_show(tmp_path, suffix):
    pixels = random_pixels(16, 16, 4) * np.array([1, 1, 1, 0], np.uint8)
    data = pf.open(save_image(tmp_path / f"a.{suffix}", pixels, lossless=True, exact=True))
    assert (data[0]["image"] == 255).all()
    assert (data.resize(5)[0]["image"] == 255).all()


@pytest.mark.parametrize("suffix", ["png", "webp", "tif", "gif"])
def test_an_animation_gives_its_first_frame(tmp_path, suffix):
    first, *rest = (Image.new("RGB", (6, 4), colour) for colour in ("red", "blue", "green"))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=rest, lossless=True)
    assert_array_equal(read(tmp_path), first)


def test_mixed_kinds_make_one_batch(tmp_path):
    image = Image.fromarray(random_pixels(6, 9, 4))
    for mode in "L", "LA", "P", "RGB", "RGBA":
        image.convert(mode).save(tmp_path / f"{mode}.png")
    image.convert("L").save(tmp_path / "grey.jpg")
    with pf.Loader(pf.open(tmp_path), 6, shuffle=False) as loader:
        batch = joined(loader)["image"]
    assert_array_equal(batch, [by_pillow(path) for path in sorted(tmp_path.iterdir())])


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("size", [(9, 6), (3, 3), (60, 90)])
def test_different_sizes_name_two_images_and_the_remedy(tmp_path, suffix, size):
    save_image(tmp_path / f"a.{suffix}", random_pixels(6, 9, 3))
    save_image(tmp_path / f"b.{suffix}", random_pixels(*size, 3))
    with pytest.raises(pf.DataError, match=f"a.{suffix} is 9x6.*b.{suffix}.*resize"):
        pf.open(tmp_path)[:]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_sizes_come_from_headers(tmp_path, monkeypatch, suffix):
    save_image(tmp_path / f"a.{suffix}", random_pixels(6, 9, 3))
    for decoder in jpeg, png, pillow:
        monkeypatch.delattr(decoder, "decode")
    assert pf.open(tmp_path).fields["image"].shape == (6, 9, 3)


def test_a_damaged_header_does_not_set_the_size(tmp_path):
    data = save_image(tmp_path / "b.jpg", random_pixels(16, 16, 3)).read_bytes()
    (tmp_path / "a.jpg").write_bytes(data.replace(b"\x08\0\x10\0\x10", b"\x08\x80\x10\0\x10"))
    assert pf.open(tmp_path).fields["image"].shape == (16, 16, 3)


def test_the_fingerprint_covers_the_decoding(tmp_path):
    save_image(tmp_path / "a.png", random_pixels(6, 9, 3))
    options = {}, {"mode": "L"}, {"plain_convert": True}
    assert len({pf.open(tmp_path, **each).fingerprint for each in options}) == 3


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "gif"])
def test_a_palette_mask_keeps_its_indices(tmp_path, suffix):
    ids = random_pixels(6, 9)
    image = Image.fromarray(ids)
    image.putpalette(random_pixels(768, seed=1).tobytes())
    image.save(tmp_path / f"a.{suffix}", optimize=False, transparency=3)
    assert_array_equal(read_masks(tmp_path), ids[None, ..., None], strict=True)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("kind", ["bit", "grey", "wide", "RGB", "RGBA"])
def test_masks_keep_their_values(tmp_path, suffix, kind):
    ids = random_pixels(6, 9, {"RGB": 3, "RGBA": 4}.get(kind, 1))
    ids = {"bit": ids > 127, "wide": ids * np.uint16(201)}.get(kind, ids)
    save_image(tmp_path / f"a.{suffix}", ids)
    assert_array_equal(read_masks(tmp_path)[0], ids * np.uint8(1), strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i1", "<i2", "<i4", "<u4"])
def test_integer_tiff_masks_keep_their_values(tmp_path, dtype):
    ids = np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    grey_tiff(tmp_path / "a.tif", ids, photometric=int(dtype != "u1"))
    assert read_masks(tmp_path).ravel().tolist() == ids.tolist()


def test_narrow_masks_widen_to_match_wide_ones(tmp_path):
    save_image(tmp_path / "a.png", np.full((1, 1), 7, np.uint8))
    save_image(tmp_path / "b.png", np.full((1, 1), 700, np.uint16))
    assert read_masks(tmp_path).ravel().tolist() == [7, 700]


@pytest.mark.parametrize("odd", [np.full((2, 2), 700, np.uint16), np.eye(3, dtype=np.uint8)[None]])
def test_a_mask_that_does_not_fit_the_others_is_named(tmp_path, odd):
    for i in range(30):
        save_image(tmp_path / f"{i:02}.png", odd if i == 1 else np.zeros((2, 2), np.uint8))
    with pytest.raises(pf.DataError, match="differ in kind.*01.png"):
        read_masks(tmp_path)
