"""The metadata of many shards, gathered shard by shard."""

import bisect
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.metadata import as_texts
from pixfeed._formats.images import layouts
from pixfeed._formats.images.index import pack_columns, pack_values, unpack_values
from pixfeed._formats.images.shards.members import Members, samples_of
from pixfeed._formats.images.shards.store import Shards, Step
from pixfeed._io.index import Arrays, Index, pack_json, under_prefix, unpack_json, with_prefix
from pixfeed._io.packed import Strings
from pixfeed._io.spool import Spool
from pixfeed._util.digest import digest

_Values = NDArray[Any] | Strings
_Kind = tuple[np.dtype[Any], tuple[int, ...]] | None  # of numbers; None for text


def metadata_step(taken: list[str]) -> Step:
    return Step(digest("metadata", *taken), partial(_gather, taken))


def _gather(taken: list[str], shards: Shards, number: int) -> Index:
    members = Members.of(shards, number)
    if not len(members.names):
        return {"names": pack_json([])}
    samples, _ = samples_of(shards, [members], names_clash=False)
    layouts.arrange(samples, shards.request)
    files = samples.images["image"]
    columns = pack_columns(samples, shards.request, taken, [list(range(len(files)))])
    return columns | {"members": np.array(files, np.int32)}


def metadata_by_shards(shards: Shards, rows: Index, taken: list[str]) -> Arrays:
    """As `pack_metadata` gives it. A column is numbers if it is in every shard that has it."""
    step, spool = metadata_step(taken), Spool()
    splits = range(len(unpack_json(rows["summary"])["splits"]))
    kinds: dict[str, dict[int, set[_Kind]]] = {}  # of each column, in each split
    counts: dict[tuple[str, int], int] = defaultdict(int)
    for number in range(len(shards)):
        for split, length, columns in _by_split(shards, number, step, rows, splits):
            for name, values in columns.items():
                kind = None if isinstance(values, Strings) else (values.dtype, values.shape[1:])
                kinds.setdefault(name, {}).setdefault(split, set()).add(kind)
                counts[name, split] += length
    common = {
        (i, name, split): _common(each, counts[name, split] < len(rows[f"{split}/members"]))
        for i, name in enumerate(kinds)
        for split, each in kinds[name].items()
    }
    for number in range(len(shards)):
        for split, length, columns in _by_split(shards, number, step, rows, splits):
            for (i, name, own), kind in common.items():
                if own == split:
                    values = _converted(columns.get(name), kind, length)
                    spool.extend(with_prefix(f"{split}/{i}/", pack_values(values)))
    return {**spool.arrays(), "names": pack_json(list(kinds))}


def _by_split(
    shards: Shards, number: int, step: Step, rows: Index, splits: range
) -> Iterator[tuple[int, int, dict[str, _Values]]]:
    """Each split that has rows in this shard, how many, and their columns."""
    gathered = shards.result(number, step)
    for split in splits:
        archives = rows[f"{split}/0/places"]["archive"]
        start, stop = bisect.bisect_left(archives, number), bisect.bisect_right(archives, number)
        if start < stop:
            own = gathered["members"].searchsorted(rows[f"{split}/members"][start:stop])
            names = enumerate(unpack_json(gathered["names"]))
            packed = {name: under_prefix(f"0/{i}/", gathered) for i, name in names}
            columns = {name: unpack_values(each) for name, each in packed.items() if each}
            yield split, len(own), {name: _take(each, own) for name, each in columns.items()}


def _take(values: _Values, rows: NDArray[np.int64]) -> _Values:
    if len(rows) == len(values):
        return values
    return values.take(rows) if isinstance(values, Strings) else values[rows]


def _common(kinds: set[_Kind], has_gaps: bool) -> _Kind:
    numeric = [kind for kind in kinds if kind is not None]
    if len(numeric) < len(kinds) or len({shape for _, shape in numeric}) > 1:
        return None
    dtypes = [dtype for dtype, _ in numeric] + [np.dtype(np.float64)] * has_gaps
    return np.result_type(*dtypes), numeric[0][1]


def _converted(values: _Values | None, kind: _Kind, length: int) -> _Values:
    if isinstance(values, Strings):
        return values
    if kind is None:
        return Strings.of([""] * length if values is None else as_texts(values))
    return np.full((length, *kind[1]), np.nan) if values is None else values.astype(kind[0])
