from collections import Counter

import numpy as np
import pytest
from PIL import Image
from recipes.oracles import copy, draws, normalized, photos, plain, samples
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf


def stretched(image, side):
    return normalized(image.resize((side, side), Image.BICUBIC))


def halves(path, side):
    image = plain(path)
    width, height = image.size
    boxes = (0, 0, width // 2, height), (width // 2, 0, width, height)
    return [stretched(image.crop(box), side) for box in boxes]


@pytest.fixture
def root(real, tmp_path):
    files = photos(real)
    assert {plain(path).width % 2 for path in files} == {0, 1}
    folders = {"train": files, "val": files[:3], "trainA": files[:3], "trainB": files[4:]}
    for folder, own in (folders | {"testA": files[:2], "testB": files[2:4]}).items():
        for path in own:
            copy(path, tmp_path / folder / path.name)
    return tmp_path


@pytest.mark.parametrize(
    ("options", "side"), [({}, 286), ({"size": 32, "load_size": 40, "cache": True}, 40)]
)
def test_a_pair_shares_its_crop_and_flip(root, options, side):
    seen = []
    for sample in samples(pf.recipe("pix2pix/custom", root, batch_size=12, **options), 2):
        a, b = halves(root / "train" / sample["A_paths"], side)
        assert sample["A"].shape == (3, *[options.get("size", 256)] * 2)
        [shared] = set(draws(sample["A"], a)) & set(draws(sample["B"], b))
        seen.append(shared)
    tops, lefts, flips = map(set, zip(*seen, strict=True))
    assert min(len(tops), len(lefts)) > 5
    assert flips == {False, True}


def test_other_splits_are_stretched_to_the_size_itself(root):
    batch = joined(pf.recipe("pix2pix/custom", root, "val", size=32))
    expected = [halves(path, 32) for path in sorted(root.glob("val/*"))]
    np.testing.assert_array_equal(np.stack([batch["A"], batch["B"]], axis=1), expected)
    batch = joined(pf.recipe("cyclegan/custom", root, "test", size=32))
    for domain in "AB":
        expected = [stretched(plain(path), 32) for path in sorted(root.glob(f"test{domain}/*"))]
        np.testing.assert_array_equal(batch[domain], expected)


def test_an_image_without_halves_is_a_bad_row(tmp_path):
    save_image(tmp_path / "thin.png", random_pixels(8, 1, 3))
    with pytest.raises(pf.DataError, match="thin.png is one pixel wide"):
        pf.recipe("pix2pix/custom", tmp_path).at(0)


def test_each_domain_has_its_own_crop_flip_and_order(root):
    loader = pf.recipe("cyclegan/custom", root, size=32, load_size=40, batch_size=2)
    assert len(loader) == 4  # for the 8 images of B
    counts, pairs, same_draws, same_flips = Counter(), set(), set(), set()
    for sample in samples(loader, 12):
        paths = [root / f"train{domain}" / sample[f"{domain}_paths"] for domain in "AB"]
        a, b = (
            draws(sample[domain], stretched(plain(path), 40))[0]
            for domain, path in zip("AB", paths, strict=True)
        )
        counts.update(paths)
        pairs.add(tuple(paths))
        same_draws.add(a[:2] == b[:2])
        same_flips.add(a[2] == b[2])
    assert [counts[path] for path in sorted(root.glob("trainA/*"))] == [9, 9, 6]
    assert {counts[path] for path in root.glob("trainB/*")} == {3}
    assert len(pairs) > 8
    assert False in same_draws
    assert same_flips == {False, True}


def test_cyclegan_resumes_and_limits_each_domain(root):
    first, second = (pf.recipe("cyclegan/custom", root, size=16, limit=2) for _ in range(2))
    assert len(first) == 2
    first.next_batch()
    second.load_state_dict(first.state_dict())
    assert_same(first.next_batch(), second.next_batch())
    with pytest.raises(pf.DataError, match="valA is missing"):
        pf.recipe("cyclegan/custom", root, "valid")


@pytest.mark.parametrize("cache", [False, True])
def test_the_images_of_a_smaller_b_come_up_equally_often(tmp_path, cache):
    for name in "A/0", "A/1", "A/2", "B/0", "B/1":
        save_image(tmp_path / f"train{name}.png", random_pixels(8, 8, 3))
    loader = pf.recipe("cyclegan/custom", tmp_path, size=8, cache=cache)
    assert len(loader) == 3
    counts = Counter(path for _ in range(4) for batch in loader for path in batch["B_paths"])
    assert counts == {"0.png": 6, "1.png": 6}
