"""What a training loop holds of a Loader: its iterator, `sampler` and `batch_sampler`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

from pixfeed._loader.accelerate import AccelerateLink
from pixfeed._loader.plans.interleaving import last_not_after
from pixfeed._loader.plans.steps import Batcher, Step
from pixfeed._loader.position import Position
from pixfeed._loader.prefetch import BatchFetcher
from pixfeed._transforms.base import Batch
from pixfeed._util.errors import WarnOnce
from pixfeed._util.threads import StoppedError

_PEEKED = (
    "A new loop over a Loader ends the running one, and skips the rest of its epoch. "
    "next(iter(loader)) is such a loop. To look at a batch, call loader.peek()."
)


class EpochIterator:
    """One `for` loop. It starts at its first `next`, so creating it changes nothing."""

    def __init__(
        self,
        position: Position,
        fetcher: BatchFetcher,
        find_batcher: Callable[[], Batcher],
        accelerate: AccelerateLink,
        warn: WarnOnce,
    ) -> None:
        self._position = position
        self._fetcher = fetcher
        self._find_batcher = find_batcher
        self._accelerate = accelerate
        self._warn = warn
        self._batcher: Batcher | None = None
        self._loop = -1
        self._is_done = False  # it has given its last batch

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        position = self._position
        with position.lock:
            if self._batcher is None:
                self._batcher = self._find_batcher()
                self._start(self._batcher)
            step = position.next_step(self._loop, self._batcher)
            if step is None:
                self._end()
                raise StopIteration  # prefetching continues into the next epoch
            try:
                batch = self._fetcher.fetch(self._batcher, step)
            except StoppedError:  # another thread, or a signal handler, closed the loader
                raise StopIteration from None
            position.advance(step)
            self._is_done = _ends_epoch(self._batcher, step)
            self._accelerate.on_batch(self._is_done)
            return batch

    def _start(self, batcher: Batcher) -> None:
        position = self._position
        before, only_looked = position.value, position.delivered == 1
        self._loop = position.start_loop(batcher)
        self._accelerate.start_loop(batcher.world_size)
        if only_looked and position.value > before and batcher.order.shuffled:
            self._warn(_PEEKED)

    def _end(self) -> None:
        was_done, self._is_done = self._is_done, True
        if self._loop == self._position.latest_loop:
            self._accelerate.end_loop()
        elif not was_done:
            self._warn(_PEEKED)

    def __del__(self) -> None:
        # Lightning and Keras drop the iterator after an epoch's last batch, without exhausting it.
        # That is not a `break`, so the next epoch's prefetched batches are kept.
        if self._position.is_unfinished(self._loop):
            self._fetcher.stop_prefetch()
        if self._loop == self._position.latest_loop:
            self._accelerate.end_loop()


@dataclass(frozen=True)
class Sampler:
    """`loader.sampler`, for trainers that count epochs themselves."""

    set_epoch: Callable[[int], None]


class BatchSampler:
    """`loader.batch_sampler`, for trainers that read its size or skip its first batches.

    Accelerate's `skip_first_batches` builds a DataLoader from this, the dataset and `collate_fn`.
    Each item moves the loader to a batch of the current epoch, and names no rows for the DataLoader
    to read. `collate_fn` then gives that batch. So a batch that is skipped is never made.
    """

    def __init__(
        self,
        batch_size: int | None,
        sampler: Sampler,
        position: Position,
        find_batcher: Callable[[], Batcher],
        accelerate: AccelerateLink,
    ) -> None:
        self.batch_size = batch_size
        self.sampler = sampler
        self.set_epoch = sampler.set_epoch
        self._position = position
        self._find_batcher = find_batcher
        self._accelerate = accelerate

    def __len__(self) -> int:
        batcher = self._find_batcher()
        return batcher.steps_in(self._position.value // batcher.order.length)

    def __iter__(self) -> Iterator[list[int]]:
        batcher, position = self._find_batcher(), self._position
        epoch = _trainer_epoch_at(batcher, position.value)
        start, end = epoch.start, epoch.stop  # also if a state has skipped ahead
        self._accelerate.on_load(within_epoch=False)
        self._accelerate.start_loop(batcher.world_size)
        try:
            while start < end and (step := batcher.step(start)):
                position.seek(start)
                self._accelerate.on_batch(_ends_epoch(batcher, step))
                yield []
                start = step.next_start
            position.seek(start)
        finally:
            self._accelerate.end_loop()


def _ends_epoch(batcher: Batcher, step: Step) -> bool:
    return not batcher.endless and step.next_start >= batcher.end_of_epoch(step.start)


def trainer_epoch(batcher: Batcher, epoch: int) -> range:
    """Its positions."""
    return range(batcher.trainer_epoch_start(epoch), batcher.trainer_epoch_start(epoch + 1))


def _trainer_epoch_at(batcher: Batcher, position: int) -> range:
    beyond = 1
    while batcher.trainer_epoch_start(beyond) <= position:
        beyond *= 2
    epoch = last_not_after(position, range(beyond), batcher.trainer_epoch_start)
    return trainer_epoch(batcher, epoch)
