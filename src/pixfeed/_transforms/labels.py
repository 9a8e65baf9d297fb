"""Labels for conditional models."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.rng import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.spec import FLOAT32
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import check_names, one_of, real_number, whole_number
from pixfeed._util.dtypes import is_float
from pixfeed._util.errors import DataError, Message

_IMAGENET_PICKS = (*range(0, 1000, 100), 281, 812, 786, 996, 386, 847)


@dataclass(frozen=True)
class OneHot(BuiltIn):
    """Turns each sample's class number into a float32 vector of `classes` values, one of them 1.

    >>> labelled = pf.open({"image": data[:3]["image"], "label": np.array([2, 0, 1])})
    >>> pf.Loader(labelled, 2, shuffle=False, transforms=[pf.OneHot(3)]).at(0)["label"]
    array([[0., 0., 1.],
           [1., 0., 0.]], dtype=float32)
    """

    classes: int
    _: KW_ONLY
    field: str = "label"

    def __post_init__(self) -> None:
        whole_number("classes", self.classes, 1, 2**31 - 1)
        check_names(field=self.field)

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        labels = _labels(batch, self.field, "OneHot")
        if not _are_class_numbers(labels):
            raise ValueError(
                f"OneHot needs one whole number for each sample, but {self.field!r} is "
                f"{labels.dtype} of shape {labels.shape}. Leave it out, or choose another field=."
            )
        _check_range(batch, labels, self.classes, self.field, "OneHot")
        vectors = batch.allocate((batch.count, int(self.classes)), FLOAT32)
        vectors.fill(0)
        vectors[np.arange(batch.count), labels.ravel().astype(np.int64)] = 1
        batch.fields[self.field] = vectors


@dataclass(frozen=True)
class DropLabel(BuiltIn):
    """Hides a sample's label with probability `p`, for classifier-free guidance.

    A vector becomes zeros. A class number becomes `classes`, the null class after the real ones.

    >>> labelled = pf.open({"image": data[:3]["image"], "label": np.array([2, 0, 1])})
    >>> pf.Loader(labelled, 3, transforms=[pf.DropLabel(1.0, classes=3)]).at(0)["label"]
    array([3, 3, 3])

    Args:
        p: The share of labels to hide.
        classes: The number of real classes. Needed for class numbers.
        field: The field of the labels.
    """

    p: float = 0.1
    _: KW_ONLY
    classes: int | None = None
    field: str = "label"

    def __post_init__(self) -> None:
        real_number("p", self.p, 0, 1)
        if self.classes is not None:
            whole_number("classes", self.classes, 1, 2**31 - 1)
        check_names(field=self.field)

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        labels, null = _labels(batch, self.field, "DropLabel"), 0
        if _are_class_numbers(labels):
            if self.classes is None:
                raise ValueError(
                    f"{self.field!r} holds class numbers, so DropLabel needs classes=, the number "
                    "of classes, to know the null class."
                )
            _check_range(batch, labels, self.classes, self.field, "DropLabel")
            null = int(self.classes)
            if labels.dtype == bool or null > np.iinfo(labels.dtype).max:
                labels = labels.astype(np.int64)
        elif labels.ndim == 1 or self.classes not in (None, labels.shape[-1]):
            width = "" if self.classes is None else f" of {self.classes} values"
            raise ValueError(
                f"DropLabel needs whole class numbers or vectors{width}, but {self.field!r} is "
                f"{labels.dtype} of shape {labels.shape}. Convert it in a transform before."
            )
        elif self.field == "label" and labels.dtype.kind in "iu" and labels.max() > 1:
            raise ValueError(
                f"'label' holds {labels[0].size} class numbers for each sample, so zeros would be "
                "real classes. Keep one, or make vectors of them, in a transform before DropLabel."
            )
        batch.fields[self.field] = hidden = labels.copy()
        hidden[rng.uniform() < float(self.p)] = null


def grid_labels(
    cells: int, classes: int | Sequence[int] | Literal["imagenet"]
) -> NDArray[np.int64]:
    """A class for each cell of a grid of samples: grouped by class, and spread evenly over all.

    >>> pf.grid_labels(16, 10)
    array([0, 0, 1, 1, 2, 3, 3, 4, 5, 5, 6, 6, 7, 8, 8, 9])
    >>> pf.grid_labels(4, 1000)
    array([  0, 250, 500, 750])

    Args:
        cells: The number of samples.
        classes: The number of classes; or the class numbers to show; or "imagenet", for sixteen
            of its 1,000: 0, 100, ..., 900, 281, 812, 786, 996, 386 and 847.
    """
    places = np.arange(whole_number("cells", cells, 1, 2**31 - 1), dtype=np.int64)
    if isinstance(classes, str):
        one_of("classes", classes, ("imagenet",))
        return grid_labels(cells, _IMAGENET_PICKS)
    if not isinstance(classes, Sequence | np.ndarray):
        return places * whole_number("classes", classes, 1, 2**31 - 1) // len(places)
    picks = np.array([whole_number("A class", pick) for pick in classes], np.int64)
    return picks[grid_labels(cells, len(picks))]


def _labels(batch: WorkingBatch, field: str, asker: str) -> NDArray[Any]:
    if isinstance(batch.fields.get(field), LazyBatch):
        raise ValueError(f"{asker} needs labels, but {field!r} is pixels. Choose another field=.")
    labels = batch.rows(field, asker)
    if labels.dtype.kind not in "biu" and not is_float(labels.dtype):
        raise ValueError(f"{asker} needs numbers, but {field!r} is text. Choose another field=.")
    return labels


def _are_class_numbers(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind in "biu" and labels.size == len(labels)


def _check_range(
    batch: WorkingBatch, labels: NDArray[Any], classes: int, field: str, asker: str
) -> None:
    if int(labels.min()) >= 0 and int(labels.max()) < classes:
        return
    numbers = labels.ravel().tolist()
    place = next(i for i, number in enumerate(numbers) if not 0 <= number < classes)
    where = f"Row {batch.fields['index'][place]}" if "index" in batch.fields else "A sample"
    problem = (
        f"{where} has the {field} {numbers[place]}, but {asker}'s {classes} classes run from 0 to "
        f"{classes - 1}."
    )
    remedy = (
        "Give it the right classes=, counting a null class that DropLabel added before it; or, if "
        "the labels start at 1, open the data with {label_offset}."
    )
    raise DataError(Message(problem, remedy, label_offset=-1))
