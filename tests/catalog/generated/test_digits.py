"""Stacked and perturbed digits."""

import collections

import numpy as np
import pytest
from scipy import ndimage, stats
from support import random_pixels

import pixfeed as pf
from pixfeed._catalog.generated.perturbed import perturbed_digits
from pixfeed._catalog.generated.stacked import stacked_digits

every_split = pytest.mark.parametrize("split", ["train", "valid", "test"])


def sources_of(batch, images):
    """Which of `images` each row is made of, as (row, 3). Any other image is a KeyError."""
    numbers = {image.tobytes(): number for number, image in enumerate(images)}
    axis = 2 if batch["image"].shape[-1] == 3 else 1
    return np.array(
        [[numbers[x.tobytes()] for x in np.split(row, 3, axis)] for row in batch["image"]]
    )


@every_split
@pytest.mark.parametrize("side_by_side", [False, True])
def test_stacks_have_their_own_splits_digits_and_labels(mnist, split, side_by_side):
    data = mnist.load("stacked-mnist", split=split, rows=2000, side_by_side=side_by_side)
    batch, images = data[:], mnist.images[split]
    assert batch["image"].shape[1:] == ((28, 84, 1) if side_by_side else (28, 28, 3))
    sources = sources_of(batch, images)
    spelled = ["".join(map(str, three)) for three in mnist.labels[split][sources]]
    assert batch["label"].tolist() == list(map(int, spelled))
    assert np.array(data.classes)[batch["label"]].tolist() == spelled
    assert stats.chisquare(np.bincount(sources.ravel(), minlength=len(images))).pvalue > 1e-3
    np.testing.assert_allclose(np.corrcoef(sources.T), np.eye(3), atol=0.1)


def test_digits_keeps_the_first_few(mnist):
    batch = mnist.load("stacked-mnist", split="valid", digits=4)[:200]
    assert np.unique(sources_of(batch, mnist.images["valid"])).tolist() == [0, 1, 2, 3]


def test_stacks_of_real_digits_cover_all_modes(real):
    data = pf.load("stacked-mnist", real / "mnist", "test", rows=20_000, download=False)
    labels = data[:]["label"]
    assert pf.mode_coverage(labels, 1000) == 1
    assert pf.mode_divergence(labels, 1000) < 0.01


def exact_edits(image):
    """The name of each edit but noise, by its result."""
    edits = {(255 - image).tobytes(): ("invert", 0)}
    for distance in range(3, 8):
        for step in (0, 1), (0, -1), (1, 0), (-1, 0):
            shifted = ndimage.shift(image, np.multiply(step, distance), order=0)
            edits[shifted.tobytes()] = step, distance
    return edits


@every_split
def test_each_row_is_one_of_six_edits_of_its_digit(mnist, split):
    images, labels = mnist.images[split], mnist.labels[split]
    batch = mnist.load("perturbed-mnist", split=split, rows=3000)[:]
    sources, known = np.arange(3000) % len(images), list(map(exact_edits, images))
    np.testing.assert_array_equal(batch["label"], labels[sources], strict=True)
    edits = [
        known[source].get(row.tobytes(), ("noise", 0))
        for source, row in zip(sources, batch["image"], strict=True)
    ]
    kinds = collections.Counter(kind for kind, _ in edits)
    distances = collections.Counter(distance for _, distance in edits if distance)
    assert (len(kinds), len(distances)) == (6, 5)
    assert all(stats.chisquare(list(c.values())).pvalue > 1e-3 for c in (kinds, distances))

    noisy = np.array([kind == "noise" for kind, _ in edits])
    got, clean = batch["image"][noisy, ..., 0], images[sources[noisy]]
    assert len({row.tobytes() for row in got}) == len(got)
    plain = np.clip(np.random.default_rng(0).normal(clean / 255, 0.25), 0, 1)
    expected = np.rint(255 * plain)
    assert stats.ks_2samp((expected - clean).ravel(), (1.0 * got - clean).ravel()).pvalue > 1e-3


def test_any_view_of_any_digits_is_a_source():
    images, labels = random_pixels(30, 5, 6, 1), np.arange(30, dtype=np.uint8) % 10
    source = pf.open({"image": images, "label": labels}).select([29, 3, 17])
    batch = stacked_digits(source, rows=100)[:]
    np.testing.assert_array_equal(batch["label"], labels[sources_of(batch, images)] @ [100, 10, 1])
    assert set(sources_of(batch, images).ravel()) == {29, 3, 17}
    assert len(perturbed_digits(source)) == 3
    edited = perturbed_digits(source, rows=300)[:]
    assert edited["label"].tolist() == [9, 3, 7] * 100
    assert (255 - images[3]).tobytes() in {row.tobytes() for row in edited["image"][1::3]}
    assert not edited["image"].any((1, 2, 3)).all()  # shifted by more than its size


@pytest.mark.parametrize("build", [stacked_digits, perturbed_digits])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"image": random_pixels(4, 8, 8, 3), "label": np.arange(4)}, "grey uint8"),
        ({"image": np.zeros((4, 8, 8, 1), np.float32), "label": np.arange(4)}, "grey uint8"),
        ({"image": random_pixels(4, 8, 8, 1)}, "label of each digit"),
        ({"image": random_pixels(4, 8, 8, 1), "label": np.arange(7, 11)}, "Digit 3 .* label 10"),
    ],
)
def test_a_source_that_is_not_digits(build, source, message):
    with pytest.raises(pf.DataError, match=message):
        build(pf.open(source))
