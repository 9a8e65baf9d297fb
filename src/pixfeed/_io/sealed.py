"""Cached files that are written again if they are found damaged."""

import contextlib
import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import deflate

from pixfeed._io.cache_folder import cache_folder, stored

_BLOCK = 1 << 20
_SIDECAR = struct.Struct("<QqI")


def sealed(
    name: str, write: Callable[[BinaryIO], None], source: str, *, always_verify: bool
) -> Path:
    """As `stored`, with a sidecar that records the file's size, modification time and checksum.

    The checksum is verified only if the time differs, unless `always_verify` is set.
    """
    sidecar = seal_of(cache_folder() / name)

    def write_with_sidecar(out: BinaryIO) -> None:
        write(out)
        out.flush()
        status = os.fstat(out.fileno())
        sidecar.unlink(missing_ok=True)  # it may be another user's
        sidecar.write_bytes(_SIDECAR.pack(status.st_size, status.st_mtime_ns, _checksum(out.name)))

    def is_sound(path: Path) -> bool:
        try:
            size, modified, checksum = _SIDECAR.unpack(sidecar.read_bytes())
            status = path.stat()
            is_untouched = status.st_mtime_ns == modified
            if status.st_size != size:
                return False
            if (always_verify or not is_untouched) and _checksum(path) != checksum:
                return False
        except (OSError, struct.error):
            return False
        if not is_untouched:  # it was copied: record the new time, to skip the next check
            with contextlib.suppress(OSError), sidecar.open("r+b") as stream:
                stream.write(_SIDECAR.pack(size, status.st_mtime_ns, checksum))
        return True

    return stored(name, write_with_sidecar, source, is_sound)


def seal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.seal")


def _checksum(path: Path | str) -> int:
    checksum = 0
    with open(path, "rb") as stream:
        while block := stream.read(_BLOCK):
            checksum = deflate.crc32(block, checksum)
    return checksum & 0xFFFFFFFF
