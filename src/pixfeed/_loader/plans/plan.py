"""Puts the parts of a plan together."""

from pixfeed._dataset.dataset import Dataset
from pixfeed._loader.plans.bucketed import BucketStepper
from pixfeed._loader.plans.lots import Lots
from pixfeed._loader.plans.order import Order
from pixfeed._loader.plans.progressive import Levels, Progressive
from pixfeed._loader.plans.steps import Stepper
from pixfeed._loader.plans.weighted import Weighted, weighted_order

Plan = Progressive | Weighted


def plan_steps(
    data: Dataset,
    plan: Plan | None,
    seed: int,
    shuffle: bool,
    batch_size: int,
    last: str,
    endless: bool,
) -> Stepper:
    """The steps of a lone rank."""
    if not isinstance(plan, Plan | None):
        raise TypeError(f"plan must be a pf.Progressive or a pf.Weighted, not {plan!r}.")
    order = Order(len(data), seed, shuffle)
    if isinstance(plan, Weighted):
        order = weighted_order(plan, data, seed, shuffle)
    if (lots := Lots.of(data)) is None:
        levels = Levels(plan, data) if isinstance(plan, Progressive) else None
        return Stepper(order, batch_size, last, endless, levels)
    if isinstance(plan, Progressive):
        raise ValueError("Progressive needs images of one size. Resize to that, not to buckets.")
    orders = tuple(order.divide(lots.members))
    order.length = sum(each.length for each in orders)  # weights are rounded lot by lot
    return BucketStepper(order, batch_size, last, endless, None, lots=lots, orders=orders)
