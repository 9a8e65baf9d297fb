"""TensorFlow."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from pixfeed._transforms.frameworks.handoff import Handoff, is_numeric, shareable
from pixfeed._util.dtypes import is_bfloat16

_ALIGNMENT = 64  # bytes; TensorFlow's kernels abort the process on a tensor that has less


class ToTensorFlow(Handoff):
    """Tensors on the CPU, which share the memory of every array that is aligned."""

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch | {name: to_tensor(v) for name, v in batch.items() if is_numeric(v)}


def to_tensor(value: object) -> Any:
    with tf.device("CPU"):
        return _shared(value) if is_numeric(value) else tf.convert_to_tensor(value)


def _shared(values: NDArray[Any]) -> Any:
    if is_bfloat16(values.dtype):  # NumPy does not export ml_dtypes
        return tf.bitcast(_shared(values.view(np.int16)), tf.bfloat16)
    values = shareable(values)
    if values.ctypes.data % _ALIGNMENT or values.size < _ALIGNMENT:
        return tf.convert_to_tensor(values)
    return tf.experimental.dlpack.from_dlpack(values.__dlpack__())
