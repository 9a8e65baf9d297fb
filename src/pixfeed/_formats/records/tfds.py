"""What TensorFlow Datasets writes beside its shards."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pixfeed._io.files import File, FileSet
from pixfeed._util.errors import DataError

_MALFORMED_JSON_ERRORS = AttributeError, OverflowError, RecursionError, TypeError, ValueError


class Tensor(NamedTuple):
    """A feature's declared layout. A side that differs between rows is -1."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def declared_tensors(shard: File) -> dict[str, Tensor]:
    """The layouts in features.json, whether in its present form or in that before TFDS 4.5."""
    file = shard.beside("features.json")
    try:
        return dict(_tensors(_load(file), ())) if file else {}
    except _MALFORMED_JSON_ERRORS as error:
        raise _damaged(file, error) from error


def class_names(shard: File, key: str) -> list[str] | None:
    file = shard.beside(f"{key.replace('/', '-')}.labels.txt")
    if file is None:
        return None
    lines = file.read(0, file.size).decode("utf-8-sig", "replace").split("\n")
    return [line.strip() for line in lines if line.strip()] or None


def check_length(shards: FileSet, rows: int) -> None:
    """A shard that was cut off between two records shows only against dataset_info.json."""
    file = shards[0].beside("dataset_info.json")
    try:
        for split in _load(file).get("splits", ()) if file else ():
            lengths = [int(length) for length in split.get("shardLengths", ())]
            mark = f"-{split.get('name')}.tfrecord"
            whole = len(lengths) == len(shards) and all(mark in name for name in shards.names)
            if whole and sum(lengths) != rows:
                raise DataError(
                    f"{file} declares {sum(lengths):,} rows for {split['name']!r}, but its shards "
                    f"hold {rows:,}. Download, copy or prepare the dataset again."
                )
    except _MALFORMED_JSON_ERRORS as error:
        raise _damaged(file, error) from error


def _tensors(feature: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
    if "featuresDict" in feature or str(feature.get("type")).endswith("FeaturesDict"):
        content = feature.get("featuresDict") or feature.get("content") or {}
        for name, child in content.get("features", content).items():
            yield from _tensors(child, (*path, name))
        return
    content = feature.get("tensor") or feature.get("image") or feature.get("content") or {}
    if isinstance(content, dict) and "shape" in content and content.get("dtype") in np.sctypeDict:
        shape = content["shape"]
        sides = shape.get("dimensions", ()) if isinstance(shape, dict) else shape
        dtype = np.dtype(content["dtype"])
        if dtype.kind in "buif" and content.get("encoding") != "zlib":
            yield "/".join(path), Tensor(tuple(-1 if n is None else int(n) for n in sides), dtype)


def _load(file: File) -> Any:
    return json.loads(file.read(0, file.size))


def _damaged(file: File | None, error: Exception) -> DataError:
    return DataError(f"{file} is not as TFDS writes it ({error}). Copy it again, or remove it.")
