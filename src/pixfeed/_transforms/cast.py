"""Half precision."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.halves import round_to_half
from pixfeed._kernels.rng import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.draft import Draft
from pixfeed._transforms.fields import check_names, is_float
from pixfeed._transforms.marks import Noised, Rounded
from pixfeed._transforms.pending import FLOAT32, Pending, empty_pixels
from pixfeed._transforms.undrawn import Undrawn
from pixfeed._util.arguments import one_of
from pixfeed._util.buffers import Allocate
from pixfeed._util.dtypes import dtype_named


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

    def _apply(self, draft: Draft, rng: Rng) -> None:
        dtype = dtype_named(self.dtype)
        names, given = self._names(draft), {}
        for name in names:
            value = draft.fields.get(name)
            if isinstance(value, Pending) and value.scale and value.scaled_to == FLOAT32:
                draft.fields[name] = value._replace(scaled_to=dtype)  # in the same pass
            else:
                given[name] = draft.array(name, "Cast")
        made: dict[int, NDArray[Any]] = {}  # by id: `target` may be the very array of `noise`
        for name, values in given.items():
            if not is_float(values.dtype):
                raise ValueError(
                    f"Cast needs floats, but {name!r} is {values.dtype}. Put pf.Normalize() before "
                    "it, or choose another with field=."
                )
            is_pixels = isinstance(draft.fields[name], Pending)
            if id(values) not in made:
                made[id(values)] = _cast(values, dtype, draft.allocate, is_pixels and draft.planar)
            draft.fields[name] = Pending(made[id(values)]) if is_pixels else made[id(values)]
        if dtype != FLOAT32:
            draft.kinds |= {name: Rounded(draft.kinds.get(name, "plain")) for name in names}

    def _names(self, draft: Draft) -> list[str]:
        if self.field is not None:
            return [self.field]
        # A user's transform that adds noise leaves no mark, but these names.
        noised = ("noise", "noisy", "target") if "noisy" in draft.fields else ()
        names = [
            name
            for name, value in draft.fields.items()
            if isinstance(value, Pending | Undrawn | np.ndarray) and is_float(value.dtype)
            if (kind := draft.kinds.get(name)) in ("picture", "latent")
            or isinstance(kind, Noised)
            or name in noised
        ]
        if not names:
            raise ValueError(
                "Cast found no float image and no noised field. Put it last, after "
                "pf.Normalize() and any noise, or choose a field with field=."
            )
        return names


def _cast(
    values: NDArray[Any], dtype: np.dtype[Any], allocate: Allocate, planar: bool
) -> NDArray[Any]:
    if values.dtype == dtype:
        return values
    singles = values.astype(FLOAT32, order="K" if planar else "C", copy=False)
    if dtype == FLOAT32:
        return singles
    out = empty_pixels(allocate, values.shape, dtype, planar)
    round_to_half(singles.ravel("K"), out.ravel("K"))  # views, in the order of memory
    return out
