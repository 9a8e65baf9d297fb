"""`finish="device"`: pixels that the framework computes after the batch has been handed over."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.sources import Array, Source, row_number
from pixfeed._transforms.spec import Rows


@dataclass(frozen=True, eq=False)
class Deferred:
    """Stands for `function(*arguments)`, a tensor in the layout that the Loader delivers.

    An argument is another Deferred, or an array with a row for each sample. Those arrays cross to
    the device with the batch, so that nothing is copied while the consumer waits.
    """

    shape: tuple[int, ...]  # with the channels last, as for all pixels
    dtype: np.dtype[Any]
    function: Callable[..., Any]
    arguments: tuple["Deferred | Array", ...]

    def then(
        self, dtype: np.dtype[Any], function: Callable[..., Any], *others: "Deferred | Array"
    ) -> "Deferred":
        return Deferred(self.shape, dtype, function, (self, *others))

    def as_batch(self) -> LazyBatch:
        return LazyBatch(DeferredRows(self), np.arange(self.shape[0], dtype=np.int64))


class DeferredRows(Source):
    """Lets the transforms that are left check and edit a Deferred as they do any pixels."""

    def __init__(self, values: Deferred) -> None:
        super().__init__(values.shape[1:], values.dtype, row_number)
        self.values = values

    def read_into(self, rows: Rows, out: Array) -> None:
        raise ValueError(
            'With finish="device", a transform of labels or captions cannot read an image. Leave '
            "out finish=, or choose another field=."
        )


def with_inputs(batch: dict[str, Any]) -> dict[str, Any]:
    """The batch and the arrays that its Deferred fields need, for a Handoff."""
    return batch | {_key(array): array for array in _inputs(batch.values())}


def finished(batch: dict[str, Any]) -> dict[str, Any]:
    """Computes the Deferred fields of a batch that was handed over `with_inputs`."""
    inputs, results = set(map(_key, _inputs(batch.values()))), dict[Deferred, Any]()
    return {
        name: _result(value, batch, results) if isinstance(value, Deferred) else value
        for name, value in batch.items()
        if name not in inputs
    }


def _result(value: Deferred | Array, batch: dict[str, Any], results: dict[Deferred, Any]) -> Any:
    if not isinstance(value, Deferred):
        return batch[_key(value)]
    if value not in results:
        results[value] = value.function(*(_result(a, batch, results) for a in value.arguments))
    return results[value]


def _inputs(values: Any) -> Iterator[Array]:
    for value in values:
        if isinstance(value, Deferred):
            yield from (each for each in value.arguments if isinstance(each, np.ndarray))
            yield from _inputs(value.arguments)


def _key(array: Array) -> str:
    return f"input {id(array)}"
