"""JPEGs that are decoded many at a time, and only in part, held to Pillow."""

import io
import struct
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageFile, ImageOps
from support import random_pixels

import pixfeed as pf
from pixfeed._image import bulk, jpeg
from pixfeed._image.decoding import DecodeError, Decoding
from pixfeed._io.byte_rows import WholeFiles
from pixfeed._io.packed import Spans
from pixfeed._kernels import baseline
from pixfeed._util.errors import BadRowError

FILTERS = {"lanczos": Image.LANCZOS, "bilinear": Image.BILINEAR, "nearest": Image.NEAREST}


def without_the_kernel(monkeypatch):
    monkeypatch.setattr(bulk.ImageFiles, "_edit_jpegs", lambda *args: np.zeros(len(args[2]), bool))


@pytest.fixture(params=["in bulk", "one by one"])
def either_decoder(request, monkeypatch):
    decode = jpeg.decode

    def decode_unusual(data, *options):
        image = Image.open(io.BytesIO(data))
        assert "progressive" in image.info or 4 in image.layer[0][1:3], "the kernel gave up"
        return decode(data, *options)

    if request.param == "in bulk":
        monkeypatch.setattr(jpeg, "decode", decode_unusual)
    else:
        without_the_kernel(monkeypatch)


def encoded(pixels, orientation=None, **options):
    file, exif = io.BytesIO(), Image.Exif()
    if orientation:
        exif.endian, exif[0x010F], exif[0x0112] = "<>"[orientation % 2], "maker", orientation
        options["exif"] = exif
    with mock.patch.object(ImageFile, "MAXBLOCK", 1 << 20):  # noise outgrows Pillow's guess
        Image.fromarray(pixels).save(file, "JPEG", **options)
    return file.getvalue()


