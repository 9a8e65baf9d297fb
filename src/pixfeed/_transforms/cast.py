"""Half precision."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.float16 import round_to_half
from pixfeed._kernels.rng import Rng
from pixfeed._transforms import on_device
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.layout import empty_pixels
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.deferred import Deferred
from pixfeed._transforms.lazy.latents import LazyLatent
from pixfeed._transforms.spec import FLOAT32, Kind
from pixfeed._transforms.working_batch import WorkingBatch, as_batch
from pixfeed._util.arguments import check_names, one_of
from pixfeed._util.buffers import Allocate
from pixfeed._util.dtypes import dtype_named, is_float


@dataclass(frozen=True)
class Cast(BuiltIn):
    """Rounds the float images, latents and noised fields, to nearest even. It belongs last.

    `t`, `sigma`, `weight`, labels and masks keep their dtypes. float64 goes by way of float32.

    >>> transforms = [pf.Normalize(), pf.Diffuse(), pf.Cast("bfloat16")]
    >>> batch = pf.Loader(data, 8, transforms=transforms).at(0)
    >>> batch["noisy"].dtype.name, batch["t"].dtype.name
    ('bfloat16', 'int64')

    Args:
        dtype: "float16", "bfloat16" (in NumPy, that of ml_dtypes) or "float32".
        field: The one field to cast, which may be any floats.
    """

    dtype: Literal["float16", "bfloat16", "float32"]
    _: KW_ONLY
    field: str | None = None

    def __post_init__(self) -> None:
        one_of("dtype", self.dtype, ("float16", "bfloat16", "float32"))
        check_names(field=self.field)

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        dtype = dtype_named(self.dtype)
        names, given = self._names(batch), {}
        for name in names:
            value = batch.fields.get(name)
            if isinstance(value, LazyBatch) and value.scale and value.scaled_dtype == FLOAT32:
                batch.fields[name] = value._replace(scaled_dtype=dtype)  # in the same pass
            else:
                given[name] = batch.operand(name, "Cast")
        made: dict[
            int, NDArray[Any] | Deferred
        ] = {}  # by id: `target` may be the very array of `noise`
        for name, values in given.items():
            if not is_float(values.dtype):
                raise ValueError(
                    f"Cast needs floats, but {name!r} is {values.dtype}. Put pf.Normalize() before "
                    "it, or choose another with field=."
                )
            is_pixels = isinstance(batch.fields[name], LazyBatch)
            if id(values) not in made:
                made[id(values)] = _cast(values, dtype, batch.allocate, is_pixels and batch.planar)
            batch.fields[name] = as_batch(made[id(values)]) if is_pixels else made[id(values)]
        for name in names if dtype != FLOAT32 else ():
            batch.mark(name, rounded=True)

    def _names(self, batch: WorkingBatch) -> list[str]:
        if self.field is not None:
            return [self.field]
        # A user's transform that adds noise leaves no mark, but these names.
        noised = ("noise", "noisy", "target") if "noisy" in batch.fields else ()
        names = [
            name
            for name, value in batch.fields.items()
            if isinstance(value, LazyBatch | LazyLatent | np.ndarray) and is_float(value.dtype)
            if batch.kind(name) in (Kind.IMAGE, Kind.LATENT)
            or (name in batch.specs and batch.specs[name].noised)
            or name in noised
        ]
        if not names:
            raise ValueError(
                "Cast found no float image and no noised field. Put it last, after "
                "pf.Normalize() and any noise, or choose a field with field=."
            )
        return names


def _cast(
    values: NDArray[Any] | Deferred, dtype: np.dtype[Any], allocate: Allocate, planar: bool
) -> NDArray[Any] | Deferred:
    if isinstance(values, Deferred):
        return on_device.cast(values, dtype)
    if values.dtype == dtype:
        return values
    singles = values.astype(FLOAT32, order="K" if planar else "C", copy=False)
    if dtype == FLOAT32:
        return singles
    out = empty_pixels(allocate, values.shape, dtype, planar)
    round_to_half(singles.ravel("K"), out.ravel("K"))  # views, in the order of memory
    return out
