"""`pf.open`."""

import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pixfeed._arguments import flag, one_of
from pixfeed._dataset import Dataset
from pixfeed._formats.arrays import memory
from pixfeed._formats.detect import read_files
from pixfeed._formats.format import Request
from pixfeed._formats.splits import split_named
from pixfeed._images.decoding import CHANNELS, Decoding
from pixfeed._storage.listing import list_files


def open(
    source: str | os.PathLike[str] | NDArray[Any],
    split: str | None = None,
    *,
    image: str | None = None,
    label: str | None = None,
    fields: Sequence[str] | None = None,
    masks: Sequence[str] = ("mask", "groups", "segmentation"),
    axes: str | None = None,
    mode: Literal["RGB", "L", "RGBA"] = "RGB",
    plain_convert: bool = False,
) -> Dataset:
    """Opens a dataset where it lies. The format is found from the content.

    >>> pf.open(np.zeros((100, 28, 28), np.uint8))
    Dataset of 100 rows from an array
      image  uint8 (28, 28, 1)

    Args:
        source: A file, a folder or an array. An array is not copied, so leave it unchanged.
        split: "train", "valid" or "test", where the source has several.
        axes: An array's layout where its shape is ambiguous, such as "NCHW" or "TNHWC".
        mode: The channels that encoded pictures are given. Arrays keep their own.
    """
    if split is not None and not isinstance(split, str):
        raise TypeError(f'split must be a name such as "train", not {split!r}.')
    is_path = isinstance(source, str | os.PathLike)
    request = Request(
        source=str(source) if is_path else "an array",
        split=None if split is None else split_named(split) or split,
        image=image,
        label=label,
        fields=None if fields is None else tuple(fields),
        masks=tuple(masks),
        axes=axes,
        decoding=Decoding(one_of("mode", mode, CHANNELS), flag("plain_convert", plain_convert)),
    )
    if isinstance(source, str | os.PathLike):
        return read_files(list_files(source), request)
    if hasattr(source, "__array__"):
        return memory.read(np.asarray(source), request)
    raise TypeError(f"source must be a path or an array, not {type(source).__name__}.")
