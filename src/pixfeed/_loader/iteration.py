"""What a training loop holds of a Loader: its iterator and its `sampler`."""

from collections.abc import Callable
from typing import Self

from pixfeed._loader.plans.steps import Batcher
from pixfeed._loader.position import MAX_POSITION, Position
from pixfeed._loader.prefetch import BatchFetcher
from pixfeed._transforms.base import Batch
from pixfeed._util.arguments import whole_number
from pixfeed._util.threads import StoppedError


class EpochIterator:
    """One `for` loop. It starts at its first `next`, so creating it changes nothing."""

    def __init__(
        self, position: Position, fetcher: BatchFetcher, find_batcher: Callable[[], Batcher]
    ) -> None:
        self._position = position
        self._fetcher = fetcher
        self._find_batcher = find_batcher  # a bound method, which keeps the Loader alive
        self._batcher: Batcher | None = None
        self._loop = -1

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        position = self._position
        with position.lock:
            if self._batcher is None:
                self._batcher = self._find_batcher()
                self._loop = position.start_loop(self._batcher)
            step = position.next_step(self._loop, self._batcher)
            if step is None:
                raise StopIteration  # prefetching continues into the next epoch
            try:
                batch = self._fetcher.fetch(self._batcher, step)
            except StoppedError:  # another thread, or a signal handler, closed the loader
                raise StopIteration from None
            position.advance(step)
            return batch

    def __del__(self) -> None:
        # Lightning and Keras drop the iterator after an epoch's last batch, without exhausting it.
        # That is not a `break`, so the next epoch's prefetched batches are kept.
        if self._position.is_unfinished(self._loop):
            self._fetcher.stop_prefetch()


class Sampler:
    """`loader.sampler`, for trainers that count epochs themselves."""

    def __init__(self, position: Position, find_batcher: Callable[[], Batcher]) -> None:
        self._position = position
        self._find_batcher = find_batcher

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop run that epoch. A loader that is within it already stays put."""
        length = _trainer_epoch_length(self._find_batcher())
        self._position.set_epoch(whole_number("epoch", epoch, 0, MAX_POSITION // length), length)


def _trainer_epoch_length(batcher: Batcher) -> int:
    """A trainer's epoch is `len(loader)` batches, which are all full if the loader is endless."""
    if batcher.endless and not batcher.batch_size_varies:
        return batcher.steps_in(0) * batcher.batch_size * batcher.world_size
    return batcher.order.length
