"""Formats that hold whole arrays. Each lists its arrays, and `named` makes the Table."""

from pixfeed._formats.arrays import cifar, hdf5, idx, matlab, npy, npz, pickles, safetensors
from pixfeed._formats.format import Format

# CIFAR is first: its files are pickles, or start with any bytes at all.
FORMATS: tuple[Format, ...] = (cifar, npy, npz, hdf5, matlab, idx, safetensors, pickles)
