import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf

IMAGES = [random_pixels(12 + i, 20 - i, 3, seed=i) for i in range(6)]


@pytest.fixture
def data(tmp_path):
    for i, image in enumerate(IMAGES):
        save_image(tmp_path / f"{i}.png", image)
    return pf.open({"image": tmp_path, "label": np.arange(6), "caption": list("abcdef")})


def first(data, *transforms, **options):
    return pf.Loader(data, len(data), transforms=transforms, shuffle=False, **options).at(0)


def corner(sample, rng):
    return sample | {"image": sample["image"][:8, :9], "u": rng.random()}


def test_it_sees_each_image_at_its_own_size(data):
    def shrink(sample, rng):
        small = Image.fromarray(sample["image"]).resize((9, 8))
        caption = sample["caption"] * (sample["label"] + 1)
        return {"image": small, "size": sample["image"].shape[:2], "caption": caption}

    batch = first(data, pf.Flip(1), pf.PerSample(shrink), channels_first=True)
    expected = [Image.fromarray(image[:, ::-1]).resize((9, 8)) for image in IMAGES]
    np.testing.assert_array_equal(batch["image"], np.moveaxis(np.stack(expected), 3, 1))
    assert batch["size"].tolist() == [list(image.shape[:2]) for image in IMAGES]
    assert batch["caption"][:3] == ["a", "bb", "ccc"]


def test_a_crop_may_follow_while_the_sizes_still_differ(data):
    def add(sample, rng):
        return sample | {"negative": 255 - sample["image"]}

    batch = first(data, pf.PerSample(add), pf.RandomCrop(8))
    np.testing.assert_array_equal(batch["image"], first(data, pf.RandomCrop(8))["image"])
    np.testing.assert_array_equal(batch["negative"], 255 - batch["image"])
    with pytest.raises(pf.DataError, match=r"0\.png is 20x12, but .*1\.png is 19x13"):
        first(data, pf.PerSample(add))


def test_draws_depend_on_the_seed_and_the_position_alone(data):
    def epoch(size, **options):
        return joined(pf.Loader(data, size, transforms=[pf.PerSample(corner)], **options))

    assert_same(epoch(1, threads=0), epoch(4, threads=2))
    twice = first(data, pf.PerSample(corner), pf.PerSample(corner))
    assert len({*epoch(6)["u"], *epoch(6, seed=1)["u"], *twice["u"]}) == 18
    assert len(set(epoch(4, last="pad")["u"])) == 8


def test_editing_in_place_leaves_the_source_alone():
    def clear(sample, rng):
        sample["image"][:] = 0
        return sample

    pixels = random_pixels(4, 8, 8, 3)
    assert not first(pf.open(pixels), pf.PerSample(clear))["image"].any()
    np.testing.assert_array_equal(pixels, random_pixels(4, 8, 8, 3))


def test_the_level_of_detail_stays_one_number():
    data, same = pf.open(random_pixels(4, 8, 8, 3)), pf.PerSample(lambda sample, rng: sample)
    assert type(first(data, same, plan=pf.Progressive(), endless=True)["lod"]) is float


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda s, _: s["image"], "must return the sample"),
        (lambda s, _: {f"k{s['label']}": 1}, r"fields k0 for .*0\.png, but k1 for .*1\.png"),
        (lambda s, _: {"x": 0.5 if s["label"] == 2 else 0}, r"float64 \(\) for .*2\.png"),
        (lambda s, _: {"x": np.zeros(s["label"])}, r"\(1,\) for .*1\.png"),
        (lambda s, _: {"x": 1 / (3 - int(s["label"]))}, r"function, for .*3\.png"),
    ],
)
def test_errors_name_the_file(data, fn, message):
    with pytest.raises((TypeError, ValueError, ZeroDivisionError), match=message):
        first(data, pf.PerSample(fn))


def test_channels_first_is_noticed(data):
    def to_planes(sample, rng):
        return sample | {"image": np.moveaxis(sample["image"][:8, :9], 2, 0)}

    with pytest.raises(ValueError, match="channels first"):
        first(data, pf.PerSample(to_planes), pf.Flip())


@pytest.mark.parametrize("library", ["albumentations", "torchvision"])
def test_the_manuals_examples_are_reproducible_on_threads(data, library):
    torch = pytest.importorskip("torch")
    pytest.importorskip(library, reason=f"{library} is not installed")
    page = (Path(__file__).parents[2] / "docs/reference/transforms.md").read_text()
    [code] = [block for block in re.findall(r"(?s)```python\n(.*?)```", page) if library in block]
    exec(code, names := {"pf": pf, "photos": data})

    def epoch(size, **options):
        transforms = [pf.PerSample(names["augment"])]
        return joined(pf.Loader(data.select([0] * 48), size, transforms=transforms, **options))

    state, alone = torch.get_rng_state(), epoch(48, threads=0)
    assert_same(alone, epoch(2, threads=4))
    assert len({image.tobytes() for image in alone["image"]}) > 24
    assert torch.equal(torch.get_rng_state(), state)


def test_a_grey_pil_image_stays_an_image(data):
    def grey(sample, rng):
        return sample | {"image": Image.fromarray(sample["image"][..., 0])}

    batch = first(data, pf.PerSample(grey), pf.RandomResizedCrop(4, (1, 1), (0.1, 10)), pf.Flip())
    assert batch["image"].shape == (6, 4, 4, 1)
    flipped = first(data.select([2]), pf.PerSample(grey), pf.Flip(1))["image"][0]
    np.testing.assert_array_equal(flipped, IMAGES[2][:, ::-1, :1])
