"""`pf.concat`."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column, Field
from pixfeed._dataset.columns.parts import PartsColumn
from pixfeed._dataset.columns.selected import selected
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.table import Origin, Table
from pixfeed._io.packed import Strings
from pixfeed._util.errors import DataError

_NAMES_AT_ONCE = 1 << 16


def concat(parts: Iterable[Dataset], *, fields: Sequence[str] | None = None) -> Dataset:
    """Several datasets end to end, as a view. `pf.Weighted` can then mix these parts.

    Classes are matched by name: the first part keeps its labels, and new names follow. Images
    may differ in size until `resize`. Parts in buckets share those that are of one size.

    >>> len(pf.concat([data, data.select(slice(10))]))
    110

    Args:
        parts: The datasets.
        fields: The fields to keep. By default all, which every part must then have.
    """
    parts = _checked(parts)
    filled = {number: part for number, part in enumerate(parts) if len(part)} or {0: parts[0]}
    names = _field_names(filled, fields)
    columns = {name: _column(name, filled) for name in names}
    classes = None
    if "label" in names:
        columns["label"], classes = _with_common_classes(columns["label"], filled)
    origin = Origin.merged([table_of(part).origin for part in parts], " + ")._replace(
        names=_row_names(filled), parts=np.cumsum([len(part) for part in parts], dtype=np.int64)
    )
    return Dataset(
        Table(
            columns, origin, classes, cached=all(table_of(each).cached for each in filled.values())
        )
    )


def _checked(parts: Iterable[Dataset]) -> list[Dataset]:
    if isinstance(parts, str | set | dict) or not isinstance(parts, Iterable):
        raise TypeError(f"concat takes a list of datasets, not a {type(parts).__name__}.")
    parts = list(parts)
    if not parts:
        raise ValueError("concat needs at least one dataset.")
    for part in parts:
        if not isinstance(part, Dataset):
            raise TypeError(f"A part must be a Dataset, not {type(part).__name__}. Use pf.open.")
    return parts


def _describe(number: int, part: Dataset) -> str:
    return f"part {number} ({table_of(part).origin.source})"


def _describe_rows(column: Column) -> str:
    shape, dtype = column.field
    if column.kind != "latent":
        return f"{column.kind} {dtype} {shape}"
    mirrors, deviations = ("with" if count > 1 else "without" for count in shape[:2])
    return f"latent {dtype} {shape[2:]}, {mirrors} mirrors and {deviations} deviations,"


def _field_names(parts: dict[int, Dataset], fields: Sequence[str] | None) -> list[str]:
    every = list(dict.fromkeys(name for part in parts.values() for name in table_of(part).columns))
    if isinstance(fields, str) or not (names := every if fields is None else list(fields)):
        raise TypeError(f'fields must be a list of names, such as ["image"], not {fields!r}.')
    common = [
        name for name in every if all(name in table_of(part).columns for part in parts.values())
    ]
    for number, part in parts.items():
        for name in (name for name in names if name not in table_of(part).columns):
            remedy = f", or keep what all parts have with fields={common}" if common else ""
            raise DataError(
                f"There is no field {name!r} in {_describe(number, part)}. Add it{remedy}."
            )
    return names


def _column(name: str, parts: dict[int, Dataset]) -> Column:
    columns = {number: table_of(part).columns[name] for number, part in parts.items()}
    first, model = next(iter(columns.items()))
    for number, column in columns.items():
        if _form(column) != _form(model):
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
        if (column.uncut() is None) != (model.uncut() is None):
            raise DataError(
                f"Only one of {_describe(first, parts[first])} and "
                f'{_describe(number, parts[number])} has crop="random". Resize them alike.'
            )
    if any(column.bucketing() for column in columns.values()):
        for number, part in parts.items():
            if not columns[number].bucketing():
                if None in part.fields[name].shape:
                    raise DataError(
                        f"{name!r} is in buckets in one part, but of any size in "
                        f"{_describe(number, part)}. Resize that too, or resize after concat."
                    )
                columns[number] = table_of(part).uniform_columns[name]
    elif model.uncut() is not None and len({each.field.shape for each in columns.values()}) > 1:
        raise DataError(
            f'The parts have crop="random" and differ in the size of {name!r}, which no later '
            "resize can mend. Give them one size, or buckets."
        )
    sides = zip(*(column.field.shape for column in columns.values()), strict=True)
    shape = tuple(each[0] if len(set(each)) == 1 else None for each in sides)
    if None in shape:
        shape = (*shape[:-3], None, None, shape[-1])
    dtype = np.result_type(*(column.field.dtype for column in columns.values()))
    views = [selected(columns[number], table_of(part).selection) for number, part in parts.items()]
    return PartsColumn(views, Field(shape, dtype), list(parts))


def _form(column: Column) -> tuple[object, ...]:
    """What parts must agree in. Whole numbers are widened, but an image's dtype is its scale."""
    shape, dtype = column.field
    is_grid = column.kind != "plain" and (column.kind != "latent" or len(shape) >= 5)
    if is_grid or None in shape:
        shape = (*shape[:-3], None, None, shape[-1])
    widens = column.kind != "picture" and dtype.kind in "iu" and np.can_cast(dtype, np.int64)
    return column.kind, shape, "whole" if widens else dtype.str


