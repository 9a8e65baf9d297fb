"""What Arrow's types hold, and its arrays as NumPy's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.text import BETWEEN
from pixfeed._dataset.metadata import packed_values
from pixfeed._io.packed import Strings
from pixfeed._io.parquet import arrow, binary_spans, is_list


def is_text(kind: Any) -> bool:
    types = arrow().types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def is_text_list(kind: Any) -> bool:
    return is_list(kind) and is_text(kind.value_type)


def is_simple(kind: Any) -> bool:
    """Whether it is text, a number, or nested lists of numbers."""
    if is_text(kind):
        return True
    kind, types = getattr(kind, "storage_type", kind), arrow().types
    while is_list(kind):
        kind = kind.value_type
    tests = types.is_integer, types.is_floating, types.is_boolean, types.is_null
    return any(test(kind) for test in tests)


def is_bytes(kind: Any) -> bool:
    types = arrow().types
    return bool(types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind))


def has_files(kind: Any) -> bool:
    """Whether it holds bytes of any length, at any depth."""
    return is_bytes(kind) or any(has_files(kind.field(i).type) for i in range(kind.num_fields))


def as_text(values: Any) -> Strings:
    spans = binary_spans(values)
    return Strings(spans.buffer, np.concatenate([[0], spans.stops]))


def as_captions(values: Any) -> Strings:
    """Of lists of text."""
    pa = arrow()
    lists = values.cast(pa.large_list(pa.large_binary()))
    # A null among a row's captions would make all of them null.
    lists = pa.LargeListArray.from_arrays(lists.offsets, lists.values.fill_null(b""))
    return as_text(pa.compute.binary_join(lists, pa.scalar(BETWEEN, pa.large_binary())))


def as_numbers(values: Any) -> NDArray[Any] | None:
    """The column as an array, unless it is ragged or has nulls that no NaN can stand for."""
    values, shape = getattr(values, "storage", values), [len(values)]
    while is_list(values.type):
        lengths = arrow().compute.list_value_length(values).unique().to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            return None
        values, shape = values.flatten(), [*shape, lengths[0]]
    if values.null_count and not arrow().types.is_floating(values.type):
        return None
    return np.array(values.to_numpy(zero_copy_only=False)).reshape(shape)


def as_metadata(chunks: list[Any]) -> NDArray[Any] | Strings:
    """One column of any type, from its part in each shard."""
    pa = arrow()
    kinds = {chunk.type for chunk in chunks} - {pa.null()}
    if kinds and all(is_text(kind) or pa.types.is_temporal(kind) for kind in kinds):
        if not any(map(pa.types.is_duration, kinds)):
            return as_text(pa.concat_arrays([chunk.cast(pa.large_string()) for chunk in chunks]))
    elif kinds and all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        parts = (c.cast(pa.float64(), safe=False) if c.null_count else c for c in chunks)
        return np.concatenate([part.to_numpy(zero_copy_only=False) for part in parts])
    return packed_values([value for chunk in chunks for value in chunk.to_pylist()])
