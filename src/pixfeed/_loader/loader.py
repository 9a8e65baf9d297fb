"""`pf.Loader`."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._kernels.rng import Rng, derive_key
from pixfeed._loader import options, state
from pixfeed._loader.accelerate import AccelerateLink
from pixfeed._loader.assembly import Assembler
from pixfeed._loader.batchers import Batchers
from pixfeed._loader.habits import explaining_torch_options, is_in_worker, refuse_unpacking
from pixfeed._loader.iteration import BatchSampler, EpochIterator, Sampler, trainer_epoch
from pixfeed._loader.lightning import is_cycled, load_forgotten_state
from pixfeed._loader.partition import Partition
from pixfeed._loader.plans.plan import Plan
from pixfeed._loader.plans.steps import Batcher, Step
from pixfeed._loader.position import MAX_POSITION, Position
from pixfeed._transforms.base import Batch, Transform
from pixfeed._transforms.frameworks.choice import handoff_to
from pixfeed._util import ranks
from pixfeed._util.arguments import flag, seed_number, whole_number
from pixfeed._util.errors import WarnOnce
from pixfeed._util.extras import needs

Names = str | Sequence[str] | Mapping[str, str]


class Loader:
    """Batches in which each sample is a pure function of the dataset, the seed and its position.

    A batch is a dict of the dataset's fields, `index` (their rows), `padding`, and whatever the
    transforms add. Each `for` loop runs one new epoch.

    >>> loader = pf.Loader(data, 64, transforms=[pf.Flip(), pf.Normalize()])
    >>> [batch["image"].shape for batch in loader]
    [(64, 32, 32, 3), (36, 32, 32, 3)]

    Args:
        data: The dataset.
        batch_size: Samples a batch on each rank; with a JAX sharding, in the whole sharded array.
            A function gives each bucket its own, from the shape of a row's `image`.
        transforms: Callables `(batch, rng) -> batch`, run in turn on background threads.
        seed: Decides the order and all draws. Give every rank the same one.
        shuffle: If False and not `endless`, every epoch also repeats the first one's draws.
            "blocks" keeps neighbouring rows near each other, for remote or slow storage.
        endless: Never stop, and fill batches across the ends of epochs.
        last: What becomes of an epoch's last rows: "keep" makes a short batch, "drop" leaves them
            out, "pad" fills the batch with repeated rows, which are True in `padding`.
        plan: A `pf.Progressive`, to change the resolution and batch size along the run; or a
            `pf.Weighted`, to mix datasets, repeat rows or balance classes.
        to: "numpy", "torch", "jax" or "tensorflow". Captions stay lists of str.
        device: A torch or JAX device, or a JAX sharding. Batches are copied there ahead of time.
        finish: With "device", uint8 crosses to the device, and the `Normalize`, `BitDepth`, `Cast`
            and normal noise that end `transforms` run there. It needs torch or JAX.
        channels_first: Lay out images and masks as (..., C, H, W). The default is for torch only.
        rank: By default that of the torch or JAX job, or else `RANK`, looked up at each use.
        world_size: Likewise, or else `WORLD_SIZE`.
        threads: By default this rank's share of the cores that the CPU quota allows, at most
            16. With 0, each batch is made by the thread that asks for it.
        prefetch: How many batches are under way at once. The default is two more than `threads`;
            and more if they are quick to make and the loop still has to wait for them.
        memory: Bytes that the batches under way may take, with the one delivered last. One batch
            is made ahead in any case. The default is 1 GiB, unless `prefetch` is given.
        on_error: "substitute" replaces a damaged row by another, the same one on every run, with
            one warning. `index` then names the substitute.
        max_bad_rows: How many rows may be substituted before that is an error. The default is
            100 or 1% of the rows, whichever is more, but at most half of them.
    """

    _is_accelerate_prepared = True  # so that `prepare_data_loader` returns it as it is

    @explaining_torch_options
    def __init__(
        self,
        data: Dataset,
        batch_size: int | Callable[[tuple[int, ...]], int],
        *,
        transforms: Iterable[Transform] = (),
        seed: int = 0,
        shuffle: bool | Literal["blocks"] = True,
        endless: bool = False,
        last: Literal["keep", "drop", "pad"] = "keep",
        plan: Plan | None = None,
        to: Literal["numpy", "torch", "jax", "tensorflow"] = "numpy",
        device: Any = None,
        finish: Literal["host", "device"] = "host",
        channels_first: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        memory: int | None = None,
        on_error: Literal["raise", "substitute"] = "raise",
        max_bad_rows: int | None = None,
    ) -> None:
        if not isinstance(data, Dataset):
            raise TypeError(
                f"data must be a Dataset, not {type(data).__name__}. Use pf.open(data)."
            )
        if not len(data):
            raise ValueError("The dataset has no rows. Select at least one.")
        self._dataset = data
        self._table = table = table_of(data)
        self._seed = seed = seed_number(seed)
        self._to = to
        self._handoff = handoff = handoff_to(to, device)
        self._warn = WarnOnce()
        self._accelerate = AccelerateLink(self._warn)
        self._partition = partition = Partition(rank, world_size, handoff.shards, self._warn)
        self._position = Position()
        batcher = options.build_batcher(
            table,
            partition,
            seed,
            batch_size=batch_size,
            plan=plan,
            shuffle=shuffle,
            last=last,
            endless=endless,
        )
        self._batch_size = None if callable(batch_size) else int(batch_size)
        self._batchers = Batchers(batcher, partition, handoff, self._position)
        self._substitutes = options.build_substitutes(
            table, batcher, seed, on_error=on_error, max_bad_rows=max_bad_rows
        )
        self._chain = options.build_chain(
            table,
            handoff,
            seed,
            transforms=transforms,
            to=to,
            channels_first=channels_first,
            finish=finish,
        )
        self._assembler = Assembler(table, self._chain, handoff, self._substitutes)
        self._fetcher = options.build_fetcher(
            table,
            self._assembler,
            handoff,
            threads=threads,
            prefetch=prefetch,
            memory=memory,
            shuffle=shuffle,
            stays_on_host=device is None and to != "jax",
        )
        self._last_asked: tuple[object, ...] = None, None, None  # of `next_batch`

    @property
    def dataset(self) -> Dataset:
        """The dataset that was given.

        >>> pf.Loader(data, 8).dataset is data
        True
        """
        return self._dataset

    @property
    def batch_size(self) -> int | None:
        """The batch size that was given, or None if that was a function. It cannot be changed.

        >>> pf.Loader(data, 8).batch_size
        8
        """
        return self._batch_size

    @batch_size.setter
    def batch_size(self, size: int | None) -> None:
        if size != self._batch_size:
            self._warn(
                "Assigning loader.batch_size changes nothing. Call loader.next_batch(size), or "
                "build a new Loader and give it this one's state_dict()."
            )

    @property
    def position(self) -> int:
        """Where the next batch starts: epoch * its length + offset, over all ranks. Settable."""
        return self._position.value

    @position.setter
    def position(self, position: int) -> None:
        self._position.seek(whole_number("position", position, 0, MAX_POSITION))

    @property
    def epoch(self) -> int:
        """The epoch that `position` lies in. Setting it moves to that epoch's start.

        >>> loader = pf.Loader(data, 8)
        >>> loader.epoch = 2
        >>> loader.position
        200
        """
        return self.position // self._batchers.base.order.length

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        length = self._batchers.base.order.length
        self.position = whole_number("epoch", epoch, 0, MAX_POSITION // length) * length

    @property
    def bad_rows(self) -> dict[int, str]:
        """The rows that this loader has substituted so far, and what is wrong with each.

        >>> loader = pf.Loader(data, 8, on_error="substitute")
        >>> batches = list(loader)
        >>> loader.bad_rows
        {}
        """
        reported = self._substitutes.reported if self._substitutes else {}
        return {row: str(problem) for row, problem in reported.items()}

    @property
    def waited(self) -> float:
        """How many seconds its loops and `next_batch` have waited for batches, in all.

        >>> loader = pf.Loader(data, 8)
        >>> before = loader.waited
        >>> batches = list(loader)
        >>> before, loader.waited > 0
        (0.0, True)
        """
        return self._fetcher.waited

    @property
    def sampler(self) -> Sampler:
        """For Lightning and other trainers that call `sampler.set_epoch`. Your loop need not.

        >>> loader = pf.Loader(data, 8)
        >>> loader.sampler.set_epoch(3)
        >>> loader.position
        300
        """
        return Sampler(self.set_epoch)

    @property
    def batch_sampler(self) -> BatchSampler:
        """For DeepSpeed, which reads its size, and for Accelerate's `skip_first_batches`.

        >>> pf.Loader(data, 8).batch_sampler.batch_size
        8
        """
        return BatchSampler(
            self.batch_size,
            self.sampler,
            self._position,
            self._batchers.for_counting,
            self._accelerate,
        )

    @property
    def prefetch_factor(self) -> None:
        """For the DataLoader of `skip_first_batches`, whose own default would need workers.

        >>> pf.Loader(data, 8).prefetch_factor
        """
        return None

    def collate_fn(self, rows: Sequence[Any]) -> Batch:
        """For the DataLoader of `skip_first_batches`: the batch that `batch_sampler` has reached.

        >>> pf.Loader(data, 4, shuffle=False).collate_fn([])["index"]
        array([0, 1, 2, 3])
        """
        if len(rows):
            raise ValueError("A Loader makes its own batches. Loop over it, with no DataLoader.")
        return self.next_batch()

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop run that epoch; from the saved place, if a loaded state lies in it.

        >>> loader = pf.Loader(data, 8)
        >>> loader.set_epoch(3)
        >>> loader.position
        300
        """
        load_forgotten_state(self)
        batcher = self._batchers.for_counting()
        if batcher.order.shuffled and is_cycled(self):
            self._warn(
                "Lightning runs this Loader into its next epochs to match a longer one, and then "
                "sets it back, so batches come again with the same draws. Give the loaders one "
                'len(), by their batch sizes or repeated rows, or use the mode "min_size" of '
                "CombinedLoader."
            )
        epoch = whole_number("epoch", epoch, 0, MAX_POSITION // batcher.trainer_epoch_start(1))
        self._position.set_epoch(epoch, trainer_epoch(batcher, epoch))

    def __len__(self) -> int:
        """The batches of a whole epoch; of the current one, if the batch size changes."""
        self._partition.check_length()
        if not self._partition.world_size_is_given:
            self._accelerate.on_len()
        return self._batchers.for_counting().steps_in(self.epoch)

    def __iter__(self) -> Iterator[Batch]:
        if not self._partition.rank_is_given:
            ranks.refuse_repeating_workers()
        has_new_epochs = self._batchers.base.order.shuffled and not self._batchers.base.endless
        if has_new_epochs and self._position.is_untouched and is_in_worker():
            self._warn(
                "This Loader runs in a DataLoader's worker, and each new worker starts at epoch 0 "
                "again, with the same order and draws. Give the DataLoader num_workers=0, or call "
                "loader.set_epoch(epoch) before each loop."
            )
        refuse_unpacking(sys._getframe(1))
        return EpochIterator(
            self._position, self._fetcher, self._batchers.for_training, self._accelerate, self._warn
        )

    def peek(self) -> Batch:
        """The batch at `position`. The loader does not move, and a running loop goes on.

        >>> loader = pf.Loader(data, 4, shuffle=False)
        >>> loader.peek()["index"], loader.position
        (array([0, 1, 2, 3]), 0)
        """
        return self.at(self._next_step(self._batchers.for_reading()).start)

    def at(self, position: int) -> Batch:
        """The batch that starts at `position`, made on this thread. The loader does not move.

        >>> loader = pf.Loader(data, 4, shuffle=False)
        >>> loader.at(10)["index"]
        array([10, 11, 12, 13])
        """
        batcher = self._batchers.for_reading()
        step = batcher.step(whole_number("position", position, 0, MAX_POSITION))
        if step is None:
            raise ValueError(
                f'No batch starts at position {position}: last="drop" leaves out the rest of that '
                "epoch. Give an earlier position."
            )
        [assembled] = self._assembler.make(batcher, np.empty, [step])
        return self._assembler.deliver(assembled)

    def next_batch(
        self,
        batch_size: int | None = None,
        lod: float | None = None,
        *,
        full_size: bool | None = None,
    ) -> Batch:
        """The batch at `position`, at any size and level. It never runs out of epochs.

        `full_size` overrides the plan's. Batches are prefetched only while the arguments stay the
        same.

        >>> loader = pf.Loader(data, 8, plan=pf.Progressive(), endless=True)
        >>> loader.next_batch(64, lod=2)["image"].shape, loader.position
        ((64, 8, 8, 3), 64)
        >>> loader.next_batch(64, lod=2, full_size=True)["image"].shape
        (64, 32, 32, 3)
        """
        if batch_size is not None:
            batch_size = self._partition.per_shard("batch_size", batch_size)
        if (levels := self._batchers.base.levels) is not None:
            lod = None if lod is None else levels.check_lod(lod)
            full_size = None if full_size is None else flag("full_size", full_size)
        elif lod is not None or full_size is not None:
            option = "full_size" if lod is None else "lod"
            raise ValueError(f"{option}= needs levels. Give the Loader plan=pf.Progressive().")
        asked = batch_size, lod, full_size
        batcher = self._batchers.for_training(
            fixed_size=batch_size, fixed_lod=lod, full_size=full_size
        )
        with self._position.lock:
            step = self._next_step(batcher)
            repeated, self._last_asked = self._last_asked == asked, asked
            batch = self._fetcher.fetch(batcher, step, prefetch=repeated)
            self._position.advance(step)
            return batch

    def random_labels(self, count: int) -> Any:
        """The labels of `count` rows drawn at random, for generated images. The loader stays put.

        They are as stored: no transform runs on them. They depend on the seed, the position, the
        rank and the number of calls at that position.

        >>> labelled = pf.open({"image": data, "label": np.arange(100) % 10})
        >>> pf.Loader(labelled, 8).random_labels(5).shape
        (5,)
        """
        if "label" not in self._table.columns:
            raise ValueError("The dataset has no field 'label' to draw from.")
        count = self._partition.per_shard("count", count)
        calls = self._position.count_label_call()
        key = derive_key(self._seed, f"labels at {self.position}", calls)
        numbers = np.add.outer(
            np.array(self._partition.local_ranks(), np.int64) * count, np.arange(count)
        )
        rows = self._batchers.base.order.draw(Rng(key, numbers.ravel(), {}))
        self._handoff.attach()
        labels = self._handoff(self._table.read(rows, ["label"]))
        return self._assembler.deliver((labels, {}))["label"]

    def tf_dataset(
        self, inputs: Names | None = None, target: Names | None = None, weight: Names | None = None
    ) -> Any:
        """The batches as a `tf.data.Dataset`, each loop over which is a loop over this loader.

        Its elements are `(inputs, target, weight)` as `keras.Model.fit` takes them, as far as those
        are given. Each is a field's name, or a list or dict of names. `inputs` is by default the
        whole batch.

        >>> loader = pf.Loader(data, 10, transforms=[pf.Normalize(), pf.Diffuse()])
        >>> (noisy, t), target = loader.tf_dataset(["noisy", "t"], "target").element_spec
        >>> noisy.shape, t.dtype
        (TensorShape([None, 32, 32, 3]), tf.int64)
        """
        if self._to not in ("numpy", "tensorflow"):
            raise ValueError(f'tf_dataset needs to="tensorflow", not to="{self._to}".')
        with needs("tensorflow", "tf_dataset"):
            from pixfeed._loader.tf_data import tf_dataset
        example = self.at(self.epoch * self._batchers.base.order.length)
        parts = inputs, target, weight
        return tf_dataset(self, example, self.epoch, self._batchers.for_reading, self._chain, parts)

    def state_dict(self) -> dict[str, Any]:
        """Small JSON that counts the delivered samples. It is the same on every rank.

        >>> loader, resumed = pf.Loader(data, 8), pf.Loader(data, 16)
        >>> batch = next(iter(loader))
        >>> resumed.load_state_dict(loader.state_dict())
        >>> resumed.position
        8
        """
        return state.save(
            self._run(), self._batchers.for_state(), self.position, self._position.label_calls
        )

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Goes on from a saved state, with any batch size, thread count and world size.

        Within an epoch, rows in buckets need the same global batch size. A state of other data is
        refused; with `strict=False` the loader warns, and starts a new epoch with unused draws.

        >>> loader, grown = pf.Loader(data.select(range(90)), 8), pf.Loader(data, 8)
        >>> batch = loader.next_batch()
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=pf.DataWarning):
        ...     grown.load_state_dict(loader.state_dict(), strict=False)
        >>> grown.epoch
        1
        """
        run, batcher, earlier = (
            self._run(),
            self._batchers.for_state(),
            self._table.other_fingerprints,
        )
        if not flag("strict", strict):
            start = state.new_start(run, state_dict, earlier, batcher)
            if start is not None:
                self.position = start
                return
        position, label_calls = state.load(run, state_dict, earlier)
        state.check_batching(state_dict, batcher)
        self._position.restore(position, label_calls, state_dict)
        self._accelerate.on_load(within_epoch=position % batcher.order.length > 0)

    def close(self) -> None:
        """Ends the current iterator and stops the threads. A new loop would start them again.

        >>> loader = pf.Loader(data, 8, endless=True)
        >>> batch = next(iter(loader))
        >>> loader.close()  # as at the end of `with loader:`
        """
        self._position.end_loop()
        self._fetcher.stop_prefetch(wait=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        batch_size = self._batchers.base.batch_size * self._handoff.shards.total
        size = f"up to {batch_size}" if self._batch_size is None else batch_size
        return (
            f"Loader of {len(self._table):,} {self._batchers.base.order.name} rows in batches of "
            f"{size}, at position {self.position:,} (epoch {self.epoch})"
        )

    def _run(self) -> state.Run:
        table, order = self._table, self._batchers.base.order
        return state.Run(table.fingerprint, len(table), self._seed, order.name)

    def _next_step(self, batcher: Batcher) -> Step:
        step = batcher.step(self.position) or batcher.step(batcher.end_of_epoch(self.position))
        assert step is not None  # a whole epoch always has a step
        return step
