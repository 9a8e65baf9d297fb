"""Checks what an encoder returned, and turns it into NumPy rows with channels last."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._image.axes import plausible_layouts, rearranged
from pixfeed._transforms.frameworks.handoff import is_torch
from pixfeed._util.dtypes import dtype_named, is_bfloat16
from pixfeed._util.errors import DataError

_WRAPPERS = ("latent_dist", "latents", "latent")  # what diffusers' encoders keep their result in
_STORED_FLOATS = ("float32", "float16", "bfloat16")
_CHANNELS_LAST = {4: "NHWC", 5: "NTHWC"}  # by the number of axes
_CHANNELS_FIRST = {4: "NCHW", 5: "NCTHW"}


class Output(NamedTuple):
    values: NDArray[Any]  # for latents, the second axis holds the mean and any deviation
    axes: str = ""
    lengths: NDArray[np.int64] | None = None  # of ragged rows, which lie end to end in `values`


class Reading(NamedTuple):
    """Describes a batch that the encoder was given, in order to check its result."""

    field: str
    names: Sequence[str]  # of its rows
    size: tuple[int, int] | None  # of its images; None for text and other plain values
    axes: str | None  # as the user gave them
    axes_before: Mapping[str, str]  # by output, as earlier batches had them

    def outputs(self, returned: object) -> dict[str, Output]:
        returned = _unwrapped(returned)
        named = dict(returned) if isinstance(returned, Mapping) else {self.field: returned}
        stays = bool(named) and self.size is None  # text may stay beside its embeddings
        if not (self.field in named or stays) or not all(isinstance(n, str) for n in named):
            raise self._error(
                f"a dict of {', '.join(map(repr, named)) or 'nothing'}",
                f"Return one array, or a dict of fields of which one is {self.field!r}",
            )
        read = self._plain if self.size is None else self._latent
        return {name: read(name, _unwrapped(named[name])) for name in sorted(named)}

    def _plain(self, name: str, returned: object) -> Output:
        if isinstance(returned, tuple):
            raise self._error(
                "a tuple", f'Name its parts, as in {{{self.field!r}: states, "mask": mask}}'
            )
        if isinstance(returned, list):
            return self._ragged(returned)
        return Output(self._finite(self._array(returned)))

    def _ragged(self, returned: list[Any]) -> Output:
        rows = [row for row in map(_to_numpy, returned) if row is not None and row.ndim]
        kinds = {(row.shape[1:], row.dtype) for row in rows}
        if not len(rows) == len(returned) == len(self.names) or len(kinds) > 1:
            raise self._error(
                f"a list of {len(returned)}",
                f"Return one array, or {len(self.names)} that differ only in their length",
            )
        shape, dtype = kinds.pop()
        if 0 in shape or not (dtype.kind in "biuf" or is_bfloat16(dtype)):
            raise self._error(f"tokens of {dtype} {shape}", "Return arrays of numbers")
        for number, row in enumerate(rows):
            if row.size:
                self._replace(names=self.names[number:])._finite(row[np.newaxis])
        values = np.concatenate(rows).astype(dtype.newbyteorder("="), copy=False)
        return Output(values, lengths=np.array([len(row) for row in rows], np.int64))

    def _latent(self, name: str, returned: object) -> Output:
        parts = _moments(returned)
        moments = [self._array(part) for part in parts]
        if len(moments) not in (1, 2) or len({each.shape for each in moments}) > 1:
            shapes = " and ".join(str(each.shape) for each in moments)
            raise self._error(f"a tuple of {shapes}", "Return a mean and a deviation of one shape")
        dtypes = {each.dtype for each in moments}
        is_tokens = len(moments) == 1 and moments[0].dtype.kind in "biu"
        if len(dtypes) > 1 or not (is_tokens or moments[0].dtype.name in _STORED_FLOATS):
            with np.errstate(over="ignore"):  # reported below
                moments = [each.astype(np.float32) for each in moments]
        for each in moments:
            self._finite(each)
        if len(moments) == 2 and (negative := _by_row(moments[1] < 0)).any():
            raise self._error(
                "a negative deviation",
                "If that is a log-variance, return exp(logvar / 2)",
                int(negative.argmax()),
            )
        axes = ""
        if moments[0].ndim >= 4:
            is_diffusers = hasattr(returned, "logvar") and is_torch(parts[0])
            axes = self._axes(name, moments[0].shape, is_diffusers)
            moments = [rearranged(each, axes, _CHANNELS_LAST[len(axes)]) for each in moments]
        return Output(np.stack(moments, axis=1), axes)

    def _axes(self, name: str, shape: tuple[int, ...], is_diffusers: bool) -> str:
        """The known layout, or else the only one that keeps the aspect ratio of the images."""
        if len(shape) not in _CHANNELS_LAST:
            raise self._error(f"the shape {shape}", "Return at most five axes")
        first, last = _CHANNELS_FIRST[len(shape)], _CHANNELS_LAST[len(shape)]
        for axes in self.axes, self.axes_before.get(name), first if is_diffusers else None:
            if axes and len(axes) == len(shape):
                return axes
        fitting = plausible_layouts(shape, self.size) if len(shape) == 4 else []
        if len(fitting) != 1:
            raise self._error(
                f"the shape {shape}, whose channels are ambiguous,",
                f'Say which it is, as in axes="{first}" or axes="{last}"',
            )
        return "N" + fitting[0]

    def _array(self, returned: object) -> NDArray[Any]:
        values = _to_numpy(returned)
        if values is None or not (values.dtype.kind in "biuf" or is_bfloat16(values.dtype)):
            what = type(returned).__name__ if values is None else f"an array of {values.dtype}"
            raise self._error(what, "Return an array of numbers, or a tuple (mean, deviation)")
        if values.shape[:1] != (len(self.names),) or not values.size:
            raise self._error(
                f"the shape {values.shape}", f"Return {len(self.names)} rows, one for each given"
            )
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def _finite(self, values: NDArray[Any]) -> NDArray[Any]:
        if (bad := _by_row(~np.isfinite(values))).any():
            remedy = "Run it in float32 or bfloat16" if values.dtype == np.float16 else "Fix it"
            raise self._error(
                "NaN or infinity", f"{remedy}, or leave the row out", int(bad.argmax())
            )
        return values

    def _error(self, what: str, remedy: str, row: int | None = None) -> DataError:
        batch = f"the batch of {len(self.names)} that starts with {self.names[0]}"
        where = batch if row is None else self.names[row]
        return DataError(f"The encoder returned {what} for {where}. {remedy}.")


def _unwrapped(returned: Any) -> Any:
    if isinstance(returned, tuple) and len(returned) == 1:
        return returned[0]
    return next((getattr(returned, n) for n in _WRAPPERS if hasattr(returned, n)), returned)


def _moments(returned: Any) -> tuple[Any, ...]:
    if isinstance(returned, tuple):
        return returned
    is_distribution = hasattr(returned, "std") and not callable(getattr(returned, "mean", len))
    return (returned.mean, returned.std) if is_distribution else (returned,)


def _to_numpy(values: Any) -> NDArray[Any] | None:
    """A copy, since an encoder may reuse its buffer."""
    if is_torch(values):
        values = values.detach().cpu()
        if str(values.dtype) == "torch.bfloat16":
            return np.array(values.float().numpy(), dtype_named("bfloat16"))
    return np.asarray(values).copy() if hasattr(values, "__array__") else None


def _by_row(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(flags.reshape(len(flags), -1).any(axis=1))
