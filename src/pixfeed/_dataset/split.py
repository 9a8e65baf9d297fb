"""`data.split`."""

import numbers

import numpy as np

from pixfeed._dataset.selection import Selection
from pixfeed._dataset.table import Table
from pixfeed._kernels.rng import derive_key
from pixfeed._transforms.spec import Rows
from pixfeed._util.arguments import one_of, real_number, whole_number


def split(table: Table, held_out: int | float, seed: int, by: str | None) -> tuple[Table, Table]:
    """The rest, and the rows that are held out."""
    key = derive_key(seed, "split")
    origin = table.origin._replace(is_split=True)
    table = table.replace(origin=origin, selection=table.selection.shuffled(key))
    if by is None:
        count = _count(held_out, len(table), "rows")
        return table.select(slice(count, None)), table.select(slice(count))
    groups = _groups(table, by)
    total = int(groups.max(initial=-1)) + 1
    count = _count(held_out, total, f"values of {by!r}")
    is_held = Selection(total).shuffled(key)(groups) < count
    return table.select(~is_held), table.select(is_held)


def _count(held_out: int | float, total: int, things: str) -> int:
    if isinstance(held_out, numbers.Integral):
        count = whole_number("held_out", held_out)
    else:
        count = round(real_number("held_out, as a fraction,", held_out, 0, 1) * total)
    if not 0 < count < total:
        raise ValueError(
            f"held_out={held_out} would hold out {count:,} of {total:,} {things}. Give a count "
            "or a fraction that leaves rows on both sides."
        )
    return count


def _groups(table: Table, by: str) -> Rows:
    """For each row, the rank of its value."""
    columns = table.metadata.columns | table.columns
    one_of("by", by, [name for name, column in columns.items() if not column.spec.shape])
    return np.unique(table.values(by), return_inverse=True)[1].astype(np.int64)