def _same_text_encoder(column: Column, other: Column) -> bool:
    """DropCaption gives all parts the first one's empty text, which may differ only by rounding."""
    one, two = (getattr(each.kind, "empty", None) for each in (column, other))
    if one is None or two is None:
        return one is two
    one, two = one.astype(np.float64), two.astype(np.float64)
    return bool(np.linalg.norm(one - two) <= 0.1 * np.linalg.norm(one))


def _with_common_classes(
    labels: Column, parts: dict[int, Dataset]
) -> tuple[Column, list[str] | None]:
    lists = {number: part.classes for number, part in parts.items()}
    known = [names for names in lists.values() if names is not None]
    if all(name.isdecimal() and int(name) == i for names in known for i, name in enumerate(names)):
        return labels, max(known, key=len) if len(known) == len(lists) else None
    for number in (number for number, names in lists.items() if names is None):
        raise DataError(
            f"The labels of {_describe(number, parts[number])} have no class names, so they cannot "
            "be matched with those of the other parts. Leave them out with fields=, or join labels "
            'of your own to the result, as in pf.open({"image": ..., "label": ...}).'
        )
    if all(names == known[0] for names in known):
        return labels, known[0]
    if labels.field.shape or labels.field.dtype.kind not in "iu":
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
        own = table_of(part).read(np.arange(len(part), dtype=np.int64), ["label"])["label"]
        renumbered.append(np.array([*table, -1], np.int64)[own])  # -1 is no label, and stays so
    return ArrayColumn(np.concatenate(renumbered)), [name for name, _ in numbers]


def _row_names(parts: dict[int, Dataset]) -> Strings | None:
    """Each part counts as a folder, so that no clip spans two and no two names are the same."""
    buffers, sizes = [], [np.zeros(1, np.int64)]
    for number, part in parts.items():
        if table_of(part).origin.names is None or not len(part):
            return None
        prefix = np.frombuffer(f"{number}/".encode(), np.uint8)
        for start in range(0, len(part), _NAMES_AT_ONCE):
            rows = np.arange(start, min(start + _NAMES_AT_ONCE, len(part)), dtype=np.int64)
            names = table_of(part).origin.names.take(table_of(part).selection(rows))
            places = names.bounds[:-1].repeat(len(prefix))
            buffers.append(np.insert(names.buffer, places, np.tile(prefix, len(rows))))
            sizes.append(np.diff(names.bounds) + len(prefix))
    return Strings(np.concatenate(buffers), np.concatenate(sizes).cumsum())
