"""Which slices of each global batch this process reads."""

import dataclasses
from typing import Any

from pixfeed._loader.plans.steps import Batcher
from pixfeed._transforms.frameworks.handoff import Shards
from pixfeed._util import ranks
from pixfeed._util.arguments import whole_number

_MAX_BATCH_SIZE = 2**31


class Partition:
    """A Batcher knows only ranks, so each shard of a JAX sharding counts as one."""

    def __init__(self, rank: int | None, world_size: int | None, shards: Shards) -> None:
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

    def per_shard(self, name: str, size: object) -> int:
        """One shard's part of a delivered batch of this size."""
        each, rest = divmod(whole_number(name, size, 1, _MAX_BATCH_SIZE), self._shards.total)
        if rest:
            raise ValueError(
                f"{name} is {size}, which the sharding's {self._shards.total} shards cannot share. "
                f"Give a multiple of {self._shards.total}."
            )
        return each

    def local_ranks(self) -> list[int]:
        """The Batcher's ranks that this process reads. Looked up anew: a job may start late."""
        rank = ranks.find_rank(self._rank, ranks.find_world_size(self._world_size))
        return [rank * self._shards.total + shard for shard in self._shards.own]

    def global_batcher(self, base: Batcher, **fixed: Any) -> Batcher:
        """`base` for the current world size. It can count steps before the rank is known."""
        world_size = ranks.find_world_size(self._world_size) * self._shards.total
        batcher = dataclasses.replace(base, world_size=world_size, **fixed)
        batcher.check()
        return batcher

    def local_batcher(self, base: Batcher, **fixed: Any) -> Batcher:
        """`base` for the current world size and this process's ranks."""
        return self.global_batcher(base, ranks=tuple(self.local_ranks()), **fixed)
