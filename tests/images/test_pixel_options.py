"""Newer formats, `color`, `alpha`, `mode="native"`, `max_pixels`, and the warnings of losses."""

import io
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from profiles import DISPLAY_P3
from support import random_pixels, save_image

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.DataWarning")
PLUGINS = {"heic": "pillow_heif", "jxl": "pillow_jxl"}
COLOURS = random_pixels(24, 40, 3)


def save(path, pixels, **options):
    if name := PLUGINS.get(path.suffix[1:]):
        getattr(pytest.importorskip(name), "register_heif_opener", int)()
    return save_image(path, pixels, **options)


def read(path, **options):
    return pf.open(path, **options)[0]["image"]


def samples(dtype, *shape):
    if np.dtype(dtype).kind == "f":
        return np.random.default_rng(0).normal(0, 900, shape).astype(dtype)
    return random_pixels(*shape[:-1], shape[-1] * np.dtype(dtype).itemsize).view(dtype)


def save_bands(path, pixels, planar=False):
    options = {"photometric": "minisblack", "planarconfig": "separate" if planar else "contig"}
    stored = np.moveaxis(pixels, 2, 0) if planar else pixels
    if pixels.shape[2] == 1:
        stored, options = pixels[..., 0], {}
    pytest.importorskip("tifffile").imwrite(path, stored, **options)
    return path


@pytest.mark.parametrize("suffix", ["avif", "heic", "jxl", "jp2", "ppm", "tga", "qoi", "pcx"])
def test_a_folder_of_rarer_formats_equals_pillows(tmp_path, suffix):
    paths = [save(tmp_path / f"{i}.{suffix}", np.roll(COLOURS, i, 0)) for i in range(2)]
    data = pf.open(tmp_path)
    assert data.sizes.tolist() == [[24, 40]] * 2
    assert_array_equal(data[:]["image"], [Image.open(path).convert("RGB") for path in paths])


@pytest.mark.parametrize(("suffix", "package"), [("heic", "heif"), ("jxl", "jxl-plugin")])
def test_a_missing_plugin_is_named(tmp_path, monkeypatch, suffix, package):
    save(tmp_path / f"a.{suffix}", COLOURS)
    monkeypatch.setitem(sys.modules, PLUGINS[suffix], None)
    with pytest.raises(ModuleNotFoundError, match=f"pip install pillow-{package}"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["avif/kimono.rotate90.avif", "heic/arrow.heic"])
def test_real_files_are_upright(real, name):
    pytest.importorskip("pillow_heif").register_heif_opener()
    expected = ImageOps.exif_transpose(Image.open(real / name)).convert("RGB")
    data = pf.open((real / name).parent)
    assert data.sizes[0].tolist() == [expected.height, expected.width]
    assert_array_equal(data.select([0])[0]["image"], expected)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif", "avif", "heic"])
