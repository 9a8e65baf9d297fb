"""The slower way, sample by sample, for edits that a LazyBatch cannot describe."""

from collections.abc import Sequence

import numpy as np

from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.executor import compute, load
from pixfeed._transforms.lazy.sources import Array, Namer, RaggedArrays
from pixfeed._transforms.spec import Rows


def to_samples(lazy: LazyBatch, boxes: Rows | None = None) -> list[Array]:
    """Each sample with all edits made, as a new array of its own size; or only its box."""
    if boxes is None:
        lazy = load(lazy, np.empty)
    samples = [lazy.take(slice(i, i + 1)) for i in range(len(lazy.rows))]
    for i, (left, top, right, bottom) in enumerate([] if boxes is None else boxes.tolist()):
        samples[i] = samples[i].cropped(np.array([[top, left]]), (bottom - top, right - left))
    return [compute(sample)[0] for sample in samples]


def from_samples(samples: Sequence[Array], name: Namer) -> LazyBatch:
    """For samples that may differ in height and width."""
    source = RaggedArrays([np.ascontiguousarray(sample) for sample in samples], name)
    return LazyBatch(source, np.arange(len(samples), dtype=np.int64))
