"""A loader's batches as a `tf.data.Dataset`. Importing this imports TensorFlow."""

import atexit
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from pixfeed._loader.plans.steps import Batcher
from pixfeed._transforms.base import Batch
from pixfeed._transforms.chain import Chain
from pixfeed._transforms.frameworks.handoff import PIXEL_AXES
from pixfeed._transforms.frameworks.tensorflow import to_tensor

_EXIT_TIMEOUT = 5.0  # seconds for a batch that is being fetched
_EXIT_GRACE = 0.5  # and for tf.data to notice the end

_exiting = threading.Event()
_open_loops: "weakref.WeakSet[Any]" = weakref.WeakSet()


def tf_dataset(
    loader: Iterable[Batch],
    example: Batch,
    epoch: int,
    find_batcher: Callable[[], Batcher],
    chain: Chain,
    parts: tuple[Any, Any, Any],
) -> Any:
    """`example` is the first batch of the loader's current `epoch`.

    `parts` are the inputs, target and weight: each None, a field's name or a nest of names.
    """
    batcher = find_batcher()
    names = _structure(example, *parts)
    spec = tf.nest.map_structure(lambda name: _spec(_tensor(example, name), batcher, chain), names)
    steps = None if batcher.endless or batcher.batch_size_varies else batcher.steps_in(epoch)

    elements = _Elements(loader, names, steps, find_batcher)
    dataset = tf.data.Dataset.from_generator(elements.start, output_signature=spec)
    if batcher.endless:
        dataset = dataset.repeat()  # which says that it is infinite
    elif steps is not None:
        # Unless Keras is told the length, it cuts every epoch to that of the first. A resumed epoch
        # is short, which `assert_cardinality` would refuse. `repeat` can end, at an empty loop.
        dataset = dataset.repeat().take(steps)

    options = tf.data.Options()
    # With either of these, the position would run ahead of training.
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    if batcher.world_size > 1:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)


class _Elements:
    """Under `repeat`, a finished loop is followed by an empty one, which ends the repeat."""

    def __init__(
        self,
        loader: Iterable[Batch],
        names: Any,
        steps: int | None,
        find_batcher: Callable[[], Batcher],
    ) -> None:
        self._loader = loader
        self._names = names
        self._find_batcher = find_batcher
        self._batcher = find_batcher()
        self._repeated = self._batcher.endless or steps is not None
        self._ran_out = False

    def start(self) -> Iterator[Any]:
        _open_loops.add(elements := self._generate())
        return elements

    def _generate(self) -> Iterator[Any]:
        if self._find_batcher().world_size != self._batcher.world_size:
            raise ValueError(
                "The world size has changed. Call tf_dataset once the job has started."
            )
        ran_out, self._ran_out = self._ran_out, False
        batch = None
        for batch in () if ran_out or _exiting.is_set() else self._loader:
            yield self._element(batch)
            if _exiting.is_set():
                break
        self._ran_out = self._repeated and batch is not None

    def _element(self, batch: Batch) -> Any:
        return tf.nest.map_structure(lambda name: _tensor(batch, name), self._names)


@atexit.register
def _end_loops() -> None:
    """A thread of a user's `prefetch` that calls into an exiting interpreter hangs the process."""
    _exiting.set()
    if loops := list(_open_loops):
        deadline = time.monotonic() + _EXIT_TIMEOUT
        while any(each.gi_running for each in loops) and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(_EXIT_GRACE)


def _structure(example: Batch, inputs: Any, target: Any, weight: Any) -> Any:
    if weight is not None and target is None:
        raise ValueError("weight= needs a target. Give tf_dataset one.")
    inputs = {name: name for name in example} if inputs is None else inputs
    parts = tuple(_nest(part, example) for part in (inputs, target, weight) if part is not None)
    # Keras would take a bare tuple of inputs for (inputs, target).
    return parts if len(parts) > 1 or isinstance(parts[0], tuple) else parts[0]


def _nest(names: Any, example: Batch) -> Any:
    if isinstance(names, Mapping) and names:
        return {key: _nest(value, example) for key, value in names.items()}
    if isinstance(names, list | tuple) and names:
        return tuple(_nest(value, example) for value in names)
    if not (isinstance(names, str) and names in example):
        raise ValueError(
            f"tf_dataset takes names of fields, not {names!r}. A batch has {', '.join(example)}."
        )
    return names


def _tensor(batch: Batch, name: str) -> Any:
    value = batch[name]
    try:
        return value if tf.is_tensor(value) else to_tensor(value)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The field {name!r} cannot be a tensor. Give tf_dataset the names of those you need."
        ) from error


def _spec(example: Any, batcher: Batcher, chain: Chain) -> Any:
    shape = example.shape.as_list()
    if shape and _rows_vary(batcher):
        shape[0] = None
        if chain.is_time_major and shape[2:3] == [1]:  # (T, B, 1, ...), or a field that looks so
            shape[1] = None
    if len(shape) >= PIXEL_AXES and _sizes_vary(batcher):
        for axis in (-2, -1) if chain.channels_first else (-3, -2):
            shape[axis] = None
    return tf.TensorSpec(shape, example.dtype)


def _rows_vary(batcher: Batcher) -> bool:
    """After a resume with another size, even a size that divides the epoch can end short."""
    return (batcher.last == "keep" and not batcher.endless) or batcher.batch_size_varies


def _sizes_vary(batcher: Batcher) -> bool:
    return bool(batcher.buckets or (batcher.levels and batcher.levels.size_varies))
