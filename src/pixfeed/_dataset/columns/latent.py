"""Columns of the kind "latent": what an encoder made of images.

A row is (mirrors, moments, ...): the image's latent and perhaps its mirror's, each as a mean and
perhaps a deviation, with channels last. Being one array, it passes through views and joins like
any other row. A Loader draws from it; a Dataset shows the mean.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import Column, Field


def visible_field(column: Column, field: Field) -> Field:
    """What users get of a row that is stored as `field`."""
    return Field(field.shape[2:], visible_dtype(field.dtype)) if column.kind == "latent" else field


def visible_values(column: Column, values: NDArray[Any]) -> NDArray[Any]:
    return (
        values[:, 0, 0].astype(visible_dtype(values.dtype)) if column.kind == "latent" else values
    )


def visible_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    return stored if stored.kind in "biu" else np.dtype(np.float32)


def refuse_latents(columns: Mapping[str, Column], asker: str, remedy: str) -> None:
    for name in (name for name, column in columns.items() if column.kind == "latent"):
        raise ValueError(f"{asker} works on pixels, but {name!r} is a latent. {remedy}.")


class Embedding(str):
    """The kind of a field that an encoder made of text. It equals "plain"."""

    text: str  # the name of the field that was read
    empty: NDArray[Any] | None  # what the encoder made of ""

    @classmethod
    def of(cls, text: str, empty: NDArray[Any] | None) -> "Embedding":
        kind = cls("plain")
        kind.text, kind.empty = text, empty
        return kind
