"""`pf.Loader`: a position, and the iterators that move it."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Self

import numpy as np

from pixfeed._arguments import flag, one_of, seed_number, whole_number
from pixfeed._buffers import Allocate, BufferPool
from pixfeed._dataset import Dataset
from pixfeed._frameworks import ranks
from pixfeed._frameworks.handoff import handoff
from pixfeed._loader import state
from pixfeed._loader.assembly import Assembler
from pixfeed._loader.prefetch import Prefetcher
from pixfeed._plans.order import Order
from pixfeed._plans.steps import Step, Stepper
from pixfeed._transforms.base import Batch, Transform
from pixfeed._transforms.chain import Chain

_MAX_POSITION = 2**62 - 1
_MAX_DEFAULT_THREADS = 8
_BUFFERS_PER_BATCH = 8


class Loader:
    """Batches in which each sample is a pure function of the dataset, the seed and its position.

    A batch is a dict of the dataset's fields, `index` (their rows), `padding`, and whatever the
    transforms add. Each `for` loop runs one new epoch.

    >>> loader = pf.Loader(data, 64, transforms=[pf.Flip(), pf.Normalize()])
    >>> [batch["image"].shape for batch in loader]
    [(64, 32, 32, 3), (36, 32, 32, 3)]

    Args:
        data: The dataset.
        batch_size: Samples a batch on each rank.
        transforms: Callables `(batch, rng) -> batch`, run in turn on background threads.
        seed: Decides the order and all draws. Give every rank the same one.
        shuffle: If False and not `endless`, every epoch also repeats the first one's draws.
        endless: Never stop, and fill batches across the ends of epochs.
        last: What becomes of an epoch's last rows: "keep" makes a short batch, "drop" leaves them
            out, "pad" fills the batch with repeated rows, which are True in `padding`.
        to: "numpy" or "torch".
        device: Where torch tensors go.
        channels_first: Lay out pictures and masks as (..., C, H, W). The default is for torch only.
        rank: By default that of the torch or JAX job, or else `RANK`, looked up at each use.
        world_size: Likewise, or else `WORLD_SIZE`.
        threads: By default this rank's share of the cores, at most 8. With 0, each batch is made
            by the thread that asks for it.
        prefetch: How many batches are under way at once. The default is two more than `threads`.
    """

    def __init__(
        self,
        data: Dataset,
        batch_size: int,
        *,
        transforms: Iterable[Transform] = (),
        seed: int = 0,
        shuffle: bool = True,
        endless: bool = False,
        last: Literal["keep", "drop", "pad"] = "keep",
        plan: None = None,
        to: Literal["numpy", "torch"] = "numpy",
        device: Any = None,
        channels_first: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        on_error: Literal["raise"] = "raise",
    ) -> None:
        if not isinstance(data, Dataset):
            raise TypeError(
                f"data must be a Dataset, not {type(data).__name__}. Use pf.open(data)."
            )
        if not len(data):
            raise ValueError("The dataset has no rows. Select at least one.")
        if plan is not None:
            raise TypeError(f"{plan!r} is not a plan. Leave plan= out.")
        one_of("on_error", on_error, ("raise",))
        self._data = data
        self._batch_size = whole_number("batch_size", batch_size, 1, 2**31)
        self._seed = seed_number(seed)
        self._order = Order(len(data), self._seed, flag("shuffle", shuffle))
        self._endless = flag("endless", endless)
        self._repeats_draws = not shuffle and not endless
        self._last = one_of("last", last, ("keep", "drop", "pad"))
        self._rank = None if rank is None else whole_number("rank", rank)
        self._world_size = None if world_size is None else whole_number("world_size", world_size, 1)
        if self._rank is not None and self._world_size is not None:
            ranks.find_rank(self._rank, self._world_size)
        self._threads = (
            _default_threads() if threads is None else whole_number("threads", threads, 0, 1024)
        )
        self._prefetch = (
            self._threads + 2 if prefetch is None else whole_number("prefetch", prefetch, 0, 65536)
        )
        planar = to == "torch" if channels_first is None else flag("channels_first", channels_first)
        self._assembler = Assembler(
            data, Chain(transforms, self._seed, planar), handoff(to, device)
        )

        self._position = 0
        self._placed = True  # the next iterator starts at the position, even within an epoch
        self._iterators = 0  # how many have started; only the latest may go on
        self._prefetcher: Prefetcher[Step, Batch] | None = None
        self._prefetched_by: Stepper | None = None

    @property
    def dataset(self) -> Dataset:
        """The dataset that was given."""
        return self._data

    @property
    def position(self) -> int:
        """Where the next batch starts: epoch * len(dataset) + offset, over all ranks. Settable."""
        return self._position

    @position.setter
    def position(self, position: int) -> None:
        self._position = whole_number("position", position, 0, _MAX_POSITION)
        self._placed = True

    @property
    def epoch(self) -> int:
        """The epoch that `position` lies in. Setting it moves to that epoch's start."""
        return self._position // self._order.length

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        length = self._order.length
        self.position = whole_number("epoch", epoch, 0, _MAX_POSITION // length) * length

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        return self._stepper(rank=0).steps_per_epoch()

    def __iter__(self) -> Iterator[Batch]:
        return _Iterator(self)

    def at(self, position: int) -> Batch:
        """The batch that starts at `position`, made on this thread. The loader does not move.

        >>> loader = pf.Loader(data, 4, shuffle=False)
        >>> loader.at(10)["index"]
        array([10, 11, 12, 13])
        """
        stepper = self._stepper()
        step = stepper.step(whole_number("position", position, 0, _MAX_POSITION))
        if step is None:
            raise ValueError(
                f'No batch starts at position {position}: last="drop" leaves out the rest of that '
                "epoch. Give an earlier position."
            )
        return _make(self._assembler, stepper, np.empty, step)

    def state_dict(self) -> dict[str, Any]:
        """Small JSON that counts the delivered samples. It is the same on every rank.

        >>> loader, resumed = pf.Loader(data, 8), pf.Loader(data, 16)
        >>> batch = next(iter(loader))
        >>> resumed.load_state_dict(loader.state_dict())
        >>> resumed.position
        8
        """
        return state.save(self._run(), self._position)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Goes on from a saved state, with any batch size, thread count and world size."""
        self.position = state.restore(self._run(), state_dict)

    def close(self) -> None:
        """Ends the current iterator and stops the threads. A new loop would start them again."""
        self._iterators += 1
        if self._prefetcher is not None:
            self._prefetcher.stop(patience=None)
        self._stop_prefetching()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prefetcher": None, "_prefetched_by": None}

    def __repr__(self) -> str:
        return (
            f"Loader of {self._order.length:,} {self._order.name} rows in batches of "
            f"{self._batch_size}, at position {self._position:,} (epoch {self.epoch})"
        )

    def _run(self) -> state.Run:
        return state.Run(self._data.fingerprint, len(self._data), self._seed, self._order.name)

    def _stepper(self, rank: int | None = None) -> Stepper:
        world_size = ranks.find_world_size(self._world_size)
        stepper = Stepper(
            self._order,
            self._batch_size,
            self._last,
            self._endless,
            self._repeats_draws,
            ranks.find_rank(self._rank, world_size) if rank is None else rank,
            world_size,
        )
        if stepper.step(0) is None:
            raise ValueError(
                f'last="drop" leaves no batch: there are {self._order.length:,} rows, and a batch '
                f'on {world_size} rank(s) takes {self._batch_size * world_size:,}. Use last="pad" '
                "or a smaller batch_size."
            )
        return stepper

    def _deliver(self, stepper: Stepper, step: Step) -> Batch:
        try:
            if not (self._threads and self._prefetch):
                batch = _make(self._assembler, stepper, np.empty, step)
            else:
                batch = self._prefetcher_at(stepper, step).take()
        except BaseException:  # the position stays, so asking again tries this batch again
            self._stop_prefetching()
            raise
        self._position = step.following
        return batch

    def _prefetcher_at(self, stepper: Stepper, step: Step) -> Prefetcher[Step, Batch]:
        prefetcher = self._prefetcher
        if prefetcher is None or not prefetcher.is_at(step) or self._prefetched_by != stepper:
            self._stop_prefetching()
            pool = BufferPool(_BUFFERS_PER_BATCH * (self._prefetch + 2))
            make = functools.partial(_make, self._assembler, stepper, pool.empty)
            prefetcher = Prefetcher(make, stepper.steps(step), self._threads, self._prefetch)
            self._prefetcher, self._prefetched_by = prefetcher, stepper
        return prefetcher

    def _stop_prefetching(self) -> None:
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher is not None:
            prefetcher.stop()


class _Iterator:
    """One pass. It takes its epoch at the first `next`, and follows if the position is set."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._stepper: Stepper | None = None
        self._number = -1
        self._end = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        loader, stepper = self._loader, self._stepper or self._start()
        if self._number != loader._iterators:
            raise StopIteration
        if loader._placed:
            loader._placed = False
            self._end = (loader.epoch + 1) * stepper.order.length
        step = stepper.step(loader._position)
        if not stepper.endless and (step is None or step.start >= self._end):
            loader._position, self._number = self._end, -1  # the threads go on with the next epoch
            raise StopIteration
        assert step is not None
        return loader._deliver(stepper, step)

    def __del__(self) -> None:
        if self._number == self._loader._iterators:
            self._loader._stop_prefetching()

    def _start(self) -> Stepper:
        loader = self._loader
        self._stepper = stepper = loader._stepper()
        if not (loader._placed or stepper.endless):
            loader._position += -loader._position % stepper.order.length  # past an abandoned epoch
        loader._placed = True
        loader._iterators += 1
        self._number = loader._iterators
        return stepper


def _make(assembler: Assembler, stepper: Stepper, allocate: Allocate, step: Step) -> Batch:
    try:
        return assembler.batch(stepper.samples(step), allocate)
    except StopIteration as error:  # it would pass for the end of the epoch
        raise RuntimeError("A transform raised StopIteration.") from error
    except Exception as error:
        error.add_note(
            f"In the batch at position {step.start}; loader.at({step.start}) repeats it."
        )
        raise


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min((cores or 1) // ranks.ranks_on_this_machine(), _MAX_DEFAULT_THREADS))
