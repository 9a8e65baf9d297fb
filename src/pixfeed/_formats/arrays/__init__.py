"""Formats that hold whole arrays."""

from pixfeed._formats.arrays import idx, npy
from pixfeed._formats.format import Format

FORMATS: tuple[Format, ...] = (npy, idx)
