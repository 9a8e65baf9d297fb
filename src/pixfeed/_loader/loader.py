"""`pf.Loader`."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._kernels.rng import Rng, derive_key
from pixfeed._loader import state
from pixfeed._loader.assembly import Assembler
from pixfeed._loader.cursor import MAX_POSITION, Cursor, Pass
from pixfeed._loader.plans.plan import Plan, plan_steps
from pixfeed._loader.plans.progressive import Progressive
from pixfeed._loader.plans.steps import Stepper
from pixfeed._loader.sampler import Sampler
from pixfeed._loader.share import Share
from pixfeed._loader.substitution import Substitutes
from pixfeed._transforms.base import Batch, Transform
from pixfeed._transforms.chain import Chain
from pixfeed._transforms.frameworks.choice import handoff_to
from pixfeed._transforms.spec import Kind
from pixfeed._util import ranks
from pixfeed._util.arguments import flag, one_of, seed_number, whole_number
from pixfeed._util.cores import MOST_THREADS_BY_DEFAULT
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
        transforms: Callables `(batch, rng) -> batch`, run in turn on background threads.
        seed: Decides the order and all draws. Give every rank the same one.
        shuffle: If False and not `endless`, every epoch also repeats the first one's draws.
        endless: Never stop, and fill batches across the ends of epochs.
        last: What becomes of an epoch's last rows: "keep" makes a short batch, "drop" leaves them
            out, "pad" fills the batch with repeated rows, which are True in `padding`.
        plan: A `pf.Progressive`, to change the resolution and batch size along the run; or a
            `pf.Weighted`, to mix datasets, repeat rows or balance classes.
        to: "numpy", "torch", "jax" or "tensorflow". Captions stay lists of str.
        device: A torch or JAX device, or a JAX sharding. Batches are copied there ahead of time.
        channels_first: Lay out images and masks as (..., C, H, W). The default is for torch only.
        rank: By default that of the torch or JAX job, or else `RANK`, looked up at each use.
        world_size: Likewise, or else `WORLD_SIZE`.
        threads: By default this rank's share of the cores that the CPU quota allows, at most
            16. With 0, each batch is made by the thread that asks for it.
        prefetch: How many batches are under way at once. The default is two more than `threads`;
            and more if they are quick to make and the loop still has to wait for them.
        on_error: "substitute" replaces a damaged row by another, the same one on every run, with
            one warning. `index` then names the substitute.
        max_bad_rows: How many rows may be substituted before that is an error. The default is
            100 or 1% of the rows, whichever is more, but at most half of them.
    """

    batch_sampler = None  # Lightning reads this of whatever has a `sampler`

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
        plan: Plan | None = None,
        to: Literal["numpy", "torch", "jax", "tensorflow"] = "numpy",
        device: Any = None,
        channels_first: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        on_error: Literal["raise", "substitute"] = "raise",
        max_bad_rows: int | None = None,
    ) -> None:
        if not isinstance(data, Dataset):
            raise TypeError(
                f"data must be a Dataset, not {type(data).__name__}. Use pf.open(data)."
            )
        if not len(data):
            raise ValueError("The dataset has no rows. Select at least one.")
        self._data = data
        self._seed = seed_number(seed)
        self._to, self._handoff = to, handoff_to(to, device)
        self._share = share = Share(rank, world_size, self._handoff.shards)
        if isinstance(plan, Progressive) and plan.batch_sizes:
            sizes = plan.batch_sizes.items()
            per_shard = {key: share.per_shard(f"batch_sizes[{key}]", size) for key, size in sizes}
            plan = dataclasses.replace(plan, batch_sizes=per_shard)
        self._steps = plan_steps(
            data,
            plan,
            self._seed,
            flag("shuffle", shuffle),
            share.per_shard("batch_size", batch_size),
            one_of("last", last, ("keep", "drop", "pad")),
            flag("endless", endless),
        )

        self._substitutes = None
        if one_of("on_error", on_error, ("raise", "substitute")) == "substitute":
            self._substitutes = Substitutes(
                len(data), self._seed, max_bad_rows, self._steps.stand_ins
            )
        elif max_bad_rows is not None:
            raise ValueError('max_bad_rows needs on_error="substitute". Add that, or leave it out.')
        planar = to == "torch" if channels_first is None else flag("channels_first", channels_first)
        latents = [
            name
            for name, column in table_of(data).columns.items()
            if column.spec.kind == Kind.LATENT
        ]
        self._chain = chain = Chain(transforms, self._seed, planar, latents)
        if chain.is_time_major and self._handoff.shards.total > 1:
            raise ValueError(
                "The sharding cuts the first axis, which with time_major counts the frames. Leave "
                "time_major out, or put the mesh's axis second, as in PartitionSpec(None, 'data')."
            )
        added = {"index", "padding", *(["lod"] if self._steps.levels else [])}
        for name in table_of(data).columns.keys() & added:
            raise ValueError(
                f"The dataset has a field {name!r}, but a batch needs that name. Leave the field "
                "out with fields= in pf.open."
            )
        self._assembler = Assembler(data, chain, self._handoff, self._substitutes)

        if threads is None:
            threads = min(ranks.cores_of_this_rank(), MOST_THREADS_BY_DEFAULT)
        threads = whole_number("threads", threads, 0, 1024)
        stays_on_host = device is None and to != "jax"
        bundled = prefetch is None and stays_on_host and self._assembler.can_bundle
        prefetch = whole_number("prefetch", threads + 2 if prefetch is None else prefetch, 0, 65536)
        self._cursor = Cursor(self._assembler, self._handoff, threads, prefetch, bundled)
        self._last_asked: tuple[int | None, float | None] = None, None  # of `next_batch`
        self._label_draws = 0, 0  # at which position `random_labels` was last called, and how often
        self._loaded: Mapping[str, Any] | None = None  # the state that gave the position

    @property
    def dataset(self) -> Dataset:
        """The dataset that was given.

        >>> pf.Loader(data, 8).dataset is data
        True
        """
        return self._data

    @property
    def position(self) -> int:
        """Where the next batch starts: epoch * its length + offset, over all ranks. Settable."""
        return self._cursor.position

    @position.setter
    def position(self, position: int) -> None:
        self._cursor.place(whole_number("position", position, 0, MAX_POSITION))
        self._label_draws, self._loaded = (0, 0), None

    @property
    def epoch(self) -> int:
        """The epoch that `position` lies in. Setting it moves to that epoch's start.

        >>> loader = pf.Loader(data, 8)
        >>> loader.epoch = 2
        >>> loader.position
        200
        """
        return self.position // self._steps.order.length

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        length = self._steps.order.length
        self.position = whole_number("epoch", epoch, 0, MAX_POSITION // length) * length

    @property
    def bad_rows(self) -> dict[int, str]:
        """The rows that this loader has substituted so far, and what is wrong with each.

        >>> loader = pf.Loader(data, 8, on_error="substitute")
        >>> batches = list(loader)
        >>> loader.bad_rows
        {}
        """
        return dict(self._substitutes.reported) if self._substitutes else {}

    @property
    def waited(self) -> float:
        """How many seconds its loops and `next_batch` have waited for batches, in all.

        >>> loader = pf.Loader(data, 8)
        >>> before = loader.waited
        >>> batches = list(loader)
        >>> before, loader.waited > 0
        (0.0, True)
        """
        return self._cursor.waited

    @property
    def sampler(self) -> Sampler:
        """For Lightning and other trainers that call `sampler.set_epoch`. Your loop need not.

        >>> loader = pf.Loader(data, 8)
        >>> loader.sampler.set_epoch(3)
        >>> loader.position
        300
        """
        return Sampler(self._cursor, self._any_stepper)

    def __len__(self) -> int:
        """The batches of a whole epoch; of the current one, if the batch size changes."""
        return self._any_stepper().steps_in(self.epoch)

    def __iter__(self) -> Iterator[Batch]:
        if not self._share.rank_is_given:
            ranks.refuse_repeating_workers()
        return Pass(self._cursor, self._stepper)

    def at(self, position: int) -> Batch:
        """The batch that starts at `position`, made on this thread. The loader does not move.

        >>> loader = pf.Loader(data, 4, shuffle=False)
        >>> loader.at(10)["index"]
        array([10, 11, 12, 13])
        """
        stepper = self._stepper()
        step = stepper.step(whole_number("position", position, 0, MAX_POSITION))
        if step is None:
            raise ValueError(
                f'No batch starts at position {position}: last="drop" leaves out the rest of that '
                "epoch. Give an earlier position."
            )
        [made] = self._assembler.make(stepper, np.empty, [step])
        return self._received(self._assembler.release(made))

    def next_batch(self, batch_size: int | None = None, lod: float | None = None) -> Batch:
        """The batch at `position`, at any size and level. It never runs out of epochs.

        Batches are prefetched only while the arguments stay the same.

        >>> loader = pf.Loader(data, 8, plan=pf.Progressive(), endless=True)
        >>> loader.next_batch(64, lod=2)["image"].shape, loader.position
        ((64, 8, 8, 3), 64)
        """
        if batch_size is not None:
            batch_size = self._share.per_shard("batch_size", batch_size)
        if lod is not None:
            if self._steps.levels is None:
                raise ValueError("lod= needs levels. Give the Loader plan=pf.Progressive().")
            lod = self._steps.levels.checked(lod)
        stepper = self._stepper(fixed_size=batch_size, fixed_lod=lod)
        with self._cursor.lock:
            step = stepper.step(self.position) or stepper.step(stepper.end_of_epoch(self.position))
            assert step is not None  # a whole epoch always has a step
            repeated, self._last_asked = self._last_asked == (batch_size, lod), (batch_size, lod)
            return self._cursor.deliver(stepper, step, foreseeable=repeated)

    def random_labels(self, count: int) -> Any:
        """The labels of `count` rows drawn at random, for generated images. The loader stays put.

        They are as stored: no transform runs on them. They depend on the seed, the position, the
        rank and the number of calls at that position.

        >>> labelled = pf.open({"image": data, "label": np.arange(100) % 10})
        >>> pf.Loader(labelled, 8).random_labels(5).shape
        (5,)
        """
        if "label" not in table_of(self._data).columns:
            raise ValueError("The dataset has no field 'label' to draw from.")
        count = self._share.per_shard("count", count)
        calls = self._label_calls()
        self._label_draws = self.position, calls + 1
        key = derive_key(self._seed, f"labels at {self.position}", calls)
        numbers = np.add.outer(np.array(self._share.own(), np.int64) * count, np.arange(count))
        rows = self._steps.order.draw(Rng(key, numbers.ravel(), {}))
        self._handoff.attach()
        return self._received(self._handoff(table_of(self._data).read(rows, ["label"])))["label"]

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
        return tf_dataset(self, self._stepper, self._chain, inputs, target, weight)

    def state_dict(self) -> dict[str, Any]:
        """Small JSON that counts the delivered samples. It is the same on every rank.

        >>> loader, resumed = pf.Loader(data, 8), pf.Loader(data, 16)
        >>> batch = next(iter(loader))
        >>> resumed.load_state_dict(loader.state_dict())
        >>> resumed.position
        8
        """
        return state.save(self._run(), self._saved_steps(), self.position, self._label_calls())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Goes on from a saved state, with any batch size, thread count and world size.

        Within an epoch, rows in buckets need the same global batch size.
        """
        position, label_calls = state.restore(self._run(), state_dict)
        state.check_batching(state_dict, self._saved_steps())
        self.position = position
        self._label_draws, self._loaded = (position, label_calls), dict(state_dict)

    def close(self) -> None:
        """Ends the current iterator and stops the threads. A new loop would start them again.

        >>> loader = pf.Loader(data, 8, endless=True)
        >>> batch = next(iter(loader))
        >>> loader.close()  # as at the end of `with loader:`
        """
        self._cursor.passes += 1
        self._cursor.rest(wait=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        batch_size = self._steps.batch_size * self._handoff.shards.total
        return (
            f"Loader of {len(self._data):,} {self._steps.order.name} rows in batches of "
            f"{batch_size}, at position {self.position:,} (epoch {self.epoch})"
        )

    def _label_calls(self) -> int:
        position, calls = self._label_draws
        return calls if position == self.position else 0

    def _run(self) -> state.Run:
        data = self._data
        return state.Run(data.fingerprint, len(data), self._seed, self._steps.order.name)

    def _stepper(self, **fixed: Any) -> Stepper:
        """The steps of this process, for the thread that is about to take them."""
        self._handoff.attach()
        stepper = self._share.stepper(self._steps, **fixed)
        if self._loaded and self._loaded["position"] == self.position:
            state.check_batching(self._loaded, stepper)  # the world may have grown since
        return stepper

    def _saved_steps(self) -> Stepper:
        """Only with buckets does a state depend on the world size."""
        return self._any_stepper() if self._steps.lots else self._steps

    def _any_stepper(self) -> Stepper:
        return self._share.any_stepper(self._steps)

    def _received(self, batch: Batch) -> Batch:
        if self._handoff.receive:
            self._handoff.receive(batch)
        return batch
