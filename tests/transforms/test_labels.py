import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pixfeed as pf

LABELS = np.arange(2000) % 10


@pytest.fixture
def labels_after(run):
    def labels_after(labels, *transforms):
        def add(batch, rng):
            return batch | {"label": labels}

        return run(np.zeros((len(labels), 1, 1, 1), np.uint8), add, *transforms)["label"]

    return labels_after


@pytest.mark.parametrize("labels", [LABELS, LABELS.astype(np.uint8)[:, None], LABELS > 4])
def test_one_hot(labels_after, labels):
    expected = np.eye(12, dtype=np.float32)[labels.ravel().astype(int)]
    assert_array_equal(labels_after(labels, pf.OneHot(12)), expected, strict=True)


def test_drops_the_same_samples_whatever_the_labels_form(labels_after, draws_of):
    dropped = draws_of("DropLabel", 2000, lambda rng: rng.uniform()) < 0.25
    numbers = labels_after(LABELS, pf.DropLabel(0.25, classes=10))
    assert_array_equal(numbers, np.where(dropped, 10, LABELS), strict=True)
    vectors = labels_after(LABELS, pf.OneHot(10), pf.DropLabel(0.25))
    assert_array_equal(vectors, np.eye(11, 10, dtype=np.float32)[numbers], strict=True)
    attributes = np.ones((2000, 3), np.int8)
    assert_array_equal(labels_after(attributes, pf.DropLabel(0.25)).any(axis=1), ~dropped)
    assert attributes.all()


def test_several_class_numbers_do_not_become_class_0(labels_after):
    with pytest.raises(ValueError, match="zeros would be real classes"):
        labels_after(LABELS.reshape(-1, 4), pf.DropLabel(0.25))


def test_the_null_class_never_overflows(labels_after):
    labels = np.arange(256, dtype=np.uint8)[:, None]
    assert (labels_after(labels, pf.DropLabel(1, classes=256)) == 256).all()


@pytest.mark.parametrize("transform", [pf.OneHot(3), pf.DropLabel(0, classes=3)])
def test_a_label_out_of_range_is_named(labels_after, transform):
    with pytest.raises(pf.DataError, match="Row 2 has the label 3.* 0 to 2.*label_offset=-1"):
        labels_after(np.array([1, 2, 3]), transform)
    with pytest.raises(pf.DataError, match="Row 1 has the label -1"):
        labels_after(np.array([1, -1]), transform)


@pytest.mark.parametrize(
    ("labels", "transform", "message"),
    [
        (LABELS, pf.DropLabel(), "needs classes="),
        (LABELS / 2, pf.DropLabel(), "whole class numbers or vectors"),
        (np.ones((4, 3), int), pf.DropLabel(classes=10), "vectors of 10 values"),
        (["cat", "dog"], pf.DropLabel(), "is text"),
        (np.eye(3), pf.OneHot(3), "one whole number for each sample"),
        (LABELS, pf.OneHot(3, field="image"), "is pixels"),
        (LABELS, pf.OneHot(3, field="class"), "needs the field 'class'"),
    ],
)
def test_refuses_what_is_no_such_label(labels_after, labels, transform, message):
    with pytest.raises(ValueError, match=message):
        labels_after(labels, transform)


@pytest.mark.parametrize("cells", [1, 7, 16, 64, 100])
@pytest.mark.parametrize("classes", [1, 10, 1000])
def test_grid_labels_are_grouped_and_even(cells, classes):
    labels = pf.grid_labels(cells, classes)
    counts = np.bincount(labels, minlength=classes)
    assert (len(labels), len(counts), labels.dtype) == (cells, classes, np.int64)
    assert (np.diff(labels) >= 0).all()
    assert np.ptp(counts) <= 1
    assert np.diff([*labels, classes]).max() <= -(-classes // cells)


def test_grid_labels_of_chosen_classes():
    picks = [0, 100, 200, 300, 400, 500, 600, 700, 800, 900, 281, 812, 786, 996, 386, 847]
    assert pf.grid_labels(16, "imagenet").tolist() == picks
    assert pf.grid_labels(4, np.array([7, 3])).tolist() == [7, 7, 3, 3]
    for cells, classes in (0, 10), (4, 0), (4, []), (4, "cifar"), (4, ["cat"]):
        with pytest.raises((ValueError, TypeError), match="must be"):
            pf.grid_labels(cells, classes)
