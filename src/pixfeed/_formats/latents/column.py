"""Arrays of another trainer's, as the latents that a Loader draws from."""

from collections.abc import Sequence

import numpy as np

from pixfeed._dataset.columns.column import Column, WrapperColumn
from pixfeed._io.files import ByteRanges
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.executor import interleave
from pixfeed._transforms.lazy.sources import Array
from pixfeed._transforms.spec import FLOAT32, FieldSpec, Kind, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import BadRowError, DataError, Message

FORMS = "values", "mean-std", "mean-logvar"
_LOGVAR_RANGE = -30.0, 20.0  # to which diffusers and MAR clamp it


class TrainerLatentColumn(WrapperColumn):
    """`mirrors` has the latents of the images, and perhaps of their mirrors, channels last."""

    def __init__(self, mirrors: Sequence[Column], form: str, source: str) -> None:
        (*sides, channels), dtype = mirrors[0].spec[:2]
        moments = 1 if form == "values" else 2
        if channels % moments:
            problem = f"The latents of {source} have {channels} channels, which are not two halves."
            raise DataError(
                Message(problem, "If they are draws, give {latents}.", latents="values")
            )
        is_kept = dtype.name in ("float16", "bfloat16") and form != "mean-logvar"
        is_tokens = dtype.kind in "biu" and form == "values"
        shape = len(mirrors), moments, *sides, channels // moments
        spec = FieldSpec(shape, dtype if is_kept or is_tokens else FLOAT32, Kind.LATENT)
        super().__init__(mirrors[0], spec)
        self.children, self._form = tuple(mirrors), form

    def fetch(self, rows: Rows) -> LazyBatch:
        if not self.buckets:
            return self._fetch_alike(rows)
        parts = [(at, self._fetch_alike(rows[at])) for _, at, _ in self.buckets.split(rows)]
        if len(parts) == 1:
            return parts[0][1]
        return interleave(parts, self.spec.dtype, lambda place: self.name(int(rows[place])))

    def byte_ranges(self, rows: Rows) -> list[ByteRanges]:
        return [each for child in self.children for each in child.byte_ranges(rows)]

    def fingerprint(self) -> str:
        return digest(*(child.fingerprint() for child in self.children), self._form)

    def source_version(self) -> str:
        return Column.source_version(self)

    def _fetch_alike(self, rows: Rows) -> LazyBatch:
        stored = [child.read(rows) for child in self.children]
        _, moments, *_, channels = self.spec.shape
        shape = len(rows), len(stored), moments, *stored[0].shape[1:-1], channels
        out = np.empty(shape, self.spec.dtype)
        for mirror, values in enumerate(stored):
            out[:, mirror, 0] = values[..., :channels]
            if moments == 2:
                out[:, mirror, 1] = self._deviations(values[..., channels:], rows)
        for bad in rows[~np.isfinite(out).reshape(len(rows), -1).all(axis=1)].tolist():
            raise BadRowError(
                f"{self.name(bad)} has NaN or infinity. Encode it again, or remove it."
            )
        return LazyBatch.of(out)._replace(owned=False)

    def _deviations(self, values: Array, rows: Rows) -> Array:
        if self._form == "mean-logvar":  # in float64, which rounds to the same float32 on any CPU
            return np.asarray(np.exp(values.astype(np.float64).clip(*_LOGVAR_RANGE) / 2))
        for bad in rows[(values < 0).reshape(len(rows), -1).any(axis=1)].tolist():
            problem = f"{self.name(bad)} has a negative deviation."
            remedy = "If that half holds log-variances, give {latents}."
            raise DataError(Message(problem, remedy, latents="mean-logvar"))
        return values
