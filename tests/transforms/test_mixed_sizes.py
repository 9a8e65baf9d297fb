"""Crops and turns of files of mixed sizes, against Pillow and NumPy."""

import math

import numpy as np
import pytest
from PIL import Image
from support import assert_same, joined, random_pixels

import pixfeed as pf

SIZES = [(24, 32), (40, 28), (36, 36), (20, 64), (48, 44), (28, 24)]
FILTERS = {"bilinear": Image.BILINEAR, "lanczos": Image.LANCZOS, "nearest": Image.NEAREST}


def write(folder, arrays, suffix="png"):
    folder.mkdir()
    for i, array in enumerate(arrays):
        Image.fromarray(array).save(folder / f"{i}.{suffix}")
    return [np.asarray(Image.open(folder / f"{i}.{suffix}")) for i in range(len(arrays))]


@pytest.fixture(params=["png", "jpg"])
def photos(request, tmp_path):
    arrays = [random_pixels(*size, 3, seed=i) for i, size in enumerate(SIZES)]
    images = write(tmp_path / "photos", arrays, request.param)
    return pf.open(tmp_path / "photos"), images


def first(data, *transforms, **options):
    return pf.Loader(data, len(data), transforms=transforms, shuffle=False, **options).at(0)


def pillow(image, box, size, filter="bilinear"):
    return np.asarray(Image.fromarray(image).crop(tuple(box)).resize(size[::-1], FILTERS[filter]))


def check_resized(batch, images, size, filter="bilinear", field="image"):
    for made, image, box in zip(batch[field], images, batch["crop_box"], strict=True):
        np.testing.assert_array_equal(made.squeeze(), pillow(image, box, size, filter), strict=True)


def untouched(batch, rng):
    return batch


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("on_error", ["raise", "substitute"])
def test_a_resized_crop_is_pillows(photos, filter, on_error):
    data, images = photos
    batch = first(data, pf.RandomResizedCrop((12, 18), filter=filter), on_error=on_error)
    check_resized(batch, images, (12, 18), filter)


@pytest.mark.parametrize(("axis", "number"), [("horizontal", 1), ("vertical", 0)])
def test_a_resized_crop_after_a_flip(photos, axis, number):
    data, images = photos
    batch = first(data, pf.Flip(1, axis=axis), pf.RandomResizedCrop(16, filter="nearest"))
    check_resized(batch, [np.flip(image, number) for image in images], (16, 16), "nearest")


@pytest.mark.parametrize("before", [[], [untouched], [pf.RandomCrop((20, 24))]])
@pytest.mark.parametrize("cached", [False, True])
def test_a_resized_crop_after_a_resize(photos, before, cached):
    data = photos[0].resize((20, 24))
    batch = first(data.cache() if cached else data, *before, pf.RandomResizedCrop(16))
    check_resized(batch, data[:]["image"], (16, 16))


def test_a_resized_crop_of_scaled_pixels_resizes_the_floats(photos):
    data, images = photos
    batch = first(data, pf.Normalize(range=(0, 1)), pf.RandomResizedCrop(16))
    for made, image, box in zip(batch["image"], images, batch["crop_box"], strict=True):
        expected = pillow(image[..., 1] / np.float32(255), box, (16, 16))
        np.testing.assert_array_equal(made[..., 1], expected, strict=True)


def test_frames_masks_and_maps_share_the_box():
    clips, ids = random_pixels(5, 4, 20, 24, 3), random_pixels(5, 20, 24, 1, seed=1)
    data = pf.open({"image": clips, "mask": ids})

    def add(batch, rng):
        return batch | {"map": batch["mask"][..., 0]}

    batch = first(data, add, pf.RandomResizedCrop(9), pf.Frames(2, 3))
    check_resized(batch, ids[..., 0], (9, 9), "nearest", "map")
    np.testing.assert_array_equal(batch["mask"][:, 0, ..., 0], batch["map"])
    check_resized(batch | {"image": batch["image"][:, 1]}, clips[:, 3], (9, 9))


