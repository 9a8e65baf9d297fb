"""`data.names` of rows in several archives."""

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.column import DenseColumn
from pixfeed._io.archives import ArchiveMembers
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.lazy import lazy

_COMPARED = 1 << 16  # names; several shards' worth


class MemberNames(DenseColumn):
    """Where shards reuse names, as when each counts from 0, a name starts with its shard's."""

    def __init__(self, members: ArchiveMembers) -> None:
        super().__init__(FieldSpec((), np.dtype(object)))
        self._members = members

    def __len__(self) -> int:
        return len(self._members)

    def read_into(self, rows: Rows, out: NDArray[np.object_]) -> None:
        name = self._members.path if self._are_reused else self._members.names.__getitem__
        out[:] = list(map(name, rows.tolist()))

    def fingerprint(self) -> str:
        return self._members.fingerprint()

    @lazy
    def _are_reused(self) -> bool:
        count = min(len(self), _COMPARED)
        return len(set(map(self._members.names.__getitem__, range(count)))) < count
