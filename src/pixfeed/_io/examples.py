"""A batch of TFRecord records in memory, verified and parsed as `tf.train.Example`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.packed import Spans, Strings
from pixfeed._kernels import tfrecord as kernels
from pixfeed._kernels.tfrecord import COUNT, FLOATS, KIND, SOUND, START, STOP
from pixfeed._util.limits import MAX_FEATURES


class Examples:
    """The features named by `keys` in each record. Check `states` before using a record's."""

    def __init__(
        self, records: Spans, keys: Sequence[str], spare: int = 0, *, verify_all: bool = True
    ) -> None:
        self.keys, self._buffer, packed = tuple(keys), records.buffer, Strings.of(keys)
        self.states = np.empty(len(records), np.uint8)
        self._found = np.zeros((len(records), max(len(keys) + spare, 1), 4), np.int64)
        kernels.parse_examples(
            *(records.buffer, records.starts, records.stops),
            *(packed.buffer, packed.bounds, MAX_FEATURES, verify_all, self.states, self._found),
        )

    @classmethod
    def with_all_keys(cls, records: Spans) -> "Examples":
        """Parses all keys, sorted: MAX_FEATURES + 1 at most. It is meant for a few records."""
        listed = cls(records, [], spare=MAX_FEATURES)
        found = listed._found[listed.states == SOUND]
        found = found[found[:, :, COUNT] > 0]
        spans = Spans(records.buffer, found[:, START], found[:, STOP])
        keys = sorted({str(each, "utf-8", "surrogateescape") for each in spans})
        return cls(records, keys[: MAX_FEATURES + 1])

    def __len__(self) -> int:
        return len(self.states)

    def keep(self, chosen: NDArray[np.bool_]) -> None:
        """Forgets all other records."""
        self.states, self._found = self.states[chosen], self._found[chosen]

    def kinds(self, key: str) -> NDArray[np.int64]:
        return self._of(key)[:, KIND]

    def counts(self, key: str) -> NDArray[np.int64]:
        return self._of(key)[:, COUNT]

    def strings(self, key: str) -> Spans:
        """Each record's string. The feature must be a single string, or absent."""
        found = self._of(key)
        return Spans(self._buffer, found[:, START].copy(), found[:, STOP].copy())

    def numbers(self, key: str) -> NDArray[Any]:
        """The numbers of all records end to end, which must be of one kind: int64 or float32."""
        found = self._of(key)
        numbers = np.empty(found[:, COUNT].sum(), np.int64)
        kernels.read_numbers(self._buffer, found, numbers)
        if (found[:, KIND] == FLOATS).any():
            return numbers.astype(np.uint32).view(np.float32)
        return numbers

    def _of(self, key: str) -> NDArray[np.int64]:
        return self._found[:, self.keys.index(key)]
