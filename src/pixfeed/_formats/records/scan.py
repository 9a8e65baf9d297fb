"""One pass over TFRecord shards finds every record, and keeps the small features."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pixfeed._io.index import Index, stored_index
from pixfeed._io.packed import Spans, Strings
from pixfeed._io.tfrecord import Examples, Feature, Shards
from pixfeed._kernels.tfrecord import ABSENT, BYTES, INTS, VALID
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError
from pixfeed._util.limits import MAX_FEATURES
from pixfeed._util.progress import progress

_VERSION = 2
_BLOCK = 1 << 22  # bytes
_FEATURES_AT_ONCE = 1 << 20  # each takes 32 bytes, even in a record that lacks it
_SAMPLED = 32  # records
_MAX_INDEXED_NUMBERS = 16  # longer lists are read with each batch
_MAX_TEXT_BYTES = 1 << 16
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


class Form(NamedTuple):
    """What a feature holds in a record."""

    kind: int = ABSENT
    length: int = 0
    is_text: bool = False

    @property
    def is_indexed(self) -> bool:
        """Whether the values are kept in the index, rather than read with each batch."""
        return self.is_text or (self.kind > BYTES and self.length <= _MAX_INDEXED_NUMBERS)


def sample(shards: Shards, source: str) -> Examples:
    """The first few intact records, from which the keys and their forms are learnt."""
    fault, seen = None, 0
    for position, block in shards.blocks(1 << 18):
        first = Spans(block.buffer, block.starts[:_SAMPLED], block.stops[:_SAMPLED])
        examples = Examples.with_all_keys(first)
        if len(examples.keys) > MAX_FEATURES:
            raise DataError(
                f"The records of {source} have more than {MAX_FEATURES:,} different keys. Write "
                "them with fewer."
            )
        fault, seen = fault or (position, examples.states[0]), seen + len(examples)
        examples.keep(examples.states == VALID)
        if len(examples):
            return examples
        if seen >= _SAMPLED:
            break
    if fault:
        raise DataError(f"Cannot read {shards.fault(*fault)}. Write or copy the file again.")
    raise DataError(f"{source} has no records. Give files that are not empty.")


def forms_of(examples: Examples) -> dict[str, Form]:
    """Each key's form in the first record that has a value for it."""
    forms = {}
    for key in examples.keys:
        first = np.argmax(examples.counts(key) > 0)
        kind, count = int(examples.kinds(key)[first]), int(examples.counts(key)[first])
        has_text = kind == BYTES and count == 1 and all(map(is_text, _strings(examples, key)))
        forms[key] = Form(kind, count, has_text)
    return forms


def _strings(examples: Examples, key: str) -> list[memoryview]:
    pairs = zip(examples.strings(key), examples.kinds(key), strict=True)
    return [value for value, kind in pairs if kind == BYTES]


def is_text(value: memoryview) -> bool:
    try:
        text = str(value, "utf-8") if len(value) <= _MAX_TEXT_BYTES else "\0"
    except UnicodeDecodeError:
        return False
    return _CONTROL.search(text) is None


class Scan:
    """The index of the records. It is built once, and then kept in the cache folder.

    A damaged record gets a neighbour's values, so that the dataset still opens. Its row fails when
    its image is read.
    """

    def __init__(self, shards: Shards, forms: Mapping[str, Form], source: str) -> None:
        key = digest("tfrecord", _VERSION, shards.sources.source_version(), *forms.items())
        self._index = stored_index(key, lambda: _scan(shards, forms), source)
        self._numbers = {key: number for number, key in enumerate(forms)}
        self.shards, self.forms = shards, forms
        self.bounds: NDArray[np.int64] = self._index["bounds"]
        self.states: NDArray[np.uint8] = self._index["states"]

    def __len__(self) -> int:
        return len(self.states)

    def first_mismatch(self, key: str) -> str | None:
        """The place of the first record in which this feature has another form."""
        position = int(self._index["odd"][self._numbers[key]])
        return None if position < 0 else self.shards.place(position)

    def feature(self, key: str, dtype: DTypeLike = np.uint8) -> Feature:
        """A feature that is read with each batch."""
        return Feature(self.shards, self.bounds, key, self.forms[key].kind, dtype, self.states)

    def numbers(self, key: str) -> NDArray[Any]:
        """An indexed feature that has the same form in every record, as (rows, length)."""
        form, values = self.forms[key], self._index[f"values{self._numbers[key]}"]
        values = values.astype(np.int64 if form.kind == INTS else np.float32)
        values = values.reshape(-1, form.length)
        return values[self._nearest_intact()] if self.states.any() else values

    def text(self, key: str) -> Strings:
        """A text feature without a mismatch. It is empty where a record lacks it."""
        number = self._numbers[key]
        bounds = np.concatenate([[0], np.cumsum(self._index[f"sizes{number}"], dtype=np.int64)])
        strings = Strings(self._index[f"values{number}"], bounds)
        return strings.take(self._nearest_intact()) if self.states.any() else strings

    def _nearest_intact(self) -> NDArray[np.int64]:
        """For each record, the intact one whose values it gets."""
        return (np.cumsum(self.states == VALID, dtype=np.int64) - 1).clip(0)


def _scan(shards: Shards, forms: Mapping[str, Form]) -> Index:
    parts: dict[str, list[NDArray[Any]]] = {"bounds": [], "states": []}
    odd = np.full(len(forms), -1, np.int64)
    with progress(f"Indexing {shards.sources.root}", int(shards.starts[-1])) as advance:
        for position, block in record_blocks(shards, _FEATURES_AT_ONCE // len(forms)):
            examples = Examples(block, list(forms))
            parts["bounds"].append(position + block.starts)
            parts["states"].append(examples.states)
            sound = examples.states == VALID
            examples.keep(sound)
            for number, (key, form) in enumerate(forms.items()):
                if odd[number] >= 0:
                    continue
                if (differs := _differs(examples, key, form)).any():
                    odd[number] = position + block.starts[sound][differs][0]
                elif form.is_indexed and len(examples):
                    for name, values in _values(examples, key, form).items():
                        parts.setdefault(f"{name}{number}", []).append(values)
            advance(int(block.stops[-1] - block.starts[0]))
    parts["bounds"].append(shards.starts[-1:])
    index = {name: np.concatenate(arrays) for name, arrays in parts.items()}
    return {name: a if name == "bounds" else _narrow(a) for name, a in index.items()} | {"odd": odd}


def record_blocks(shards: Shards, most: int) -> Iterator[tuple[int, Spans]]:
    for position, block in shards.blocks(_BLOCK):
        for i in range(0, len(block), most):
            yield position, Spans(block.buffer, block.starts[i:][:most], block.stops[i:][:most])


def _differs(examples: Examples, key: str, form: Form) -> NDArray[np.bool_]:
    counts = examples.counts(key)
    differs: NDArray[np.bool_] = (counts != form.length) | (examples.kinds(key) != form.kind)
    if form.is_text:
        strings = examples.strings(key)
        differs |= strings.stops - strings.starts > _MAX_TEXT_BYTES
    if form.is_text or not form.length:
        differs &= counts > 0
    return differs


def _values(examples: Examples, key: str, form: Form) -> Index:
    if not form.is_text:
        return {"values": examples.numbers(key)}
    strings = examples.strings(key)
    sizes = (strings.stops - strings.starts) * examples.counts(key)
    places = np.repeat(strings.starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    return {"values": strings.buffer[places], "sizes": sizes}


def _narrow(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype != np.int64 or not values.size or values.min() < 0:
        return values
    return values.astype(np.min_scalar_type(values.max()))
