"""Files of the cache folder that are written once, and again only if they are found damaged.

Beside each lies a seal with its size, its time of modification and its checksum.
"""

import contextlib
import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import deflate

from pixfeed._io.cache_folder import cache_folder, stored

_BLOCK = 1 << 20
_SEAL = struct.Struct("<QqI")


def sealed(name: str, write: Callable[[BinaryIO], None], source: str, *, thorough: bool) -> Path:
    """As `stored`. Unless it is `thorough`, a file with its old size and time is not read."""
    seal = seal_of(cache_folder() / name)

    def write_and_seal(out: BinaryIO) -> None:
        write(out)
        out.flush()
        status = os.fstat(out.fileno())
        seal.unlink(missing_ok=True)  # it may be another user's
        seal.write_bytes(_SEAL.pack(status.st_size, status.st_mtime_ns, _checksum(out.name)))

    def is_sound(path: Path) -> bool:
        try:
            size, modified, checksum = _SEAL.unpack(seal.read_bytes())
            status = path.stat()
            is_untouched = status.st_mtime_ns == modified
            if status.st_size != size:
                return False
            if (thorough or not is_untouched) and _checksum(path) != checksum:
                return False
        except (OSError, struct.error):
            return False
        if not is_untouched:  # it was copied, and need not be read at every later use
            with contextlib.suppress(OSError), seal.open("r+b") as stream:
                stream.write(_SEAL.pack(size, status.st_mtime_ns, checksum))
        return True

    return stored(name, write_and_seal, source, is_sound)


def seal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.seal")


def _checksum(path: Path | str) -> int:
    checksum = 0
    with open(path, "rb") as stream:
        while block := stream.read(_BLOCK):
            checksum = deflate.crc32(block, checksum)
    return checksum & 0xFFFFFFFF