def any_jpeg(rng, smallest=12, largest=150):
    """Pillow writes three subsamplings. Others have as many blocks as one of those."""
    factors = int(rng.choice([0x11, 0x21, 0x22, 0x12, 0x41, 0x14]))
    across, down = divmod(factors, 16)
    height, width = rng.integers(smallest, largest, 2).tolist()
    options = {
        "subsampling": {1: 0, 2: 1, 4: 2}[across * down],
        "quality": int(rng.integers(1, 101)),
    }
    options |= [{}, {"optimize": True}, {"restart_marker_blocks": 3}][rng.integers(3)]
    options["orientation"] = int(rng.integers(9))
    if factors in (0x12, 0x41, 0x14):
        rows, columns = -(-height // (8 * down)), -(-width // (8 * across))
        pixels = rng.integers(0, 256, (rows * 4 * across * down, columns * 16, 3), np.uint8)
        data = bytearray(encoded(pixels, **options))
        frame = data.index(b"\xff\xc0\0\x11")
        data[frame + 5 : frame + 9], data[frame + 11] = struct.pack(">HH", height, width), factors
        return bytes(data)
    shape = (height, width) if rng.random() < 0.2 else (height, width, 3)
    is_progressive = rng.random() < 0.15
    data = encoded(rng.integers(0, 256, shape, np.uint8), progressive=is_progressive, **options)
    if is_progressive and rng.random() < 0.5:  # without its last scans, a file is smoothed
        data = b"\xff\xda".join(data.split(b"\xff\xda")[:3]) + b"\xff\xd9"
    return data


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for i, data in enumerate(files):
        (folder / f"{i:04}.jpg").write_bytes(data)
    return folder


def upright(data, mode="RGB", draft=None):
    image = Image.open(io.BytesIO(data))
    if draft:
        image.draft(None, draft[::-1] if image.getexif().get(0x0112, 1) > 4 else draft)
    return ImageOps.exif_transpose(image).convert(mode)


def batches(data, *transforms, **options):
    options |= {"transforms": list(transforms), "shuffle": False, "threads": 0}
    with pf.Loader(data, len(data), **options) as loader:
        for _ in range(3):
            yield from loader


def find_window(image, window):
    views = np.lib.stride_tricks.sliding_window_view(image, window.shape)
    tops, lefts, _ = np.nonzero((views[..., 0, 0, :] == window[0, 0]).all(axis=-1))
    return any((views[y, x, 0] == window).all() for y, x in zip(tops, lefts, strict=True))


@pytest.mark.parametrize(
    ("filter", "mode"), [("lanczos", "RGB"), ("nearest", "RGB"), ("bilinear", "RGBA")]
)
def test_any_box_of_any_jpeg_equals_pillows(tmp_path, either_decoder, filter, mode):
    rng = np.random.default_rng(len(filter))
    files = [any_jpeg(rng, smallest=1) for _ in range(120)]
    parts = [pf.open(write(tmp_path / str(i), files[i * 60 :][:60]), mode=mode) for i in (0, 1)]
    crop = pf.RandomResizedCrop((37, 40), scale=(0.001, 1), ratio=(0.2, 5), filter=filter)
    images = [upright(data, mode) for data in files]
    for batch in batches(pf.concat(parts), crop):
        for image, box, found in zip(images, batch["crop_box"], batch["image"], strict=True):
            assert_array_equal(found, image.crop(box.tolist()).resize((40, 37), FILTERS[filter]))


@pytest.mark.parametrize("size", [(1, 1), (9, 12)])
def test_windows_of_mixed_sizes(tmp_path, either_decoder, size):
    rng = np.random.default_rng(size)
    files = [any_jpeg(rng) for _ in range(40)]
    data = pf.open(write(tmp_path, files))
    for batch in batches(data, pf.RandomCrop(size)):
        for file, found in zip(files, batch["image"], strict=True):
            assert find_window(np.asarray(upright(file)), found)


@pytest.mark.parametrize("size", [(5, 5), (20, 33), (64, 40), (400, 400)])
def test_a_draft_equals_pillows(tmp_path, either_decoder, size):
    rng = np.random.default_rng(size)
    files = [any_jpeg(rng, largest=300) for _ in range(40)]
    data, (height, width) = pf.open(write(tmp_path, files)), size
    stretched, centred = (
        data.resize(size, c, draft=True)[:]["image"] for c in ("stretch", "center")
    )
    for i, file in enumerate(files):
        image = upright(file, draft=(width, height))
        assert_array_equal(stretched[i], image.resize((width, height), Image.LANCZOS))
        assert_array_equal(centred[i], pf.open(np.array([image])).resize(size)[0]["image"])


@pytest.mark.parametrize(
    ("box", "scale"), [((16, 8, 144, 136), 4), ((2, 0, 130, 128), 2), ((1, 0, 129, 128), 1)]
)
def test_a_drafted_box_keeps_its_place(tmp_path, either_decoder, box, scale):
    file = encoded(random_pixels(160, 200, 3))
    found = pf.open(write(tmp_path, [file] * 2)).resize(32, box, draft=True)[0]["image"]
    image = upright(file, draft=(200 // scale, 160 // scale)).crop([edge // scale for edge in box])
    assert_array_equal(found, image.resize((32, 32), Image.LANCZOS))


def test_a_draft_of_other_files(tmp_path):
    image = Image.fromarray(random_pixels(64, 80, 3))
    image.convert("CMYK").save(tmp_path / "a.jpg")
    image.save(tmp_path / "b.png")
    cmyk = upright((tmp_path / "a.jpg").read_bytes(), draft=(16, 16))
    expected = [each.resize((16, 16), Image.LANCZOS) for each in (cmyk, image)]
    assert_array_equal(pf.open(tmp_path).resize(16, "stretch", draft=True)[:]["image"], expected)


def test_a_draft_has_its_own_fingerprint_and_comes_before_the_cache(tmp_path):
    data = pf.open(write(tmp_path, [encoded(random_pixels(64, 64, 3))] * 2))
    for size, crop in (16, "center"), ([(16, 16)], "cover"), (16, "random"):
        assert (
            data.resize(size, crop).fingerprint != data.resize(size, crop, draft=True).fingerprint
        )
    drafted = data.resize(16, draft=True)
    assert_array_equal(drafted.cache()[:]["image"], drafted[:]["image"])
    with pytest.raises(ValueError, match="resize before cache"):
        data.cache().resize(16, draft=True)


@pytest.mark.parametrize("damage", [b"", b"\xff\xd9", b"\xff\xd0" + bytes(300) + b"\xff\xd9"])
def test_damage_below_the_window_is_an_error(tmp_path, damage):
    file = encoded(random_pixels(128, 64, 3))
    data = pf.open(write(tmp_path, [file, file[:-300] + damage])).resize(8, (0, 0, 8, 8))
    with pytest.raises(BadRowError, match="0001.jpg.*cut off or damaged"):
        data[:]


@pytest.mark.parametrize("ending", [b"\xff\xd9", bytes(9000)], ids=["marker", "zeros"])
@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (b"\xff\xdb", b"xx\xff\xdb"),
        (b"JFIF\0\1", b"JFIF\0\2"),
        (b"\x11\0\x3f\0", b"\x11\0\0\0"),
    ],
    ids=["stray bytes", "version", "range of the scan"],
)
def test_a_harmless_flaw_does_not_hide_that_a_file_is_cut_off(tmp_path, usual, odd, ending):
    file = encoded(random_pixels(64, 64, 3)).replace(usual, odd, 1)
    assert odd in file
    data = pf.open(write(tmp_path, [file, file[:-900] + ending])).resize(64)
    assert_array_equal(data[0]["image"], upright(file))
    with pytest.raises(BadRowError, match="0001.jpg.*cut off or damaged"):
        data[1]


def test_a_file_never_borrows_the_tables_of_the_one_before(tmp_path):
    file = encoded(random_pixels(16, 16, 3))
    data = pf.open(write(tmp_path, [file, file.replace(b"\xff\xdb", b"\xff\xfe")]))
    with pytest.raises(BadRowError, match="0001.jpg"):
        data[:]


def test_files_are_read_once_for_their_sizes_and_pixels(tmp_path, monkeypatch):
    rng, counts, read = np.random.default_rng(0), [], WholeFiles.read
    data = pf.open(write(tmp_path, [any_jpeg(rng) for _ in range(20)]))
    loader = pf.Loader(data, 20, transforms=[pf.RandomResizedCrop(8)], threads=0)
    loader.at(0)
    monkeypatch.setattr(WholeFiles, "read", lambda *args: counts.append(1) or read(*args))
    loader.at(20)
    assert len(counts) == 1


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.integers(1, 3)):
        at = int(rng.integers(2, min(rng.choice([80, 700, len(data)]), len(data))))
        data[at : at + rng.integers(2)] = [rng.choice([0, 0xFF, rng.integers(256)])]
    return bytes(data[: rng.integers(30, len(data))] if rng.random() < 0.05 else data)


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_has_the_same_outcome_in_bulk_and_alone(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    files = [mutated(rng, any_jpeg(rng, largest=60)) for _ in range(600)]
    data = pf.open(write(tmp_path, [any_jpeg(rng), *files])).resize(6, (2, 1, 11, 9))

    def outcome(row):
        try:
            return data[row]["image"].tobytes()
        except BadRowError as error:
            return str(error)

    in_bulk = list(map(outcome, range(len(data))))
    without_the_kernel(monkeypatch)
    assert in_bulk == list(map(outcome, range(len(data))))
    assert 100 < sum(isinstance(each, str) for each in in_bulk) < 500


def test_both_readers_of_headers_agree_on_damaged_metadata():
    rng, pixels = np.random.default_rng(0), random_pixels(5, 9, 3)
    xmps = b'<a tiff:Orientation="6"/>', b"<tiff:Orientation>8</tiff:Orientation>"
    seeds = [encoded(pixels, turn, xmp=xmp) for turn in (0, 1, 6, 7) for xmp in xmps]
    files = [*seeds, *(mutated(rng, seed) for seed in seeds * 400)]
    images = bulk.ImageFiles(Spans.of(files), Decoding(), 3)
    assert images.sizes[: len(seeds)].all()
    for file, size in zip(files, images.sizes.tolist(), strict=True):
        try:
            expected = list(jpeg.stated_size(memoryview(file), Decoding()))
        except DecodeError:
            expected = None
        assert size in ([0, 0], expected)


def window_by_the_kernel(data, scale, shape, window):
    """None if it gives up."""
    file, room = np.frombuffer(data, np.uint8), baseline.room_for(np.array([shape[:2]]), shape[2])
    rows, columns, stride = *window[2:], (window[3] + 32) * shape[2]
    places = room.ctypes.data, len(room), stride
    if baseline.decode(file.ctypes.data, len(file), scale, *shape, *window, *places):
        return room[: rows * stride].reshape(rows, -1, shape[2])[:, :columns]
    return None


def with_coarser_steps(rng, data):
    """Its coefficients may leave the range in which libjpeg's own code paths agree."""
    at = data.index(b"\xff\xdb") + 5
    return data[:at] + bytes(rng.integers(1, rng.integers(2, 256), 64).tolist()) + data[at + 64 :]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(2))
def test_whatever_the_kernel_accepts_is_sound_and_equals_pillows(seed):
    rng, count, accepted = np.random.default_rng(seed), 1000, 0
    for _ in range(count):
        data = any_jpeg(rng, smallest=1, largest=rng.choice([12, 90]))
        data = rng.choice([lambda _, same: same, mutated, mutated, with_coarser_steps])(rng, data)
        images = bulk.ImageFiles(Spans.of([data, data]), Decoding(plain_convert=True), 3)
        if not 0 < (size := images.sizes[0]).prod() < 1 << 16:
            continue
        scale = int(rng.choice([each for each in (1, 2, 4, 8) if each <= size.min()]))
        scaled = -(-size // scale)
        top, left = corner = rng.integers(scaled)
        rows, columns = rng.integers(scaled - corner) + 1
        found = window_by_the_kernel(data, scale, (*scaled, 3), (top, left, rows, columns))
        if found is not None:
            accepted += 1
            expected = jpeg.decode(memoryview(data), Decoding(plain_convert=True), scale)
            assert_array_equal(found, expected[top : top + rows, left : left + columns])
    assert accepted > count / 6
