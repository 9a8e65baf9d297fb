"""Which slices of each global batch this process reads."""

from pixfeed._loader.accelerate import is_sharding_the_caller
from pixfeed._loader.plans.steps import Batcher
from pixfeed._transforms.frameworks.handoff import Shards
from pixfeed._util import ranks
from pixfeed._util.arguments import whole_number
from pixfeed._util.errors import WarnOnce

_MAX_BATCH_SIZE = 2**31


class Partition:
    """A Batcher knows only ranks, so each shard of a JAX sharding counts as one."""

    def __init__(
        self, rank: int | None, world_size: int | None, shards: Shards, warn: WarnOnce
    ) -> None:
        self._warn = warn
        self._seed_is_checked = False
        self._rank = None if rank is None else whole_number("rank", rank)
        self._world_size = None if world_size is None else whole_number("world_size", world_size, 1)
        self._shards = shards
        if shards.spans_processes:
            if rank is not None or world_size is not None:
                raise ValueError(
                    "The sharding spans several processes, so it decides their slices. Leave out "
                    "rank= and world_size=."
                )
            self._rank, self._world_size = 0, 1
        elif self._rank is not None and self._world_size is not None:
            ranks.find_rank(self._rank, self._world_size)

    @property
    def rank_is_given(self) -> bool:
        return self._rank is not None

    @property
    def world_size_is_given(self) -> bool:
        return self._world_size is not None

    def per_shard(self, name: str, size: object) -> int:
        """One shard's part of a delivered batch of this size."""
        each, rest = divmod(whole_number(name, size, 1, _MAX_BATCH_SIZE), self._shards.total)
        if rest:
            raise ValueError(
                f"{name} is {size}, which the sharding's {self._shards.total} shards cannot share. "
                f"Give a multiple of {self._shards.total}."
            )
        return each

    def world_size(self) -> int:
        """The Batcher's ranks in all processes."""
        return ranks.find_world_size(self._world_size) * self._shards.total

    def local_ranks(self) -> list[int]:
        """The Batcher's ranks that this process reads."""
        if self._world_size is None and (warning := ranks.ignored_launcher()):
            self._warn(warning)
        rank = ranks.find_rank(self._rank, ranks.find_world_size(self._world_size))
        return [rank * self._shards.total + shard for shard in self._shards.own]

    def check_length(self) -> None:
        if self._world_size is None and ranks.lightning_is_launching():
            self._warn(
                "Before `fit`, Lightning's first process does not know the world size, so "
                "len(loader) differs between the ranks. Use trainer.estimated_stepping_batches in "
                "configure_optimizers, or give the Loader world_size=."
            )

    def avoid_sharding_twice(self) -> None:
        if not (is_sharding_the_caller() and ranks.find_world_size(self._world_size) > 1):
            return
        if self._rank is None and self._world_size is None:
            self._rank, self._world_size = 0, 1
        self._warn(
            "Accelerate shards the IterableDataset around this Loader, so rows are lost wherever "
            "the Loader or its len() counts on sharding too. Use the Loader itself in place of the "
            "DataLoader, or give it world_size=1."
        )

    def check_seed(self, batcher: Batcher) -> None:
        """Warns if another rank has another seed. It looks once, at the first batch of a job."""
        is_shared = len(batcher.ranks) < batcher.world_size
        if self._seed_is_checked or not is_shared:
            return
        self._seed_is_checked, order = True, batcher.order
        other = ranks.first_seed(f"{order.length}/{batcher.batch_size}", order.seed)
        if other != order.seed and order.shuffled:
            self._warn(
                f"This rank's Loader has seed={order.seed} and another's seed={other}, so their "
                "rows overlap and others are left out. Give every rank the same seed: each gets "
                "rows and draws of its own."
            )
