"""`pf.Weighted`: how often each group of rows comes up."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pixfeed._dataset.table import Table
from pixfeed._loader.plans.mixture import Cycle, Mixture, rows_in_epoch
from pixfeed._loader.plans.order import Shuffle
from pixfeed._transforms.spec import Rows
from pixfeed._util.arguments import check_column, flag, real_number
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError, Message

Numbers = Sequence[float] | Mapping[Any, float] | NDArray[Any]

_LONGEST_EPOCH = 2**40
_LONGEST_CYCLE = 1 << 20
_LISTED = 8  # groups that a message names


@dataclass(frozen=True, eq=False)
class Weighted:
    """A Loader's `plan` that serves some groups of rows more often than others.

    The groups are the parts of a `pf.concat`, or as `by` says. Without `weights` or `repeats` they
    get equal shares. No row comes up again before all others of its group have.

    >>> mixed = pf.concat([data.select(slice(90)), data.select(slice(90, 100))])
    >>> loader = pf.Loader(mixed, 100, plan=pf.Weighted([3, 1]))
    >>> int((loader.at(0)["index"] >= 90).sum())
    25
    >>> len(pf.Loader(mixed, 1, plan=pf.Weighted(repeats=[1, 5])))
    140

    Args:
        weights: Each group's share of the samples, whatever its size. An epoch is as long as the
            dataset. A list has one number a group; a dict goes by class name or value, and gives
            1 to the groups that it leaves out.
        repeats: Or else how often each row of a group comes up in an epoch, which grows to fit.
            A name is that of a column with each row's own repeats.
        by: A column of whole numbers or text, such as "label", or an array with a value a row.
        per_batch: Give every rank's batch exactly the shares of `weights`, group after group.
    """

    weights: Numbers | None = None
    _: KW_ONLY
    repeats: Numbers | str | None = None
    by: str | ArrayLike | None = None
    per_batch: bool = False

    def __post_init__(self) -> None:
        if self.weights is not None and self.repeats is not None:
            raise ValueError("Give Weighted either weights (shares) or repeats=, not both.")
        if flag("per_batch", self.per_batch) and self.repeats is not None:
            raise ValueError("per_batch=True needs shares. Give weights in place of repeats=.")
        if isinstance(self.repeats, str):
            if self.by is not None:
                raise ValueError("A column of repeats needs no groups. Leave out by=.")
            return
        name, given = self._given
        if isinstance(given, str) or not isinstance(given, Sequence | Mapping | np.ndarray):
            raise TypeError(
                f"{name} must be a list with a number for each group, or a dict, not {given!r}. "
                'To balance classes, write pf.Weighted(by="label").'
            )
        for value in given.values() if isinstance(given, Mapping) else given:
            real_number(f"Each of {name}", value, 0)

    @property
    def _given(self) -> tuple[str, Any]:
        if self.repeats is not None:
            return "repeats", self.repeats
        return "weights", {} if self.weights is None else self.weights

    def _among(self, table: Table, groups: NDArray[np.integer]) -> Rows | None:
        """The only rows that a shuffled `per_batch` serves, if not all."""
        return None


def weighted_order(plan: Weighted, table: Table, seed: int, shuffle: Shuffle) -> Mixture:
    argument, given = plan._given
    if isinstance(given, str):
        groups, numbers = _repeats_of_rows(given, table)
    else:
        groups, values, names = _groups(plan.by, table)
        numbers = _for_each_group(argument, given, values, names)
    sizes = np.bincount(groups, minlength=len(numbers))
    if argument == "weights" and not isinstance(given, Mapping) and plan.by is None:
        for part in np.flatnonzero((sizes == 0) & (numbers > 0)):
            raise ValueError(f"Part {part} has no rows here, so its weight must be 0.")
    numbers[sizes == 0] = 0
    if not numbers.any():
        raise ValueError(f"The {argument} of all groups that have rows are 0. Raise one.")
    if plan.per_batch:
        shares = _whole_shares(numbers)
        among = plan._among(table, groups) if shuffle else None
        cycle = Cycle(groups, shares, len(table), seed, shuffle, among=among)
        cycle.name += f", in shares [{_listed(shares, '{}')}] {digest(groups, shares)[:12]}"
        return cycle
    repeats = numbers
    if argument == "weights":
        numbers /= numbers.max()  # so that the sum cannot overflow
        repeats = numbers * len(table) / math.fsum(numbers) / np.maximum(sizes, 1)
    rows = rows_in_epoch(groups, np.minimum(repeats, 2 * _LONGEST_EPOCH))
    if not 0.5 < rows <= _LONGEST_EPOCH:
        raise ValueError(f"These repeats make an epoch of {rows:g} rows. Give 1 to 2**40.")
    order = Mixture(groups, repeats, round(rows), seed, shuffle)
    shown = _listed(repeats, "{:.4g}")
    order.name += f", weighted to repeats [{shown}] {digest(groups, repeats)[:12]}"
    return order


def _whole_shares(weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """The smallest whole numbers in these proportions."""
    exact = weights / weights[weights > 0].min()
    ratios = [Fraction(each).limit_denominator(_LONGEST_CYCLE) for each in exact.tolist()]
    scale = math.lcm(*(ratio.denominator for ratio in ratios))
    if scale * sum(ratios) > _LONGEST_CYCLE:
        raise ValueError(
            f"No batch can have exactly the shares {_listed(weights, '{:g}')}. With "
            "per_batch=True, give small whole numbers, such as [3, 1]."
        )
    return np.array([int(ratio * scale) for ratio in ratios], np.int64)


def _repeats_of_rows(
    name: str, table: Table
) -> tuple[NDArray[np.unsignedinteger], NDArray[np.float64]]:
    """Rows with equal repeats make a group: each row's, and the repeats of each."""
    per_row = _column(name, table)
    if per_row.shape != (len(table),) or per_row.dtype.kind not in "biuf":
        raise ValueError(f"repeats={name!r} needs a column with one number for each row.")
    for row in np.flatnonzero(~(np.isfinite(per_row) & (per_row >= 0)))[:1]:
        raise DataError(
            f"{table.names.read(table.selection(row[np.newaxis]))[0]} has the {name} "
            f"{per_row[row]}. Give it a number from 0 on, or leave it out with select."
        )
    repeats, groups = np.unique(per_row.astype(np.float64), return_inverse=True)
    return groups.astype(np.min_scalar_type(len(repeats))), repeats


