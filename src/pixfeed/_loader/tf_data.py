"""A loader's batches as a `tf.data.Dataset`. Importing this imports TensorFlow."""

import atexit
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from pixfeed._loader.plans.steps import Stepper
from pixfeed._transforms.base import Batch
from pixfeed._transforms.chain import Chain
from pixfeed._transforms.frameworks.handoff import PIXEL_AXES
from pixfeed._transforms.frameworks.tensorflow import to_tensor

if TYPE_CHECKING:
    from pixfeed._loader.loader import Loader

_PATIENCE_AT_EXIT = 5.0  # seconds for a batch that is being fetched
_WINDING_DOWN = 0.5  # and for tf.data to take note of the end

_exiting = threading.Event()
_open_passes: "weakref.WeakSet[Any]" = weakref.WeakSet()


def tf_dataset(
    loader: "Loader", find_stepper: Callable[[], Stepper], chain: Chain, *parts: Any
) -> Any:
    """`parts` are the inputs, target and weight: each None, a field's name or a nest of names."""
    stepper = find_stepper()
    example = loader.at(loader.epoch * stepper.order.length)
    names = _structure(example, *parts)
    spec = tf.nest.map_structure(lambda name: _spec(_tensor(example, name), stepper, chain), names)
    steps = None if stepper.endless or _has_batch_sizes(stepper) else len(loader)

    elements = _Elements(loader, names, steps, find_stepper)
    dataset = tf.data.Dataset.from_generator(elements.start, output_signature=spec)
    if stepper.endless:
        dataset = dataset.repeat()  # which says that it is infinite
    elif steps is not None:
        # Unless Keras is told the length, it cuts every epoch to that of the first. A resumed epoch
        # is short, which `assert_cardinality` would refuse. `repeat` can end, at an empty pass.
        dataset = dataset.repeat().take(steps)

    options = tf.data.Options()
    # With either of these, the position would run ahead of training.
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    if stepper.world_size > 1:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)


class _Elements:
    """Under `repeat`, a pass that has run out is followed by an empty one."""

    def __init__(
        self, loader: "Loader", names: Any, steps: int | None, find_stepper: Callable[[], Stepper]
    ) -> None:
        self._loader = loader
        self._names = names
        self._find_stepper = find_stepper
        self._stepper = find_stepper()
        self._repeated = self._stepper.endless or steps is not None
        self._ran_out = False

    def start(self) -> Iterator[Any]:
        _open_passes.add(elements := self._generate())
        return elements

    def _generate(self) -> Iterator[Any]:
        if self._find_stepper().world_size != self._stepper.world_size:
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
def _end_passes() -> None:
    """A thread of a user's `prefetch` that calls into an exiting interpreter hangs the process."""
    _exiting.set()
    if passes := list(_open_passes):
        deadline = time.monotonic() + _PATIENCE_AT_EXIT
        while any(each.gi_running for each in passes) and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(_WINDING_DOWN)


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


def _spec(example: Any, stepper: Stepper, chain: Chain) -> Any:
    shape = example.shape.as_list()
    if shape and _rows_vary(stepper):
        shape[0] = None
        if chain.is_time_major and shape[2:3] == [1]:  # (T, B, 1, ...), or a field that looks so
            shape[1] = None
    if len(shape) >= PIXEL_AXES and _sizes_vary(stepper):
        for axis in (-2, -1) if chain.channels_first else (-3, -2):
            shape[axis] = None
    return tf.TensorSpec(shape, example.dtype)


def _has_batch_sizes(stepper: Stepper) -> bool:
    return bool(stepper.levels and stepper.levels.batch_sizes)


def _rows_vary(stepper: Stepper) -> bool:
    """Even a batch size that divides the epoch ends it short, after a resume with another size."""
    return (stepper.last == "keep" and not stepper.endless) or _has_batch_sizes(stepper)


def _sizes_vary(stepper: Stepper) -> bool:
    plan = stepper.levels.plan if stepper.levels else None
    grows = plan is not None and not plan.full_size and (callable(plan.lod) or plan._has_schedule)
    return grows or stepper.lots is not None
