"""A Loader's batcher for each use. The ranks are looked up every time: a job may start late."""

import dataclasses
from typing import Any

from pixfeed._loader import state
from pixfeed._loader.partition import Partition
from pixfeed._loader.plans.steps import Batcher
from pixfeed._loader.position import Position
from pixfeed._transforms.frameworks.handoff import Handoff


class Batchers:
    """`base` is the batcher of a world of one rank. `fixed` overrides its size or its level."""

    def __init__(
        self, base: Batcher, partition: Partition, handoff: Handoff, position: Position
    ) -> None:
        self.base = base
        self._partition = partition
        self._handoff = handoff
        self._position = position

    def for_counting(self, **fixed: Any) -> Batcher:
        """It needs only the world size, so it can count steps before the rank is known."""
        batcher = dataclasses.replace(self.base, world_size=self._partition.world_size(), **fixed)
        batcher.check()
        return batcher

    def for_reading(self, **fixed: Any) -> Batcher:
        """With this process's ranks. Call it on the thread that will consume the batches."""
        self._handoff.attach()
        batcher = self.for_counting(ranks=tuple(self._partition.local_ranks()), **fixed)
        if loaded := self._position.loaded_state:
            state.check_batching(loaded, batcher)  # the world size may have changed since
        return batcher

    def for_training(self, **fixed: Any) -> Batcher:
        """As `for_reading`, with the checks that the ranks get each row once."""
        self._partition.avoid_sharding_twice()
        batcher = self.for_reading(**fixed)
        self._partition.check_seed(batcher)
        return batcher

    def for_state(self) -> Batcher:
        """Only with buckets does a state depend on the world size."""
        return self.for_counting() if self.base.buckets else self.base
