"""An array that the caller already has."""

from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from pixfeed._dataset.dataset import Dataset
from pixfeed._formats.arrays.keys import Entry
from pixfeed._formats.arrays.named import read_named
from pixfeed._formats.arrays.stored import InMemory
from pixfeed._formats.format import Request


def read(array: NDArray[Any], request: Request) -> Dataset:
    stored = InMemory("the array", array.shape, array.dtype, array)
    return read_named([Entry("image", stored)], replace(request, image=None, label=None))
