"""Images of many sizes in buckets, with random crops and conditioning, against Pillow."""

import io
import math
import pickle
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import assert_same, forbid_decoding, joined, random_pixels, save_image

import pixfeed as pf
from pixfeed._dataset.columns.image_files import ImageFileColumn

SIZES = [(16, 16), (12, 24), (24, 12)]
IMAGES = [(40, 41), (31, 70), (77, 30), (9, 11), (20, 35), (50, 27), (16, 16), (13, 90)]


@pytest.fixture
def folder(tmp_path):
    for i, size in enumerate(IMAGES):
        name = f"{i}.{('jpg', 'png', 'webp')[i % 3]}"
        save_image(tmp_path / "photos" / name, random_pixels(*size, 3, seed=i))
    return tmp_path / "photos"


def opened(folder):
    return [ImageOps.exif_transpose(Image.open(path)) for path in sorted(folder.iterdir())]


def nearest(image, sizes=SIZES):
    return min(sizes, key=lambda s: abs(math.log(s[0] / s[1] * image.width / image.height)))


def covering(image, size):
    """As torchvision's Resize does it for a square."""
    if image.height * size[1] >= image.width * size[0]:
        return int(size[1] * image.height / image.width), size[1]
    return size[0], int(size[0] * image.width / image.height)


def covered(image, size, filter=Image.LANCZOS):
    height, width = covering(image, size)
    top, left = (height - size[0]) // 2, (width - size[1]) // 2
    whole = np.asarray(image.resize((width, height), filter))
    return whole[top : top + size[0], left : left + size[1]]


def rebuilt(image, sample, filter=Image.LANCZOS):
    assert sample["original_size"].tolist() == [image.height, image.width]
    image = image.resize(sample["resized_size"][::-1].tolist(), filter)
    if sample["flipped"]:
        image = ImageOps.mirror(image)
    (top, left), (height, width) = sample["crop_top_left"], sample["target_size"]
    return np.asarray(image.crop((left, top, left + width, top + height)))


def samples(loader, epochs=1):
    for batch in (batch for _ in range(epochs) for batch in loader):
        for i in range(len(batch["index"])):
            yield {name: values[i] for name, values in batch.items()}


@pytest.mark.parametrize("size", [SIZES, pf.Buckets(SIZES), np.array(SIZES)], ids=type)
@pytest.mark.parametrize("crop", [None, "random"])
def test_each_image_covers_the_nearest_bucket(folder, size, crop):
    data = pickle.loads(pickle.dumps(pf.open(folder).resize(size, crop)))
    assert data.fields["image"].shape == (None, None, 3)
    for i, image in enumerate(opened(folder)):
        np.testing.assert_array_equal(data[i]["image"], covered(image, nearest(image)))
    assert data[[0, 3, 6]]["image"].shape == (3, 16, 16, 3)
    with pytest.raises(pf.DataError, match=r"different buckets.*0.jpg is 16x16.*1.png is 24x12"):
        data[:2]


@pytest.mark.parametrize("crop", ["center", "stretch", "adm", "cover"])
def test_a_bucket_is_a_resize_to_its_size(folder, crop):
    data = pf.open(folder)
    for i, image in enumerate(opened(folder)):
        assert_same(data.resize(SIZES, crop)[i], data.resize(nearest(image), crop)[i])


def test_a_bucketed_dataset_can_be_resized_again(folder):
    again = pf.open(folder).resize(SIZES).resize(5, "stretch")[:]["image"]
    for small, image in zip(again, opened(folder), strict=True):
        once = Image.fromarray(covered(image, nearest(image)))
        np.testing.assert_array_equal(small, once.resize((5, 5), Image.LANCZOS))


