import functools
from typing import NamedTuple

import numpy as np
import pytest
from published import write_idx

import pixfeed as pf


class Mnist(NamedTuple):
    """Stands in for MNIST. Each digit is a box of ink, and no two are alike."""

    load: object  # pf.load, with these files and no download
    images: dict  # by the split of a generated dataset
    labels: dict


@pytest.fixture(scope="session")
def mnist(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("mnist"), np.random.RandomState(0)  # a frozen generator
    images, labels = np.zeros((80, 28, 28), np.uint8), rng.randint(0, 10, 80, np.uint8)
    for image in images:
        (top, left), (high, wide) = rng.randint(2, 7, 2, np.uint8), rng.randint(9, 21, 2, np.uint8)
        image[top : top + high, left : left + wide] = rng.randint(1, 256, (high, wide), np.uint8)
    for stem, rows in ("train", slice(60)), ("t10k", slice(60, 80)):
        write_idx(root, stem, images[rows], labels[rows])
    splits = {"train": slice(50), "valid": slice(50, 60), "test": slice(60, 80)}
    return Mnist(
        functools.partial(pf.load, root=root, download=False),
        {split: images[rows] for split, rows in splits.items()},
        {split: labels[rows].astype(np.int64) for split, rows in splits.items()},
    )


@pytest.fixture
def load(mnist):
    """Any generated dataset."""
    return lambda name, **options: (mnist.load if "mnist" in name else pf.load)(name, **options)