def _column(name: str, table: Table) -> NDArray[Any]:
    if name not in table.columns:
        check_column(name, [*table.columns, *table.metadata.columns])
    elif table.columns[name].spec.is_pixels:
        raise ValueError(f"Weighted needs one whole number or text a row, but {name!r} is pixels.")
    return table.values(name)


def _groups(
    by: str | ArrayLike | None, table: Table
) -> tuple[NDArray[np.unsignedinteger], list[Any], list[str] | None]:
    """The number of each row's group, the value of each group, and its name if it has one."""
    names = None
    if by is None:
        if table.origin.parts is None:
            raise ValueError(
                Message(
                    f"Weighted needs groups, but {table.origin.source} is not a pf.concat.",
                    "Make it one, or say what groups the rows, as in {by}.",
                    by="label",
                )
            )
        numbers = table.origin.parts.searchsorted(table.selection.all_rows(), "right")
        values = list(range(len(table.origin.parts)))
    else:
        per_row = _group_values(by, table)
        names = table.classes if isinstance(by, str) and by == "label" else None
        if names is not None and per_row.dtype.kind in "iu":
            for row in np.flatnonzero(per_row < 0)[:1]:
                raise DataError(f"Row {row} has no class to weigh. Select the labelled rows.")
            numbers, values = per_row, list(range(len(names)))
        else:
            distinct, numbers = np.unique(per_row, return_inverse=True)
            values, names = distinct.tolist(), None
    return numbers.astype(np.min_scalar_type(len(values))), values, names


def _group_values(by: str | ArrayLike, table: Table) -> NDArray[Any]:
    per_row = _column(by, table) if isinstance(by, str) else np.asarray(by)
    shape, dtype = per_row.shape, per_row.dtype
    if shape not in ((len(table),), (len(table), 1)) or dtype.kind not in "biuOU":
        raise ValueError(
            f"by= needs one whole number or text for each of {len(table):,} rows, but it is "
            f"{dtype} of shape {shape}. Give it an array of such, as labels.argmax(1) is."
        )
    per_row = per_row.ravel()
    if dtype.kind == "O":  # such as a table's column, with None or NaN where a value is missing
        kind = str if isinstance(per_row[0], str) else Integral
        for row in (row for row, value in enumerate(per_row) if not isinstance(value, kind)):
            raise ValueError(
                f"by= needs text for all rows, or whole numbers for all, but row {row} has "
                f"{per_row[row]!r}. Give the rows without a group a value of their own."
            )
    return per_row


def _for_each_group(
    argument: str, given: Numbers, values: list[Any], names: list[str] | None
) -> NDArray[np.float64]:
    shown = _listed(names or values, "{!r}")
    if not isinstance(given, Mapping):
        if len(given) != len(values):
            raise ValueError(
                f"{argument} has {len(given):,} numbers, but there are {len(values):,} groups "
                f"({shown}). Give one for each group, or a dict; by= chooses the groups."
            )
        return np.array(given, np.float64)
    indices: dict[Any, list[int]] = {value: [i] for i, value in enumerate(values)}
    for i, name in enumerate(names or ()):
        indices.setdefault(name, []).append(i)  # two classes may share a name
    numbers = np.ones(len(values))
    for key, number in given.items():
        if key not in indices:
            raise ValueError(f"{argument} names {key!r}, which is not a group. They are {shown}.")
        numbers[indices[key]] = number
    return numbers


def _listed(items: Sequence[Any] | NDArray[Any], form: str) -> str:
    """Part of the order's name, on which saved states depend."""
    return ", ".join(map(form.format, items[:_LISTED])) + ", ..." * (len(items) > _LISTED)
