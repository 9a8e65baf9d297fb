"""The input noise of denoising models such as Neural EM."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.rng import Rng
from pixfeed._kernels.uniform_noise import corrupt
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.layout import by_plane, empty_pixels
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.spec import FLOAT32, Kind
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import check_names, one_of, real_number
from pixfeed._util.dtypes import is_float


@dataclass(frozen=True)
class Corrupt(BuiltIn):
    """Adds `noisy`: `image` with each value of each frame changed with probability `p`.

    The image is floats from 0 to 1, uint8 from 0 to 255, or bool. `image` stays clean.

    >>> transforms = [pf.Normalize(range=(0, 1)), pf.Corrupt("uniform", 0.2)]
    >>> batch = pf.Loader(data, 64, transforms=transforms).at(0)
    >>> print((batch["noisy"] != batch["image"]).mean().round(2))
    0.2

    Args:
        noise: "bitflip" turns x into white - x. "uniform" replaces it by a uniform draw: any byte
            for uint8, else a float32 in [0, 1).
        p: The share of values that change.
        field: The field to corrupt.
    """

    noise: Literal["bitflip", "uniform"]
    p: float = 0.2
    _: KW_ONLY
    field: str = "image"

    def __post_init__(self) -> None:
        one_of("noise", self.noise, ("bitflip", "uniform"))
        real_number("p", self.p, 0, 1)
        check_names(field=self.field)

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        batch.refuse_rounded(self.field, "Corrupt")
        given = batch.rows(self.field, "Corrupt")
        is_pixels = isinstance(batch.fields[self.field], LazyBatch)
        if is_pixels and batch.kind(self.field) == Kind.MASK and given.dtype.kind in "iu":
            raise ValueError(f"{self.field!r} is a mask of ids. Give Corrupt an image as field=.")
        self._check_range(given)

        planar, replace = is_pixels and batch.planar, self.noise == "uniform"
        keeps_dtype = given.dtype == np.uint8 or (given.dtype == bool and not replace)
        dtype = given.dtype if keeps_dtype else FLOAT32
        clean = given.astype(dtype, order="K" if planar else "C", copy=False)
        noisy = empty_pixels(batch.allocate, clean.shape, dtype, planar)
        source, out = (
            by_plane(each, planar).view(np.uint8 if keeps_dtype else FLOAT32)
            for each in (clean, noisy)
        )
        white = 255 if dtype == np.uint8 else 1
        corrupt(rng._next_stream(), source, float(self.p), white, replace, out)
        if replace:
            rng._next_stream()  # the kernel has used this call too
        kind = Kind.IMAGE if is_pixels else Kind.PLAIN
        batch.add_like(self.field, "noisy", noisy, "Corrupt", kind)

    def _check_range(self, values: NDArray[Any]) -> None:
        if values.dtype == np.uint8:
            if values.max(initial=0) == 1:
                raise ValueError(
                    f"Corrupt takes 255 for white, but {self.field!r} holds only 0 and 1. Put "
                    "pf.Normalize(range=(0, 1), source_range=(0, white)) before it."
                )
        elif is_float(values.dtype):
            low, high = values.min(initial=1), values.max(initial=0)
            if not (low >= 0 and high <= 1):
                raise ValueError(
                    f"Corrupt needs floats from 0 to 1, but {self.field!r} runs from "
                    f"{values.min()} to {values.max()}. Put pf.Normalize(range=(0, 1)) before it; "
                    "any other scaling goes after it."
                )
        elif values.dtype != bool:
            raise ValueError(
                f"Corrupt needs floats, uint8 or bool, but {self.field!r} is {values.dtype}. Put "
                "pf.Normalize(range=(0, 1), source_range=(black, white)) before it."
            )
