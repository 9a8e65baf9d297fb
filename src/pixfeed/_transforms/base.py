"""What the built-in transforms share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from pixfeed._kernels.rng import Rng
from pixfeed._transforms.working_batch import WorkingBatch

Batch = dict[str, Any]
Transform = Callable[[Batch, Rng], Batch]


class BuiltIn(ABC):
    """A transform that edits a WorkingBatch. The Loader hands it from each to the next."""

    _keeps_batch_axis: ClassVar[bool] = True  # as the first one of every field
    _takes_mixed_sizes: ClassVar[bool] = False  # images need not have one size before it

    @property
    def _variant(self) -> str:
        """Follows its name in the key of its draws."""
        return ""

    def _check_sizes(self, batch: WorkingBatch) -> None:  # noqa: B027
        """Raises BadRowError for a row of a size that `_apply` will not take."""

    def __call__(self, batch: Batch, rng: Rng) -> Batch:
        working = WorkingBatch(len(rng.position), rng._specs, np.empty)
        working.from_user(batch)
        working.check_rows(type(self).__name__)
        self._apply(working, rng)
        return working.to_dict()

    @abstractmethod
    def _apply(self, batch: WorkingBatch, rng: Rng) -> None: ...
