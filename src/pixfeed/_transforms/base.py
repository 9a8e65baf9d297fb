"""What the built-in transforms share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from pixfeed._kernels.rng import Rng
from pixfeed._transforms.draft import Draft

Batch = dict[str, Any]
Transform = Callable[[Batch, Rng], Batch]


class BuiltIn(ABC):
    """A transform that edits a Draft. The Loader hands one Draft from each to the next."""

    _keeps_batch_axis: ClassVar[bool] = True  # as the first one of every field

    def __call__(self, batch: Batch, rng: Rng) -> Batch:
        draft = Draft(len(rng.position), rng._kinds, np.empty)
        draft.take(batch)
        draft.check_rows(type(self).__name__)
        self._apply(draft, rng)
        return draft.batch()

    @abstractmethod
    def _apply(self, draft: Draft, rng: Rng) -> None: ...
