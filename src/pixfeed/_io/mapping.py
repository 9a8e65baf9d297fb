"""Maps files into memory. Python's own `mmap` keeps a descriptor open for each."""

import ctypes
import mmap
import os
import sys
import weakref

import numpy as np
from numpy.typing import NDArray

if sys.platform == "win32":

    def map_file(descriptor: int, size: int, writable: bool = False) -> NDArray[np.uint8]:
        """The file's first `size` bytes. The descriptor may then be closed."""
        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        return np.frombuffer(mmap.mmap(descriptor, size, access=access), np.uint8)

else:
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    _libc.mmap.restype = ctypes.c_void_p
    _libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    _FAILED = ctypes.c_void_p(-1).value

    class _Mapping:
        """The base of an array: it is unmapped when the last view is gone."""

        def __init__(self, address: int, size: int, writable: bool) -> None:
            self.__array_interface__ = {
                "version": 3,
                "data": (address, not writable),
                "shape": (size,),
                "typestr": "|u1",
            }
            # Not at exit, when a daemon thread may still be reading.
            weakref.finalize(self, _libc.munmap, address, size).atexit = False

    def map_file(descriptor: int, size: int, writable: bool = False) -> NDArray[np.uint8]:
        """The file's first `size` bytes. The descriptor may then be closed."""
        protection = mmap.PROT_READ | mmap.PROT_WRITE * writable
        address = _libc.mmap(None, size, protection, mmap.MAP_SHARED, descriptor, 0)
        if address == _FAILED:
            number = ctypes.get_errno()
            raise OSError(number, os.strerror(number))
        return np.asarray(_Mapping(address, size, writable))
