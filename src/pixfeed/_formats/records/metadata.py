"""The features of TFRecord examples that are not fields, as metadata."""

import copy
from collections.abc import Collection

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.metadata import column_of, packed_values
from pixfeed._formats.records.scan import is_text, record_blocks
from pixfeed._io.tfrecord import Examples, Shards
from pixfeed._kernels.tfrecord import BYTES, FLOATS, INTS, VALID
from pixfeed._util.progress import progress

_RECORDS_AT_ONCE = 256


def gather(shards: Shards, rows: int, skipped: Collection[str]) -> dict[str, Column]:
    """In one pass. Any record may lack a feature, or hold another kind of value for it."""
    found: dict[str, list[object]] = {}
    start = 0
    with progress(f"Reading the metadata of {shards.sources.root}", rows) as advance:
        for _, block in record_blocks(shards, _RECORDS_AT_ONCE):
            examples = Examples.with_all_keys(block)
            for key in examples.keys:
                if key not in skipped:
                    if key not in found:
                        found[key] = [None] * rows
                    found[key][start : start + len(block)] = _values(examples, key)
            start += len(block)
            advance(len(block))
    for values in found.values():  # a list of one number is that number, unless others are longer
        if all(len(value) == 1 for value in values if isinstance(value, list)):
            values[:] = [value[0] if isinstance(value, list) else value for value in values]
    return {key: column_of(packed_values(values)) for key, values in found.items()}


def _values(examples: Examples, key: str) -> list[object]:
    values: list[object] = [None] * len(examples)
    for kind in BYTES, INTS, FLOATS:
        counts = examples.counts(key)
        chosen = (examples.states == VALID) & (examples.kinds(key) == kind)
        chosen &= counts == 1 if kind == BYTES else counts > 0
        if not chosen.any():
            continue
        (some := copy.copy(examples)).keep(chosen)
        found: list[object]
        if kind == BYTES:
            found = [str(s, "utf-8") if len(s) and is_text(s) else None for s in some.strings(key)]
        else:
            found = [n.tolist() for n in np.split(some.numbers(key), counts[chosen].cumsum()[:-1])]
        for row, value in zip(np.flatnonzero(chosen).tolist(), found, strict=True):
            values[row] = value
    return values