def test_real_photos(real):
    folder, buckets = real / "imagenet-photos", pf.Buckets(area=256 * 256, step=32)
    data, paths = pf.open(folder).resize(buckets), sorted(folder.iterdir())
    for i in range(0, len(paths), 8):
        image = ImageOps.exif_transpose(Image.open(paths[i])).convert("RGB")
        expected = covered(image, nearest(image, buckets.sizes))
        np.testing.assert_array_equal(data[i]["image"], expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_buckets_go_by_the_upright_size(tmp_path, suffix):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        save_image(tmp_path / f"{orientation}.{suffix}", random_pixels(20, 44, 3), exif=exif)
    data = pf.open(tmp_path).resize(SIZES)
    for i, image in enumerate(opened(tmp_path)):
        np.testing.assert_array_equal(data[i]["image"], covered(image, SIZES[1 + i // 4]))


@pytest.mark.parametrize("container", ["folder", "zip", "tar"])
def test_headers_of_any_length_are_found(tmp_path, container):
    source = tmp_path / "photos"
    for i, length in enumerate([1, 20_000, 300_000]):
        save_image(source / f"{i}.jpg", random_pixels(20 + i, 44, 3), icc_profile=bytes(length))
    if container != "folder":
        source = shutil.make_archive(tmp_path / "packed", container, source)
    sizes = pf.open(source).resize(8, conditioning=True)[:]["original_size"]
    assert sizes.tolist() == [[20, 44], [21, 44], [22, 44]]


def test_a_damaged_member_spoils_only_its_own_size(folder, tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for path in sorted(folder.iterdir()):
            archive.write(path, path.name)
    stored, png = (tmp_path / "photos.zip").read_bytes(), (folder / "4.png").read_bytes()
    (tmp_path / "photos.zip").write_bytes(stored.replace(png, png[:-1] + b"?"))
    data = pf.open(tmp_path / "photos.zip").resize(SIZES, conditioning=True)
    for i in 0, 1, 2, 3, 5, 6, 7:
        assert tuple(data[i]["original_size"]) == IMAGES[i]
    with pytest.raises(pf.DataError, match=r"4\.png"):
        data[4]


def test_sizes_are_read_once_without_decoding_and_anew_after_an_edit(folder, monkeypatch):
    def sizes():
        data = pf.open(folder).resize(SIZES, conditioning=True)
        sizes = pf.open({"target_size": data})[:]["target_size"]
        return list(map(tuple, sizes.tolist()))

    forbid_decoding(monkeypatch)
    assert sizes() == [nearest(image) for image in opened(folder)]
    save_image(folder / "1.png", random_pixels(70, 31, 3))
    assert sizes()[1] == (24, 12)
    monkeypatch.setattr(ImageFileColumn, "sizes", None)
    assert sizes()[1] == (24, 12)


def test_saved_runs_keep_their_fingerprints():
    data = pf.open(np.arange(8 * 6 * 9 * 3, dtype=np.uint8).reshape(8, 6, 9, 3))
    buckets = pf.Buckets(area=64, step=2, upscale=False)
    assert data.resize([(4, 4), (4, 6)]).fingerprint == "a475a7480569f116"
    assert data.resize(buckets, "random", conditioning=True).fingerprint == "712e0fff7a888c31"


def test_the_fingerprint_tells_preparations_apart(folder):
    data = pf.open(folder)
    prepared = [
        data.resize(SIZES),
        data.resize(SIZES[:2]),
        data.resize(pf.Buckets(SIZES, upscale=False)),
        data.resize(SIZES, "center"),
        data.resize(SIZES, "random"),
        data.resize(SIZES, filter="box"),
        data.resize(SIZES, conditioning=True),
    ]
    assert len({each.fingerprint for each in prepared}) == len(prepared)
    assert data.resize(SIZES[::-1]).fingerprint == prepared[0].fingerprint


@pytest.mark.parametrize("crop", ["cover", "random"])
@pytest.mark.parametrize("conditioning", [False, True])
@pytest.mark.parametrize("kept", [0, 30, -200])
def test_a_bad_file_is_reported_when_it_is_read(folder, crop, conditioning, kept):
    file = io.BytesIO()
    Image.fromarray(random_pixels(40, 41, 3)).save(file, "JPEG")
    (folder / "0.jpg").write_bytes(file.getvalue()[:kept])
    data = pf.open(folder).resize(SIZES, crop, conditioning=conditioning)
    assert data[3]["image"].shape == (16, 16, 3)
    with pytest.raises(pf.DataError, match=r"Cannot decode .*0\.jpg"):
        data[0]
    transforms = [pf.RandomCrop()] * (crop == "random")
    with pytest.warns(UserWarning, match=r"0\.jpg"):
        rows = [
            s["index"]
            for s in samples(pf.Loader(data, 2, transforms=transforms, on_error="substitute"))
        ]
    assert set(rows) == set(range(1, len(IMAGES)))


def test_without_upscaling_small_images_get_small_buckets_or_an_error(folder):
    data = pf.open(folder).resize(pf.Buckets(area=32 * 32, step=10, upscale=False))
    images = opened(folder)
    for i, size in (0, (30, 30)), (4, (20, 30)), (6, (10, 10)):
        np.testing.assert_array_equal(data[i]["image"], covered(images[i], size))
    with pytest.raises(pf.DataError, match=r"3\.jpg is 11x9, too small .* upscale=True"):
        data[3]


def test_a_sliver_does_not_claim_all_memory(tmp_path):
    save_image(tmp_path / "line.png", random_pixels(1, 9000, 3))
    with pytest.raises(pf.DataError, match=r"line\.png is 9000x1"):
        pf.open(tmp_path).resize(512, "random")[0]


@pytest.mark.parametrize("crop", ["cover", "random"])
def test_masks_and_pairs_follow_the_image(folder, tmp_path, crop):
    images = opened(folder)
    for i, image in enumerate(images):
        save_image(tmp_path / "masks" / f"{i}.png", np.asarray(image)[..., :1] % 5)
        twice = np.asarray(image).repeat(2, 0).repeat(2, 1)
        save_image(tmp_path / "pairs" / f"{i}.png", twice)
    data = pf.open({"a_pair": tmp_path / "pairs", "image": folder, "mask": tmp_path / "masks"})
    data = data.resize(SIZES, crop, conditioning=True)
    masks, pairs = opened(tmp_path / "masks"), opened(tmp_path / "pairs")
    transforms = [pf.Flip()] + [pf.RandomCrop()] * (crop == "random")
    for sample in samples(pf.Loader(data, 2, transforms=transforms)):
        i = sample["index"]
        mask = rebuilt(masks[i], sample, Image.NEAREST)
        np.testing.assert_array_equal(sample["mask"][..., 0], mask)
        sample["original_size"] = sample["original_size"] * 2
        np.testing.assert_array_equal(sample["a_pair"], rebuilt(pairs[i], sample))


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("size", [(14, 17), SIZES], ids=["fixed", "buckets"])
@pytest.mark.parametrize(
    ("crop", "order"),
    [(None, ""), (None, "F"), (None, "FF"), (None, "FS"), (None, "SF"), ("stretch", "FS")]
    + [("random", order) for order in ("C", "FC", "CF", "FCF", "FS", "CFS")],
)
def test_the_conditioning_rebuilds_every_sample(folder, size, crop, order, cache):
    data = pf.open(folder).resize(size, crop, conditioning=True)
    steps = {"F": pf.Flip(), "C": pf.RandomCrop(), "S": pf.RandomCrop((7, 10))}
    loader = pf.Loader(data.cache() if cache else data, 3, transforms=map(steps.get, order))
    images, flips, corners = opened(folder), set(), set()
    for sample in samples(loader, epochs=3):
        image = images[sample["index"]]
        np.testing.assert_array_equal(sample["image"], rebuilt(image, sample))
        if crop != "stretch":
            target = nearest(image) if size is SIZES else size
            assert tuple(sample["resized_size"]) == covering(image, target)
        flips.add(sample["flipped"])
        corners.add((sample["index"], *sample["crop_top_left"]))
    assert flips == {False, "F" in order}
    assert len(corners) > len(images) or not {"C", "S"} & set(order)


@pytest.mark.parametrize("size", [10, SIZES], ids=["fixed", "buckets"])
def test_a_filled_cache_has_the_margins(folder, size, monkeypatch):
    def epoch(data):
        return list(pf.Loader(data, 3, transforms=[pf.Flip(), pf.RandomCrop()]))

    data = pf.open(folder).resize(size, "random").select([7, 0, 1, 3, 4, 4])
    expected, centre = epoch(data), data[0]
    cached = pickle.loads(pickle.dumps(data.cache("threads").cache()))
    forbid_decoding(monkeypatch)
    assert cached.fingerprint == data.fingerprint
    assert_same(cached[0], centre)
    for pair in zip(epoch(cached), expected, strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("size", [10, SIZES], ids=["fixed", "buckets"])
def test_views_that_are_put_together_keep_their_margins(folder, size, cache):
    data = pf.open(folder).resize(size, "random", conditioning=True)
    both = pf.concat([data.select([5, 1, 2]), data.cache()])
    loader = pf.Loader(both.cache() if cache else both, 4, transforms=[pf.RandomCrop(), pf.Flip()])
    images = [opened(folder)[i] for i in (5, 1, 2, *range(len(data)))]
    for sample in samples(loader):
        np.testing.assert_array_equal(sample["image"], rebuilt(images[sample["index"]], sample))


def test_random_crops_reach_both_ends_of_a_photo(tmp_path):
    save_image(tmp_path / "0.png", random_pixels(16, 22, 3))
    data = pf.open(tmp_path).resize(8, "random", conditioning=True)
    batch = pf.Loader(data, 100, transforms=[pf.RandomCrop()], endless=True).at(0)
    assert np.unique(batch["crop_top_left"], axis=0).tolist() == [[0, left] for left in range(4)]


@pytest.mark.parametrize("other", [pf.Normalize(), pf.Frames(2)])
def test_lazy_transforms_may_precede_the_random_crop(folder, other):
    data, steps = pf.open(folder).resize(10, "random"), [pf.RandomCrop(), other]
    assert_same(*(joined(pf.Loader(data, 3, transforms=each)) for each in (steps, steps[::-1])))


@pytest.mark.parametrize("first", [None, lambda batch, rng: batch])
def test_a_random_crop_is_never_silently_left_out(folder, first):
    transforms = [first, pf.RandomCrop()] if first else []
    with pytest.raises(ValueError, match=r"Put pf.RandomCrop\(\) first"):
        pf.Loader(pf.open(folder).resize(10, "random"), 3, transforms=transforms).at(0)


@pytest.mark.parametrize("clips_first", [False, True])
def test_clips_in_buckets(tmp_path, clips_first):
    for name, size in ("tall", (40, 18)), ("wide", (18, 40)):
        for t in range(2):
            save_image(tmp_path / name / f"{t}.png", random_pixels(*size, 3, seed=t))
    data = pf.open(tmp_path).clips() if clips_first else pf.open(tmp_path)
    data = data.resize(SIZES, "random", conditioning=True)
    transforms = [pf.Flip(), pf.RandomCrop(), pf.Frames(1)]
    for sample in samples(
        pf.Loader(data if clips_first else data.clips(), 1, transforms=transforms), 3
    ):
        first = opened(tmp_path / ("tall", "wide")[sample["index"]])[0]
        facts = sample if clips_first else {n: v[0] for n, v in sample.items() if np.ndim(v)}
        np.testing.assert_array_equal(sample["image"][0], rebuilt(first, facts))


def test_what_would_make_the_conditioning_untrue_is_refused(folder):
    data = pf.open(folder)
    with pytest.raises(ValueError, match="with conditioning, crop must be one of 'cover'"):
        data.resize(8, "center", conditioning=True)
    with pytest.raises(ValueError, match="With buckets, crop must be"):
        data.resize(SIZES, (0, 0, 4, 4))
    with pytest.raises(ValueError, match="conditioning untrue"):
        data.resize(8, conditioning=True).resize(4)
    with pytest.raises(ValueError, match='undo crop="random"'):
        data.resize(8, "random").resize(4)
    with pytest.raises(ValueError, match="already has"):
        pf.open({"image": data, "flipped": np.zeros(len(data))}).resize(8, conditioning=True)

    def drop(batch, rng):
        return {name: values for name, values in batch.items() if name != "resized_size"}

    with pytest.raises(ValueError, match="need 'resized_size'"):
        pf.Loader(data.resize(8, conditioning=True), 2, transforms=[drop, pf.Flip()]).at(0)


@pytest.mark.parametrize("size", [16, SIZES])
@pytest.mark.parametrize(
    "derive",
    [
        lambda data: data.clips(1),
        lambda data: pf.concat([data, data.select([1])]),
        lambda data: pf.open({"image": data.select([3, 1])}),
    ],
)
def test_a_run_with_random_crops_resumes_with_the_cache_on_or_off(folder, size, derive):
    data = pf.open(folder).resize(size, "random")
    plain = pf.Loader(derive(data), 1, transforms=[pf.RandomCrop()])
    for each in derive(data).cache(), derive(data.cache()), derive(data.cache()).cache():
        loader = pf.Loader(each, 1, transforms=[pf.RandomCrop()])
        loader.load_state_dict(plain.state_dict())
        assert_same(loader.at(1), plain.at(1))


def test_lower_levels_do_not_pass_the_centre_for_a_random_crop(folder):
    with pytest.raises(ValueError, match="Lower levels are made of one fixed crop"):
        pf.Loader(pf.open(folder).resize(16, "random"), 2, plan=pf.Progressive(start=4))