def test_frames_that_are_files_share_the_box(tmp_path):
    frames = write(tmp_path / "clip", random_pixels(6, 20, 24, 3))
    batch = first(pf.open(tmp_path / "clip").clips(2), pf.RandomResizedCrop(9))
    for t in 0, 1:
        check_resized(batch | {"image": batch["image"][:, t]}, frames[t::2], (9, 9))


def torchvision_box(height, width, scale, ratio, rng):
    for _ in range(10):
        area = height * width * rng.uniform(*scale)
        aspect = math.exp(rng.uniform(*np.log(ratio)))
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < w <= width and 0 < h <= height:
            top, left = rng.integers(height - h + 1), rng.integers(width - w + 1)
            return left, top, left + w, top + h
    w, h = min(width, round(height * ratio[1])), min(height, round(width / ratio[0]))
    top, left = (height - h) // 2, (width - w) // 2
    return left, top, left + w, top + h


@pytest.mark.parametrize(
    ("size", "scale"), [((30, 40), (0.08, 1)), ((12, 60), (0.2, 1)), ((60, 12), (0.9, 1))]
)
def test_boxes_have_torchvisions_distribution(size, scale):
    data = pf.open(np.broadcast_to(np.uint8(0), (3000, *size, 1)), axes="NHWC")
    boxes = first(data, pf.RandomResizedCrop(2, scale))["crop_box"]
    rng = np.random.default_rng(0)
    expected = np.array([torchvision_box(*size, scale, (3 / 4, 4 / 3), rng) for _ in boxes])
    ours, theirs = (np.hstack([b, b[:, 2:] - b[:, :2]]) for b in (boxes, expected))
    for edge in range(61):  # Kolmogorov and Smirnov's test, at a level of 1 in 1,000
        assert np.abs((ours <= edge).mean(0) - (theirs <= edge).mean(0)).max() < 0.05


def test_a_crop_of_mixed_sizes_has_the_draws_of_any_crop(photos, draws_of):
    data, images = photos
    room = np.subtract(SIZES, (16, 20)) + 1
    corners = draws_of("RandomCrop", 6, lambda rng: np.stack([rng.integers(n) for n in room.T], 1))
    batch = first(data, pf.Flip(1), pf.RandomCrop((16, 20)))
    for made, image, (top, left) in zip(batch["image"], images, corners, strict=True):
        np.testing.assert_array_equal(made, image[:, ::-1][top : top + 16, left : left + 20])


def test_an_image_that_is_too_small_is_a_bad_row(photos):
    with pytest.raises(pf.DataError, match=r"3\.\w+ is 64x20, too small"):
        first(photos[0], pf.RandomCrop(22))
    with pytest.warns(pf.DataWarning, match="64x20, too small"):
        batch = first(photos[0], pf.Flip(), pf.RandomCrop(22), on_error="substitute")
    assert batch["image"].shape == (6, 22, 22, 3)
    assert 3 not in batch["index"]


