"""`pf.concat`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.concatenated import PartsColumn
from pixfeed._dataset.columns.selected import ClipColumn, ClipWindows, selected
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.metadata import Metadata
from pixfeed._dataset.padded import PaddedColumn
from pixfeed._dataset.selection import Selection
from pixfeed._dataset.table import Origin, Table
from pixfeed._io.packed import Strings
from pixfeed._transforms.lazy.sources import common_shape
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import DataError, warn

_NAMES_AT_ONCE = 1 << 16


def concat(parts: Iterable[Dataset], *, fields: Sequence[str] | None = None) -> Dataset:
    """Several datasets end to end, as a view. `pf.Weighted` can then mix these parts.

    Classes are matched by name: the first part keeps its labels, and new names follow. Images
    may differ in size until `resize`. Parts in buckets share those that are of one size. Clips
    of different lengths are in buckets by length, where a still counts as one frame.

    >>> len(pf.concat([data, data.select(slice(10))]))
    110

    Args:
        parts: The datasets.
        fields: The fields to keep. By default all, which every part must then have; but a
            caption or label that was only inferred is left out with a warning.
    """
    tables = _checked(parts)
    filled = {number: part for number, part in enumerate(tables) if len(part)} or {0: tables[0]}
    names = _field_names(filled, fields)
    columns = {name: _column(name, filled) for name in names}
    classes = None
    if "label" in names:
        columns["label"], classes = _with_common_classes(columns["label"], filled)
    origin = Origin.merged([part.origin for part in tables], " + ")._replace(
        names=_row_names(filled), parts=np.cumsum([len(part) for part in tables], dtype=np.int64)
    )
    if all(part.origin.former_labels for part in filled.values()):
        origin = origin._replace(former_labels=partial(_former_labels, filled))
    cached = all(part.cached for part in filled.values())
    metadata = Metadata.concatenated(
        [part.metadata.selected(part.selection) for part in tables], list(map(len, tables))
    )
    views = [selected(part.names, part.selection) for part in filled.values()]
    row_names = PartsColumn(views, views[0].spec, list(filled))
    return Dataset(Table(columns, origin, classes, None, cached, metadata, row_names))


def _checked(parts: Iterable[Dataset]) -> list[Table]:
    if isinstance(parts, str | set | dict) or not isinstance(parts, Iterable):
        raise TypeError(f"concat takes a list of datasets, not a {type(parts).__name__}.")
    parts = list(parts)
    if not parts:
        raise ValueError("concat needs at least one dataset.")
    for part in parts:
        if not isinstance(part, Dataset):
            raise TypeError(f"A part must be a Dataset, not {type(part).__name__}. Use pf.open.")
    return list(map(table_of, parts))


def _describe(number: int, part: Table) -> str:
    return f"part {number} ({part.origin.source})"


def _describe_rows(column: Column) -> str:
    shape, dtype, kind = column.spec[:3]
    if kind != Kind.LATENT:
        return f"{kind.noun} {dtype} {shape}"
    mirrors, deviations = ("with" if count > 1 else "without" for count in shape[:2])
    return f"latent {dtype} {shape[2:]}, {mirrors} mirrors and {deviations} deviations,"


def _field_names(parts: dict[int, Table], fields: Sequence[str] | None) -> list[str]:
    every = list(dict.fromkeys(name for part in parts.values() for name in part.columns))
    if isinstance(fields, str) or not (names := every if fields is None else list(fields)):
        raise TypeError(f'fields must be a list of names, such as ["image"], not {fields!r}.')
    common = [name for name in every if all(name in part.columns for part in parts.values())]
    for name in [name for name in every if fields is None and name not in common]:
        # A field that pixfeed has only learnt to find must not stop a program that worked.
        if all(name in part.origin.new_fields for part in parts.values() if name in part.columns):
            lacking = next(
                _describe(*each) for each in parts.items() if name not in each[1].columns
            )
            warn(
                f"The field {name!r} is left out, as {lacking} has none. Add it, or confirm this "
                f"with fields={common}."
            )
            names.remove(name)
    for number, part in parts.items():
        for name in (name for name in names if name not in part.columns):
            remedy = f", or keep what all parts have with fields={common}" if common else ""
            raise DataError(
                f"There is no field {name!r} in {_describe(number, part)}. Add it{remedy}."
            )
    return names


def _column(name: str, parts: dict[int, Table]) -> Column:
    columns = {number: part.columns[name] for number, part in parts.items()}
    if any(column.spec.is_clip for column in columns.values()):
        columns = {number: _as_clips(column) for number, column in columns.items()}
    if _varies_in_length(name, parts) and all(column.spec.shape for column in columns.values()):
        length = max(column.spec.shape[0] for column in columns.values())
        shorter = {n: column for n, column in columns.items() if column.spec.shape[0] < length}
        columns |= {n: PaddedColumn(column, length) for n, column in shorter.items()}
    first, model = next(iter(columns.items()))
    for number, column in columns.items():
        if _layout(column) != _layout(model):
            one, other = (
                f"{_describe_rows(columns[n])} in {_describe(n, parts[n])}" for n in (first, number)
            )
            raise DataError(
                f"{name!r} is {one}, but {other}. Open and prepare the parts alike, or leave it "
                "out with fields=."
            )
        if not _same_text_encoder(column, model):
            raise DataError(
                f"{name!r} was encoded otherwise in {_describe(first, parts[first])} than in "
                f"{_describe(number, parts[number])}. Use one encoder, or encode after concat."
            )
        if column.spec.uncropped != model.spec.uncropped:
            raise DataError(
                f"Only one of {_describe(first, parts[first])} and "
                f'{_describe(number, parts[number])} has crop="random". Resize them alike.'
            )
    if any(column.buckets for column in columns.values()):
        for number, part in parts.items():
            if not columns[number].buckets:
                if None in part.fields[name].shape:
                    raise DataError(
                        f"{name!r} is in buckets in one part, but of any size in "
                        f"{_describe(number, part)}. Resize that too, or resize after concat."
                    )
                uniform = part.uniform_columns[name]
                columns[number] = _as_clips(uniform) if model.spec.is_clip else uniform
    elif model.spec.uncropped and len({c.spec.shape[-3:] for c in columns.values()}) > 1:
        raise DataError(
            f'The parts have crop="random" and differ in the size of {name!r}, which no later '
            "resize can mend. Give them one size, or buckets."
        )
    shape = common_shape(column.spec.shape for column in columns.values())
    dtype = np.result_type(*(column.spec.dtype for column in columns.values()))
    views = [selected(columns[number], part.selection) for number, part in parts.items()]
    return PartsColumn(views, model.spec._replace(shape=shape, dtype=dtype), list(parts))


def _former_labels(parts: dict[int, Table]) -> Column:
    tables = {
        number: part.replace(columns={"label": part.origin.former_labels()})
        for number, part in parts.items()
        if part.origin.former_labels
    }
    return _column("label", tables)


def _varies_in_length(name: str, parts: dict[int, Table]) -> bool:
    """Whether it is an embedding that each part has padded to its longest, or the mask of one."""
    found = (part.columns.get(name.removesuffix("_mask")) for part in parts.values())
    return all(column is not None and column.spec.padded for column in found)


def _as_clips(column: Column) -> Column:
    """Stills as clips of one frame."""
    if column.spec.kind not in (Kind.IMAGE, Kind.MASK) or column.spec.is_clip:
        return column
    every = Selection(len(column))
    return ClipColumn(column, ClipWindows(every, every, 1))


def _layout(column: Column) -> tuple[object, ...]:
    """What parts must agree in. Whole numbers are widened, but an image's dtype is its scale."""
    shape, dtype, kind = column.spec[:3]
    is_grid = column.spec.is_pixels and (kind != Kind.LATENT or len(shape) >= 5)
    if is_grid or None in shape:
        shape = column.spec.with_size(None, None).shape
    if column.spec.is_clip:
        shape = (*shape[:-4], None, *shape[-3:])
    widens = kind != Kind.IMAGE and dtype.kind in "iu" and np.can_cast(dtype, np.int64)
    return kind, shape, "whole" if widens else dtype.str


