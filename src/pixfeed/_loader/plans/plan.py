"""Chooses the order and the batcher for a Loader's arguments."""

from pixfeed._dataset.table import Table
from pixfeed._loader.plans.bucket_groups import BucketGroups
from pixfeed._loader.plans.bucketed import BucketBatcher
from pixfeed._loader.plans.order import Order
from pixfeed._loader.plans.progressive import Levels, Progressive
from pixfeed._loader.plans.steps import Batcher
from pixfeed._loader.plans.weighted import Weighted, weighted_order

Plan = Progressive | Weighted


def make_batcher(
    table: Table,
    plan: Plan | None,
    seed: int,
    shuffle: bool,
    batch_size: int,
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
        return Batcher(order, batch_size, last, endless, levels)
    if isinstance(plan, Progressive):
        raise ValueError("Progressive needs images of one size. Resize to that, not to buckets.")
    orders = tuple(order.per_bucket(buckets.members))
    order.length = sum(each.length for each in orders)  # weights are rounded for each bucket
    return BucketBatcher(order, batch_size, last, endless, None, buckets=buckets, orders=orders)
