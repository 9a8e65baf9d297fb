"""The few array operations that a Schedule needs, for each framework.

No framework is imported: an array can belong only to one that its owner has imported already.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Backend:
    """NumPy's operations, which the frameworks override. A dtype is given by its name."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def array(self, values: Any, like: Any = None) -> Any:
        """This framework's array, where it can meet `like`."""
        return np.asarray(values)

    def dtype(self, array: Any) -> str:
        return str(array.dtype.name)

    def cast(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype, copy=False)

    def on_host(self, array: Any) -> NDArray[Any] | None:
        """The values, unless they are traced or reading them would wait for an accelerator."""
        return np.asarray(array)

    def take(self, table: Any, rows: Any, count: int) -> Any:
        """`table[rows]`, with row `count` for any that is not in range(count)."""
        rows = rows.astype(np.int64)
        return table[np.where((rows >= 0) & (rows < count), rows, count)]


class _Torch(Backend):
    def array(self, values: Any, like: Any = None) -> Any:
        tensor = self._module.as_tensor(values)
        if like is None:
            return tensor
        return tensor.to(like.device, non_blocking=like.is_cuda)

    def dtype(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def cast(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(self._module, dtype))

    def on_host(self, array: Any) -> NDArray[Any] | None:
        if self._module.compiler.is_compiling() or not array.is_cpu:
            return None
        try:
            return np.asarray(array)
        except RuntimeError:  # under vmap, a tensor has no memory of its own
            return None

    def take(self, table: Any, rows: Any, count: int) -> Any:
        rows = rows.to(table.device).long()
        rows = self._module.where((rows >= 0) & (rows < count), rows, count)
        return table[rows[None]][0]  # an index with no axes would be read on the host


class _Jax(Backend):
    def array(self, values: Any, like: Any = None) -> Any:
        return self._module.numpy.asarray(values)

    def on_host(self, array: Any) -> NDArray[Any] | None:
        if isinstance(array, self._module.core.Tracer) or not array.is_fully_addressable:
            return None
        return np.asarray(array) if all(d.platform == "cpu" for d in array.devices()) else None

    def take(self, table: Any, rows: Any, count: int) -> Any:
        rows = rows.astype(int)
        jax = self._module
        rows = jax.numpy.where((rows >= 0) & (rows < count), rows, count)
        sharding = jax.typeof(rows).sharding
        if not any(sharding.spec):
            return table[rows]
        # On the explicit axes of `jax.make_mesh`, a lookup must say how its result is sharded.
        spec = jax.sharding.PartitionSpec(*sharding.spec, None)
        return table.at[rows].get(out_sharding=jax.sharding.NamedSharding(sharding.mesh, spec))


class _TensorFlow(Backend):
    def array(self, values: Any, like: Any = None) -> Any:
        return self._module.convert_to_tensor(values)

    def cast(self, array: Any, dtype: str) -> Any:
        return self._module.cast(array, dtype)

    def on_host(self, array: Any) -> NDArray[Any] | None:
        if self._module.is_symbolic_tensor(array) or "CPU" not in array.device:
            return None
        return np.asarray(array)

    def take(self, table: Any, rows: Any, count: int) -> Any:
        tf = self._module
        rows, beyond = tf.cast(rows, tf.int64), tf.constant(count, tf.int64)
        return tf.gather(table, tf.where((rows >= 0) & (rows < count), rows, beyond))


def backend_of(*arrays: Any) -> Backend:
    """That of the first array that belongs to a framework, or else NumPy's."""
    torch, jax, tf = (sys.modules.get(name) for name in ("torch", "jax", "tensorflow"))
    for array in arrays:
        if isinstance(array, np.ndarray):
            continue
        if torch is not None and isinstance(array, torch.Tensor):
            return _Torch(torch)
        if jax is not None and isinstance(array, jax.Array):
            return _Jax(jax)
        if tf is not None and tf.is_tensor(array):
            return _TensorFlow(tf)
    return Backend(np)
