"""JAX. Nothing here starts its back end before the first batch is made."""

from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, SingleDeviceSharding
from numpy.typing import NDArray

from pixfeed._transforms.frameworks.handoff import (
    PIXEL_AXES,
    Handoff,
    Shards,
    is_numeric,
    shareable,
)


def to_jax(device: Any) -> Handoff:
    if isinstance(device, NamedSharding):
        return ToSharding(device)
    if not isinstance(device, jax.Device | SingleDeviceSharding | None):
        raise TypeError(
            'With to="jax", device must be one of jax.local_devices() or a NamedSharding, not '
            f"{device!r}."
        )
    if isinstance(device, jax.Device) and not SingleDeviceSharding(device).is_fully_addressable:
        raise ValueError(f"{device!r} belongs to another process. Give one of jax.local_devices().")
    return ToJax(device)


class ToJax(Handoff):
    """On the CPU, JAX shares an aligned array's memory, and keeps it alive while it reads it."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        arrays = {
            name: _narrowed(name, shareable(value))
            for name, value in batch.items()
            if is_numeric(value)
        }
        return batch | dict(zip(arrays, self._put(arrays), strict=True))

    def _put(self, arrays: dict[str, NDArray[Any]]) -> list[jax.Array]:
        return list(jax.device_put(list(arrays.values()), self._device))


class ToSharding(ToJax):
    """Global arrays, of which this process gives the rows that its own devices hold."""

    def __init__(self, sharding: NamedSharding) -> None:
        self._by_pixels = sharding
        self._by_rows = _with_spec(sharding, *tuple(sharding.spec)[:1])
        self._whole = _with_spec(sharding)
        length = sharding.mesh.size  # any way to cut the rows divides it
        [size] = self._by_rows.shard_shape((length,))
        held = self._by_rows.addressable_devices_indices_map((length,)).values()
        own = sorted({(index[0].start or 0) // size for index in held if index})
        if not own:
            raise ValueError("The sharding has none of this process's devices. Give one that has.")
        self.shards = Shards(length // size, tuple(own), not sharding.is_fully_addressable)

    def _put(self, arrays: dict[str, NDArray[Any]]) -> list[jax.Array]:
        return [self._global(name, values) for name, values in arrays.items()]

    def _global(self, name: str, values: NDArray[Any]) -> Any:
        sharding, shape = self._whole, values.shape
        if values.ndim:
            sharding = self._by_pixels if values.ndim >= PIXEL_AXES else self._by_rows
            size, rest = divmod(len(values), len(self.shards.own))
            if rest:
                raise ValueError(
                    f"The field {name!r} has {len(values)} rows, which this process's "
                    f"{len(self.shards.own)} shards cannot share. Give it one for each sample."
                )
            shape = (size * self.shards.total, *values.shape[1:])
        return jax.make_array_from_process_local_data(sharding, values, shape)  # type: ignore[no-untyped-call]


def _with_spec(sharding: NamedSharding, *axes: Any) -> NamedSharding:
    spec = PartitionSpec(*axes)  # type: ignore[no-untyped-call]
    return NamedSharding(sharding.mesh, spec, memory_kind=sharding.memory_kind)


def _narrowed(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """In the dtype that JAX would give it. JAX itself wraps or overflows without a word."""
    if (
        values.itemsize < 8
        or (dtype := jax.dtypes.canonicalize_dtype(values.dtype)) == values.dtype
    ):
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(dtype)
    lost = narrow != values if dtype.kind in "iu" else np.isinf(narrow) & np.isfinite(values)
    if lost.any():
        raise ValueError(
            f"The field {name!r} holds {values[lost][0]}, which does not fit JAX's {dtype}. Call "
            'jax.config.update("jax_enable_x64", True), or drop the field in a transform.'
        )
    return narrow
