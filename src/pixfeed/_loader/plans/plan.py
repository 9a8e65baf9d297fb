"""Chooses the order and the batcher for a Loader's arguments."""

from collections.abc import Callable

from pixfeed._dataset.table import Table, main_image
from pixfeed._loader.plans.bucket_groups import BucketGroups
from pixfeed._loader.plans.bucketed import BucketBatcher
from pixfeed._loader.plans.mixture import Cycle
from pixfeed._loader.plans.order import Order, Shuffle
from pixfeed._loader.plans.progressive import Levels, Progressive
from pixfeed._loader.plans.steps import Batcher
from pixfeed._loader.plans.weighted import Weighted, weighted_order
from pixfeed._transforms.spec import Rows
from pixfeed._util.errors import DataError

Plan = Progressive | Weighted
SizeOfShape = Callable[[tuple[int, ...]], int]


def make_batcher(
    table: Table,
    plan: Plan | None,
    seed: int,
    shuffle: Shuffle,
    batch_size: int | SizeOfShape,
    last: str,
    endless: bool,
) -> Batcher:
    """The batcher of a world of one rank."""
    if not isinstance(plan, Plan | None):
        raise TypeError(f"plan must be a pf.Progressive or a pf.Weighted, not {plan!r}.")
    order = Order(len(table), seed, shuffle)
    if isinstance(plan, Weighted):
        order = weighted_order(plan, table, seed, shuffle)
    if (buckets := BucketGroups.of(table)) is None:
        levels = Levels(plan, table) if isinstance(plan, Progressive) else None
        if callable(batch_size):
            batch_size = batch_size(_shape(table, 0))
        return Batcher(order, batch_size, last, endless, levels)
    if isinstance(plan, Progressive):
        raise ValueError("Progressive needs images of one size. Resize to that, not to buckets.")
    by_bucket = order.per_bucket(buckets.members)
    served = [buckets.members[bucket] for bucket in by_bucket]
    if isinstance(order, Cycle):
        for rows in served:
            _check_has_all_groups(table, order, rows)
    orders = tuple(by_bucket.values())
    order.length = sum(each.length for each in orders)  # weights are rounded for each bucket
    sizes = tuple(
        batch_size(_shape(table, rows[0])) if callable(batch_size) else batch_size
        for rows in served
    )
    return BucketBatcher(
        order, max(sizes), last, endless, None, buckets=buckets, orders=orders, batch_sizes=sizes
    )


def _shape(table: Table, row: int) -> tuple[int, ...]:
    """That of the row's main image, as `data[row]` gives it."""
    name = "image" if "image" in table.columns else main_image(table.columns)
    column = table.uniform_columns[name]
    return column.spec._replace(shape=column.row_shape(table.selection.row(row))).field.shape


def _check_has_all_groups(table: Table, order: Cycle, rows: Rows) -> None:
    for group in order.absent_groups(rows)[:1]:
        name = table.names.read(table.selection(rows[:1]))[0]
        raise DataError(
            f"With per_batch=True every bucket needs rows of every group, but the bucket "
            f"{_shape(table, rows[0])} of {name} has none of group {group}. Use fewer buckets, add "
            "such images, or leave out that bucket's rows with select."
        )