def _same_text_encoder(column: Column, other: Column) -> bool:
    """DropCaption gives all parts the first one's empty text, which may differ only by rounding."""
    one, two = column.spec.empty, other.spec.empty
    if one is None or two is None:
        return one is two
    one, two = one.astype(np.float64), two.astype(np.float64)
    return bool(np.linalg.norm(one - two) <= 0.1 * np.linalg.norm(one))


def _with_common_classes(
    labels: Column, parts: dict[int, Table]
) -> tuple[Column, list[str] | None]:
    lists = {number: part.classes for number, part in parts.items()}
    known = [names for names in lists.values() if names is not None]
    if all(name.isdecimal() and int(name) == i for names in known for i, name in enumerate(names)):
        return labels, max(known, key=len) if len(known) == len(lists) else None
    for number in (number for number, names in lists.items() if names is None):
        raise DataError(
            f"The labels of {_describe(number, parts[number])} have no class names, so they cannot "
            "be matched with those of the other parts. Leave them out with fields=, or join labels "
            "of your own to the result, as in data.join(label=...)."
        )
    if all(names == known[0] for names in known):
        return labels, known[0]
    if labels.spec.shape or labels.spec.dtype.kind not in "iu":
        raise DataError(
            "The parts have different classes, and their labels are not class numbers that could "
            "be renumbered. Give them the same classes, or leave the labels out with fields=."
        )
    numbers: dict[tuple[str, int], int] = {}
    renumbered = []
    for part, names in zip(parts.values(), known, strict=True):
        seen: Counter[str] = Counter()  # two classes of one part may share a name
        table = []
        for name in names:
            seen[name] += 1
            table.append(numbers.setdefault((name, seen[name]), len(numbers)))
        own = part.values("label")
        renumbered.append(np.array([*table, -1], np.int64)[own])  # -1 is no label, and stays so
    return ArrayColumn(np.concatenate(renumbered)), [name for name, _ in numbers]


def _row_names(parts: dict[int, Table]) -> Strings | None:
    """Each part counts as a folder, so that no clip spans two and no two names are the same."""
    if all(part.origin.names is None or not len(part) for part in parts.values()):
        return None
    buffers, sizes = [], [np.zeros(1, np.int64)]
    for number, part in parts.items():
        if part.origin.names is None:
            sizes.append(np.zeros(len(part), np.int64))
            continue
        prefix = np.frombuffer(f"{number}/".encode(), np.uint8)
        for start in range(0, len(part), _NAMES_AT_ONCE):
            rows = np.arange(start, min(start + _NAMES_AT_ONCE, len(part)), dtype=np.int64)
            names = part.origin.names.take(part.selection(rows))
            lengths = np.diff(names.bounds)
            starts = names.bounds[:-1][lengths > 0]
            places = starts.repeat(len(prefix))
            buffers.append(np.insert(names.buffer, places, np.tile(prefix, len(starts))))
            sizes.append(lengths + len(prefix) * (lengths > 0))
    return Strings(np.concatenate(buffers), np.concatenate(sizes).cumsum())
