"""Finds the plain JPEG files of a batch, which can be decoded without further checks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.jit import kernel, reads, writes

_BASELINE, _EXTENDED, _HUFFMAN, _SCAN, _APP1 = 0xC0, 0xC1, 0xC4, 0xDA, 0xE1


def plain_jpeg_shapes(
    data: NDArray[np.uint8], starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Each file's height, width and components, or zeros unless it is plain.

    A plain file is not progressive, and has 8 bits, a well-formed header, and no metadata that
    could rotate the image.
    """
    shapes = np.zeros((len(starts), 3), np.int64)
    _scan(data, starts, stops, shapes)
    return shapes


@kernel(
    reads(np.uint8),
    reads(np.int64, strided=True),
    reads(np.int64, strided=True),
    writes(np.int64, 2),
    hold_gil=True,
)
def _scan(data: Any, starts: Any, stops: Any, shapes: Any) -> None:
    for i in range(len(starts)):
        at, frame = starts[i] + 2, 0
        while at + 10 <= stops[i] and data[at] == 0xFF:
            marker = data[at + 1]
            if marker == _SCAN and frame:
                shapes[i, 0] = data[frame + 5] << 8 | data[frame + 6]
                shapes[i, 1] = data[frame + 7] << 8 | data[frame + 8]
                shapes[i, 2] = data[frame + 9]
                break
            if _BASELINE <= marker <= _EXTENDED and not frame and data[at + 4] == 8:
                frame = at
            elif marker != _HUFFMAN and (marker <= _SCAN or marker == _APP1 or marker == 0xFF):
                break
            at += 2 + np.int64(data[at + 2] << 8 | data[at + 3])
