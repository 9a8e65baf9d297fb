"""A user's function on one sample at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from pixfeed._kernels.rng import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.samples import from_samples, to_samples
from pixfeed._transforms.lazy.sources import Namer
from pixfeed._transforms.spec import FieldSpec, Kind
from pixfeed._transforms.working_batch import WorkingBatch, kind_of_new
from pixfeed._util.errors import Message

Sample = dict[str, Any]


@dataclass(frozen=True)
class PerSample(BuiltIn):
    """Calls `fn(sample, rng)` for each sample, and stacks the dicts that it returns.

    A sample is a dict of one row of each field, with the channels last. Before any crop, images
    have their own sizes. `rng` is a `numpy.random.Generator` that depends only on the seed and the
    sample's position. Several threads call `fn` at once.

    >>> def cut_out(sample, rng):
    ...     top, left = rng.integers(24, size=2)
    ...     sample["image"][top : top + 8, left : left + 8] = 0
    ...     return sample
    >>> pf.Loader(data, 8, transforms=[pf.PerSample(cut_out)]).at(0)["image"].shape
    (8, 32, 32, 3)
    """

    fn: Callable[[Sample, np.random.Generator], Mapping[str, Any]]

    _takes_mixed_sizes = True

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"PerSample needs a function (sample, rng), not {self.fn!r}.")

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        name = _namer(batch)
        for field in batch.pixel_fields():
            if None in batch.fields[field].shape and not batch.specs[field].uncropped:
                batch.fields[field] = to_samples(batch.fields[field])
        given = batch.to_user()
        shared = {n: v for n, v in given.items() if not _has_rows(v, batch.count)}  # such as `lod`
        key, call, positions = rng._next_stream()
        results: list[Mapping[str, Any]] = []
        for i, position in enumerate(positions.view(np.uint64).tolist()):
            sample = {n: v if n in shared else v[i] for n, v in given.items()}
            results.append(
                self._call(sample, np.random.default_rng([key, call, position]), name(i))
            )
            if results[i].keys() != results[0].keys():
                problem = (
                    f"PerSample's function returned the fields {', '.join(results[0])} for "
                    f"{name(0)}, but {', '.join(results[i])} for {name(i)}."
                )
                raise ValueError(Message(problem, "Return the same fields for every sample."))

        stacked = {}
        for field in results[0]:
            values = [_with_channels(field, result[field], batch) for result in results]
            is_unchanged = field in shared and all(value is shared[field] for value in values)
            stacked[field] = shared[field] if is_unchanged else _stacked(field, values, name)
            if isinstance(lazy := stacked[field], LazyBatch) and field not in batch.specs:
                kind = kind_of_new(field, lazy.dtype)
                batch.specs[field] = FieldSpec(lazy.shape[1:], lazy.dtype, kind)
        batch.from_user(stacked)

    def _call(self, sample: Sample, rng: np.random.Generator, name: str) -> Mapping[str, Any]:
        try:
            result = self.fn(sample, rng)
        except Exception as error:
            error.add_note(str(Message(f"In PerSample's function, for {name}.")))
            raise
        if not isinstance(result, Mapping):
            raise TypeError(
                f"PerSample's function returned {type(result).__name__}. It must return the "
                "sample, a dict."
            )
        return result


def _namer(batch: WorkingBatch) -> Namer:
    """Names a sample by its file where that is still known, and else by its row."""
    for field in batch.pixel_fields():
        if None in (lazy := batch.fields[field]).shape:
            return lazy.name  # type: ignore[no-any-return]
    index = batch.fields.get("index")
    return lambda i: f"sample {i}" if index is None else f"row {index[i]}"


def _with_channels(field: str, value: Any, batch: WorkingBatch) -> Any:
    """A grey PIL image has no axis of channels, without which it would no longer be an image."""
    is_image = isinstance(value, Image.Image) and batch.kind(field) != Kind.MASK
    return np.atleast_3d(np.asarray(value)) if is_image else value


def _has_rows(value: object, count: int) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0 and len(value) == count
    return isinstance(value, list | tuple) and len(value) == count


def _stacked(field: str, values: list[Any], name: Namer) -> Any:
    """An array; a list for text and other objects; or a LazyBatch for pixels of mixed sizes."""
    if isinstance(values[0], str | bytes):
        return values
    arrays = [np.asarray(value) for value in values]
    if any(array.dtype.kind in "OUS" for array in arrays):
        return values
    first = arrays[0]

    def form(array: np.ndarray[Any, Any]) -> object:  # what may not differ between samples
        shape = array.shape
        return array.dtype, array.ndim, (*shape[:-3], shape[-1]) if array.ndim in (3, 4) else shape

    for i, array in enumerate(arrays):
        if form(array) != form(first):
            problem = (
                f"PerSample's function returned {field!r} as {first.dtype} {first.shape} for "
                f"{name(0)}, but as {array.dtype} {array.shape} for {name(i)}."
            )
            remedy = "Return one dtype and shape. Only images (H, W, C) may differ, in H and W."
            raise ValueError(Message(problem, remedy))
    if all(array.shape == first.shape for array in arrays):
        return np.stack(arrays)
    return from_samples(arrays, name)
