"""EDM2's latents: for each image a .npy file of (C, H, W), the means then the deviations."""

import contextlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import DenseColumn
from pixfeed._formats.arrays.npy import HEADER_LIMIT, read_header
from pixfeed._io.byte_rows import ByteRows
from pixfeed._kernels.gather import gather
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.digest import digest, evenly_spaced
from pixfeed._util.errors import BadRowError, DataError

_PROBED_ROWS = 8


class MomentsColumn(DenseColumn):
    """The shape and dtype are inferred from up to eight rows."""

    def __init__(self, members: ByteRows) -> None:
        self._members = members
        headers = []
        for row in evenly_spaced(len(members), _PROBED_ROWS)[:, None]:
            with contextlib.suppress(DataError):  # reported when it is read
                headers.append(self._header(members.read(row)[0], int(row[0])))
        if not headers:  # this raises
            headers.append(self._header(members.read(np.zeros(1, np.int64))[0], 0))
        self._start, self._shape, dtype = max(headers, key=headers.count)
        channels, height, width = self._shape
        super().__init__(FieldSpec((1, 2, height, width, channels // 2), dtype, Kind.LATENT))

    def __len__(self) -> int:
        return len(self._members)

    def name(self, row: int) -> str:
        return self._members.name(row)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        *_, height, width, channels = self.spec.shape
        planes = np.empty((len(rows), 2, channels, height, width), out.dtype)
        places = planes.reshape(len(rows), math.prod(self._shape)).view(np.uint8)
        for row, data, place in zip(rows.tolist(), self._members.read(rows), places, strict=True):
            if (
                len(data) != len(self._start) + len(place)
                or data[: len(self._start)] != self._start
            ):
                _, shape, dtype = self._header(data, row)
                if (shape, dtype) != (self._shape, out.dtype):
                    raise BadRowError(
                        f"{self.name(row)} is {dtype} {shape}, but others are {out.dtype} "
                        f"{self._shape}. Encode it again, or remove it."
                    )
            place[:] = data[-len(place) :]
        gather(planes.transpose(0, 1, 3, 4, 2), np.arange(len(rows), dtype=np.int64), out[:, 0])

    def fingerprint(self) -> str:
        return digest(self._members.fingerprint(), "moments")

    def source_version(self) -> str:
        return self._members.source_version()

    def _header(self, data: memoryview, row: int) -> tuple[bytes, tuple[int, ...], np.dtype[Any]]:
        try:
            shape, fortran, dtype, size = read_header(bytes(data[:HEADER_LIMIT]), self.name(row))
        except DataError as error:
            raise BadRowError(str(error)) from error
        is_floats = dtype in (np.dtype(np.float32), np.dtype(np.float16)) and not fortran
        if not is_floats or len(shape) != 3 or shape[0] % 2 or 0 in shape:
            raise BadRowError(
                f"{self.name(row)} is {dtype} {shape}. Save means and deviations as one C-ordered "
                "float32 or float16 array of (2 x channels, height, width)."
            )
        if len(data) != size + math.prod(shape) * dtype.itemsize:
            raise BadRowError(f"{self.name(row)} is cut off or too long. Copy or write it again.")
        return bytes(data[:size]), shape, dtype
