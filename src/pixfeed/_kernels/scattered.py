"""Gathers rows that lie in several arrays, with one copy and one release of the GIL."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._kernels.foreign import call, find_functions
from pixfeed._kernels.jit import kernel, reads, writes

_LIBC = find_functions(None, "memcpy")


def copy_from(addresses: NDArray[np.int64], out: NDArray[Any]) -> bool:
    """Fills each row of `out` from an address that the caller keeps valid. False if it cannot."""
    if _LIBC is None or not out.size or not out.flags.c_contiguous:
        return False
    _copy(_LIBC[0], addresses, out.reshape(len(addresses), -1).view(np.uint8))
    return True


@kernel(np.int64, reads(np.int64), writes(np.uint8, 2))
def _copy(memcpy: Any, addresses: Any, out: Any) -> None:
    for i in range(len(addresses)):
        call(memcpy, (out[i], addresses[i], out.shape[1]))