def test_a_profile_counts_only_on_request(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", COLOURS, icc_profile=DISPLAY_P3)
    plain = save(tmp_path / f"b.{suffix}", COLOURS)
    stored = Image.open(path).convert("RGB")
    shown = ImageCms.profileToProfile(
        stored, io.BytesIO(DISPLAY_P3), ImageCms.createProfile("sRGB")
    )
    data = pf.open(tmp_path, color="srgb")
    assert_array_equal(read(path), stored)
    assert_array_equal(data[:]["image"], [shown, Image.open(plain).convert("RGB")])
    small = data.resize((6, 10), filter="bicubic")[:]["image"][0]
    assert_array_equal(small, shown.resize((10, 6), Image.Resampling.BICUBIC))
    assert data.fingerprint != pf.open(tmp_path).fingerprint


def test_the_profiles_of_real_photos(real):
    data, count = pf.open(real / "imagenet-photos", color="srgb"), 0
    for row, name in enumerate(data.names):
        image = Image.open(real / "imagenet-photos" / name)
        if (profile := image.info.get("icc_profile")) and image.mode == "RGB":
            srgb, count = ImageCms.createProfile("sRGB"), count + 1
            shown = ImageCms.profileToProfile(
                ImageOps.exif_transpose(image), io.BytesIO(profile), srgb
            )
            assert_array_equal(data[row]["image"], shown)
    assert count > 10


def test_dropping_alpha_keeps_the_turn(tmp_path):
    (exif := Image.Exif())[274] = 6
    pixels = random_pixels(5, 7, 4)
    path = save(tmp_path / "a.png", pixels, exif=exif)
    assert_array_equal(read(path, alpha="drop"), np.rot90(pixels[..., :3], -1))


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("bands", [1, 2, 4, 13])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f2", "f4", "f8"])
def test_native_tiffs_keep_their_samples(tmp_path, dtype, bands, planar):
    pixels = samples(dtype, 6, 9, bands)
    path = save_bands(tmp_path / "a.tif", pixels, planar)
    assert_array_equal(read(path, mode="native"), pixels, strict=True)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f4"])
@pytest.mark.parametrize("bands", [1, 4, 5])
def test_native_bands_are_resized_each_alone(tmp_path, dtype, bands):
    pixels = samples(dtype, 40, 60, bands)
    data = pf.open(save_bands(tmp_path / "a.tif", pixels), mode="native")

    def by_pillow(part, size):
        wide = part.astype(np.int32) if dtype[1] == "2" else part
        planes = map(Image.fromarray, np.moveaxis(wide, 2, 0).copy())
        return np.dstack([p.resize(size, Image.Resampling.BILINEAR) for p in planes]).astype(dtype)

    data.save(tmp_path / "saved")
    for each in data, data.cache(), pf.open(tmp_path / "saved"):
        small = each.resize((14, 21), filter="bilinear")[0]["image"]
        assert_array_equal(small, by_pillow(pixels, (21, 14)), strict=True)
    batch = pf.Loader(data, 1, transforms=[pf.RandomResizedCrop(8)]).at(0)
    left, top, right, bottom = batch["crop_box"][0]
    assert_array_equal(batch["image"][0], by_pillow(pixels[top:bottom, left:right], (8, 8)))


def test_an_overshoot_of_sixteen_bits_is_clipped(tmp_path):
    edge = np.repeat(np.uint16([[0, 65535]]), 8, 1).repeat(16, 0)
    row = pf.open(save(tmp_path / "a.png", edge), mode="native").resize(40)[0]["image"][0, :, 0]
    assert (row[:19] < 20_000).all()
    assert (row[21:] > 45_000).all()


def test_the_advice_on_sixteen_bits_keeps_them(tmp_path):
    depth = samples("u2", 8, 8, 1)
    for suffix in "png", "tif", "pgm", "jp2", "jxl":
        path = save(
            tmp_path / f"a.{suffix}", depth, **{"lossless": True} if suffix == "jxl" else {}
        )
        with pytest.warns(pf.DataWarning, match=f'a.{suffix} has 16 bits.*mode="native"'):
            assert_array_equal(read(path), (depth >> 8).repeat(3, 2))
        assert_array_equal(read(path, mode="native"), depth, strict=True)


def test_bits_that_pillow_cannot_keep_are_named(tmp_path):
    deep = samples("u2", 16, 16, 3)
    (tmp_path / "a.ppm").write_bytes(b"P6 16 16 65535\n" + deep.astype(">u2").tobytes())
    Image.fromarray(COLOURS).save(tmp_path / "a.sgi", bpc=2)
    heif = pytest.importorskip("pillow_heif")
    heif.from_bytes("RGB;16", (16, 16), deep.tobytes()).save(tmp_path / "a.heic")
    for path in tmp_path.iterdir():
        for mode in "RGB", "native":
            with pytest.warns(pf.DataWarning, match=f"{path.name} has more than 8 bits"):
                assert read(path, mode=mode).dtype == np.uint8


@pytest.mark.parametrize("suffix", ["png", "gif", "webp", "tif", "avif", "heic"])
@pytest.mark.parametrize("resized", [False, True])
def test_further_frames_and_pages_are_named_once(tmp_path, suffix, resized):
    for name in "ab":
        more = [Image.fromarray(255 - COLOURS)]
        save(tmp_path / f"{name}.{suffix}", COLOURS, save_all=True, append_images=more)
    with warnings.catch_warnings(record=True, action="always") as seen:
        data = pf.open(tmp_path)
        (data.resize(8) if resized else data)[:]
    assert len(seen) == 1
    assert f"a.{suffix} has several frames or pages" in str(seen[0].message)


def test_each_kind_of_loss_has_its_warning(tmp_path):
    save(tmp_path / "a.png", samples("u2", 24, 40, 1))
    save(tmp_path / "b.tif", COLOURS, save_all=True, append_images=[Image.fromarray(COLOURS)])
    with pytest.warns(match="16 bits"), pytest.warns(match="several frames"):
        pf.open(tmp_path)[:]


@pytest.mark.parametrize("kind", [b"tEXt", b"zTXt", b"iTXt"])
def test_edited_text_in_a_png_is_no_damage(tmp_path, kind):
    text = PngImagePlugin.PngInfo()
    add = text.add_itxt if kind == b"iTXt" else text.add_text
    add("parameters", "a kite", zip=kind == b"zTXt")
    content = save(tmp_path / "a.png", COLOURS, pnginfo=text).read_bytes()
    (tmp_path / "a.png").write_bytes(content.replace(kind + b"param", kind + b"Param"))
    assert kind + b"param" in content
    assert_array_equal(pf.open(tmp_path)[[0, 0]]["image"], [COLOURS] * 2)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif", "avif", "heic"])
def test_the_limit_on_pixels_can_be_raised(tmp_path, monkeypatch, suffix):
    path = save(tmp_path / f"a.{suffix}", random_pixels(100, 100, 3))
    with pytest.raises(pf.DataError, match="max_pixels=10000"):
        pf.open(path, max_pixels=9999)[[0, 0]]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4000)
    if suffix in ("tif", "webp"):
        with pytest.raises(pf.DataError, match="set PIL.Image.MAX_IMAGE_PIXELS = None"):
            read(path)
        Image.MAX_IMAGE_PIXELS = None
    assert pf.open(path, max_pixels=10_000)[[0, 0]]["image"].shape == (2, 100, 100, 3)
