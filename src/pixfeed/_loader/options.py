"""Checks a Loader's arguments, and builds the part that each group of them describes."""

import dataclasses
import math
from collections.abc import Iterable

from pixfeed._dataset.table import Table
from pixfeed._loader.assembly import Assembler
from pixfeed._loader.memory import DEFAULT_MEMORY
from pixfeed._loader.partition import Partition
from pixfeed._loader.plans.order import Shuffle
from pixfeed._loader.plans.plan import Plan, SizeOfShape, make_batcher
from pixfeed._loader.plans.progressive import Progressive
from pixfeed._loader.plans.steps import Batcher
from pixfeed._loader.prefetch import BatchFetcher
from pixfeed._loader.read_ahead import WindowReader
from pixfeed._loader.substitution import Substitutes
from pixfeed._transforms.base import Transform
from pixfeed._transforms.chain import Chain
from pixfeed._transforms.frameworks.handoff import Handoff
from pixfeed._transforms.spec import Kind
from pixfeed._util import ranks
from pixfeed._util.arguments import flag, one_of, whole_number
from pixfeed._util.cores import MAX_DEFAULT_THREADS
from pixfeed._util.errors import Message


def build_batcher(
    table: Table,
    partition: Partition,
    seed: int,
    *,
    batch_size: int | SizeOfShape,
    plan: Plan | None,
    shuffle: Shuffle,
    last: str,
    endless: bool,
) -> Batcher:
    """The batcher of a world of one rank, with the batch sizes of one shard."""
    if isinstance(plan, Progressive) and plan.batch_sizes:
        sizes = plan.batch_sizes.items()
        per_shard = {key: partition.per_shard(f"batch_sizes[{key}]", size) for key, size in sizes}
        plan = dataclasses.replace(plan, batch_sizes=per_shard)

    def size_of(shape: tuple[int, ...]) -> int:
        assert callable(batch_size)
        return partition.per_shard(f"batch_size({shape})", batch_size(shape))

    if shuffle not in (True, False, "blocks"):
        raise TypeError(f'shuffle must be True or False, or "blocks", not {shuffle!r}.')
    batcher = make_batcher(
        table,
        plan,
        seed,
        shuffle if shuffle == "blocks" else bool(shuffle),
        size_of if callable(batch_size) else partition.per_shard("batch_size", batch_size),
        one_of("last", last, ("keep", "drop", "pad")),
        flag("endless", endless),
    )
    for name in table.columns.keys() & {"index", "padding", *(["lod"] if batcher.levels else [])}:
        problem = f"The dataset has a field {name!r}, but a batch needs that name."
        raise ValueError(Message(problem, "Leave the field out with {fields} in pf.open."))
    return batcher


def build_substitutes(
    table: Table, batcher: Batcher, seed: int, *, on_error: str, max_bad_rows: int | None
) -> Substitutes | None:
    if one_of("on_error", on_error, ("raise", "substitute")) == "substitute":
        return Substitutes(len(table), seed, max_bad_rows, batcher.substitute_pools)
    if max_bad_rows is not None:
        remedy = "max_bad_rows needs {on_error}. Add that, or leave it out."
        raise ValueError(Message("", remedy, on_error="substitute"))
    return None


def build_chain(
    table: Table,
    handoff: Handoff,
    seed: int,
    *,
    transforms: Iterable[Transform],
    to: str,
    channels_first: bool | None,
    finish: str,
) -> Chain:
    planar = to == "torch" if channels_first is None else flag("channels_first", channels_first)
    latents = [name for name, column in table.columns.items() if column.spec.kind == Kind.LATENT]
    on_device = one_of("finish", finish, ("host", "device")) == "device"
    if on_device and to not in ("torch", "jax"):
        raise ValueError(f'finish="device" needs to="torch" or to="jax", not to="{to}".')
    chain = Chain(transforms, seed, planar, latents, on_device)
    if chain.is_time_major and handoff.shards.total > 1:
        raise ValueError(
            "The sharding cuts the first axis, which with pf.TimeMajor or time_major counts the "
            "frames. Leave that out, or put the mesh's axis second, as in "
            "PartitionSpec(None, 'data')."
        )
    return chain


def build_fetcher(
    table: Table,
    assembler: Assembler,
    handoff: Handoff,
    *,
    threads: int | None,
    prefetch: int | None,
    memory: int | None,
    shuffle: Shuffle,
    stays_on_host: bool,
) -> BatchFetcher:
    if threads is None:
        threads = min(ranks.cores_of_this_rank(), MAX_DEFAULT_THREADS)
    threads = whole_number("threads", threads, 0, 1024)
    depth = whole_number("prefetch", threads + 2 if prefetch is None else prefetch, 0, 65536)
    default_memory = DEFAULT_MEMORY if prefetch is None else math.inf
    limit = default_memory if memory is None else whole_number("memory", memory, 1)
    bundled = prefetch is None and stays_on_host and assembler.can_bundle
    windows = WindowReader(table) if shuffle == "blocks" else None
    return BatchFetcher(assembler, handoff, threads, depth, bundled, limit, windows)
