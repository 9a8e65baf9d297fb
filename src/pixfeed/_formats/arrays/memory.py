"""An array that the caller already has."""

from typing import Any

from numpy.typing import NDArray

from pixfeed._dataset import Dataset, Origin
from pixfeed._formats.arrays.layout import picture_column
from pixfeed._formats.format import Request
from pixfeed._formats.splits import choose_split


def read(array: NDArray[Any], request: Request) -> Dataset:
    choose_split([None], request)
    return Dataset(
        {"image": picture_column(array, request.axes, "the array")}, Origin(request.source)
    )