@pytest.fixture
def pairs(tmp_path):
    low = [random_pixels(h // 2, w // 2, 3, seed=h) for h, w in SIZES]
    write(tmp_path / "low", low)
    write(tmp_path / "high", [each.repeat(4, 0).repeat(4, 1) for each in low])
    return pf.open({"lq": tmp_path / "low", "gt": tmp_path / "high"}), low


def test_a_smaller_pair_gets_the_matching_window(pairs):
    turns = pf.Flip(), pf.Flip(axis="vertical"), pf.Rotate90()
    batch = first(pairs[0], turns[1], pf.RandomCrop(24), *turns)
    assert batch["lq"].shape == (6, 6, 6, 3)
    np.testing.assert_array_equal(batch["gt"], batch["lq"].repeat(4, 1).repeat(4, 2))


def test_a_smaller_pair_gets_the_matching_box(pairs):
    batch = first(pairs[0], pf.RandomResizedCrop(24))
    assert not (batch["crop_box"] % 4).any()
    check_resized(batch | {"crop_box": batch["crop_box"] // 4}, pairs[1], (6, 6), field="lq")


def test_pairs_that_do_not_match_are_refused(pairs, tmp_path):
    def crop(size):
        first(pf.open({"lq": tmp_path / "low", "gt": tmp_path / "high"}), pf.RandomCrop(size))

    with pytest.raises(ValueError, match="multiple of 4"):
        crop(18)
    Image.new("RGB", (14, 21)).save(tmp_path / "low" / "1.png")
    with pytest.raises(pf.DataError, match=r"'lq' is 14x21, in .*1\.png"):
        crop(16)
    Image.new("RGB", (28, 40)).save(tmp_path / "low" / "1.png")
    with pytest.raises(ValueError, match=r"but 2 times in .*1\.png"):
        crop(16)


@pytest.mark.parametrize("sides", [(9, 22), (10, 10)])
def test_short_side_is_the_random_crop_of_adm(photos, draws_of, sides):
    data, images = photos

    def crop_as_adm(rng):
        resized = []
        for array, side in zip(images, sides[0] + rng.integers(np.ptp(sides) + 1), strict=True):
            image = Image.fromarray(array)
            while min(image.size) >= 2 * side:
                image = image.resize([x // 2 for x in image.size], Image.BOX)
            size = [round(x * (side / min(image.size))) for x in image.size]
            resized.append(np.asarray(image.resize(size, Image.BICUBIC)))
        tops, lefts = (rng.integers(np.array([r.shape[i] - 7 for r in resized])) for i in (0, 1))
        return [r[y : y + 8, x : x + 8] for r, y, x in zip(resized, tops, lefts, strict=True)]

    batch = first(data, pf.RandomCrop(8, short_side=sides))
    np.testing.assert_array_equal(batch["image"], draws_of("RandomCrop", 6, crop_as_adm))


@pytest.mark.parametrize("filter", [None, "lanczos"])
@pytest.mark.parametrize("side", [9, 10, 13])
def test_torchvisions_crop_rounds_to_even(photos, side, filter):
    data, images = photos
    options = {"filter": filter} if filter else {}
    rows = data.resize(side, "torchvision", conditioning=True, **options)[:]
    for made, image, corner in zip(rows["image"], images, rows["crop_top_left"], strict=True):
        size = [int(side * each / min(image.shape[:2])) for each in image.shape[:2]]
        top, left = (round((each - side) / 2) for each in size)
        resized = pillow(image, (0, 0, *image.shape[1::-1]), size, filter or "bilinear")
        np.testing.assert_array_equal(made, resized[top : top + side, left : left + side])
        assert corner.tolist() == [top, left]


def test_against_torchvision_itself(photos):
    v2 = pytest.importorskip("torchvision.transforms.v2", reason="torchvision is not installed")
    data, images = photos[0], list(map(Image.fromarray, photos[1]))
    for side in range(5, 30):
        expected = [v2.CenterCrop(side)(v2.Resize(side)(image)) for image in images]
        np.testing.assert_array_equal(data.resize(side, "torchvision")[:]["image"], expected)
    batch = first(data, pf.RandomResizedCrop(16))
    for made, image, box in zip(batch["image"], images, batch["crop_box"].tolist(), strict=True):
        window = box[1], box[0], box[3] - box[1], box[2] - box[0]
        np.testing.assert_array_equal(made, v2.functional.resized_crop(image, *window, [16, 16]))


def test_samples_are_the_same_at_any_batch_size_and_threads(photos):
    transforms = [pf.RandomResizedCrop(8), pf.Flip(axis="vertical"), pf.Rotate90(), pf.Normalize()]
    one, other = (
        joined(pf.Loader(photos[0], size, transforms=transforms, threads=threads))
        for size, threads in ((1, 0), (4, 2))
    )
    assert_same(one, other)


def test_a_vertical_flip_has_draws_of_its_own(run, odd_pixels, draws_of):
    pixels = np.concatenate([odd_pixels] * 3)
    across, down = (draws_of(n, 21, lambda r: r.uniform() < 0.5) for n in ("Flip", "Flip vertical"))
    assert (across != down).any()
    expected = pixels.copy()
    expected[across] = expected[across][..., ::-1, :]
    expected[down] = expected[down][..., ::-1, :, :]
    batch = run(pixels, pf.Flip(axis="vertical"), pf.Flip())
    np.testing.assert_array_equal(batch["image"], expected, strict=True)


def test_a_vertical_flip_moves_the_corner_of_the_conditioning(photos):
    data = photos[0].resize(16, "random", conditioning=True)
    plain = first(data, pf.RandomCrop())
    flipped = first(data, pf.RandomCrop(), pf.Flip(1, axis="vertical"))
    np.testing.assert_array_equal(flipped["image"], plain["image"][:, ::-1])
    tops = plain["resized_size"][:, 0] - 16 - plain["crop_top_left"][:, 0]
    np.testing.assert_array_equal(flipped["crop_top_left"].T, [tops, plain["crop_top_left"][:, 1]])
    assert not flipped["flipped"].any()


def test_quarter_turns_are_numpys(run, draws_of):
    clips, ids = random_pixels(16, 2, 7, 7, 3), random_pixels(16, 7, 7, 1).astype(np.int16)
    turns = draws_of("Rotate90", 16, lambda rng: rng.integers(4))
    assert set(turns) == {0, 1, 2, 3}
    batch = run(clips, pf.Rotate90(), mask=ids)
    for name, values in ("image", clips), ("mask", ids):
        expected = [np.rot90(row, k, (-3, -2)) for row, k in zip(values, turns, strict=True)]
        np.testing.assert_array_equal(batch[name], expected)


@pytest.mark.parametrize("turn", [pf.Rotate90(), pf.RandomResizedCrop(4), pf.Flip(axis="vertical")])
def test_latents_are_refused(turn):
    latents = pf.open(random_pixels(4, 8, 8, 3)).encode(lambda x: x / 255, key="k", mirrors=True)
    with pytest.raises(ValueError, match="the latent 'image'"):
        first(latents, turn)


@pytest.mark.parametrize(
    ("conditioning", "transforms", "message"),
    [
        (False, [pf.RandomCrop((4, 6)), pf.Rotate90()], "needs squares"),
        (True, [pf.Rotate90()], "conditioning untrue"),
        (True, [pf.RandomResizedCrop(4)], "conditioning untrue"),
        (False, [pf.Normalize(), pf.Diffuse(), pf.RandomResizedCrop(4)], "blur the noise"),
    ],
)
def test_what_would_be_wrong_is_refused(conditioning, transforms, message):
    with pytest.raises(ValueError, match=message):
        first(pf.open(random_pixels(4, 9, 9, 3)).resize(8, conditioning=conditioning), *transforms)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pf.RandomResizedCrop(8, scale=0.5), "scale must be"),
        (lambda: pf.RandomResizedCrop(8, ratio=(2, 1)), "ratio must be"),
        (lambda: pf.RandomResizedCrop(8, ratio=(0, 1)), "ratio must be"),
        (lambda: pf.RandomResizedCrop(8, filter="cubic"), "filter must be"),
        (lambda: pf.RandomCrop(8, short_side=(7, 9)), "at least 8"),
        (lambda: pf.RandomCrop(short_side=(8, 9)), "needs a size"),
        (lambda: pf.Flip(axis=0), "axis must be"),
    ],
)
def test_senseless_arguments_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_channels_first_is_refused_where_it_would_give_wrong_pixels():
    def transposed(batch, rng):
        return batch | {"image": batch["image"].transpose(0, 3, 1, 2)}

    data = pf.open(random_pixels(4, 8, 10, 3))
    for move in pf.Flip(), pf.RandomCrop(2), pf.RandomResizedCrop(4):
        with pytest.raises(ValueError, match="channels first"):
            first(data, transposed, untouched, move)
    with pytest.raises(ValueError, match="channels_first=False"):
        first(data, transposed, channels_first=True)
    assert first(data, transposed, pf.Normalize())["image"].shape == (4, 3, 8, 10)
