"""`loader.sampler`, for trainers that count epochs themselves."""

from collections.abc import Callable

from pixfeed._loader.cursor import MAX_POSITION, Cursor
from pixfeed._loader.plans.steps import Stepper
from pixfeed._util.arguments import whole_number


class Sampler:
    def __init__(self, cursor: Cursor, find_stepper: Callable[[], Stepper]) -> None:
        self._cursor = cursor
        self._find_stepper = find_stepper

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop run that epoch. A loader that is within it already stays put."""
        cursor, length = self._cursor, _positions_in_an_epoch(self._find_stepper())
        epoch = whole_number("epoch", epoch, 0, MAX_POSITION // length)
        if cursor.position // length != epoch:
            cursor.place(epoch * length)
        cursor.asked_epoch = epoch


def _positions_in_an_epoch(stepper: Stepper) -> int:
    """A trainer's epoch is `len(loader)` batches, which are all full if the loader is endless."""
    if stepper.endless and not (stepper.levels and stepper.levels.batch_sizes):
        return stepper.steps_in(0) * stepper.batch_size * stepper.world_size
    return stepper.order.length
