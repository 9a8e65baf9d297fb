"""Text as rows of equally many bytes, which a cache can hold."""

import numpy as np

from pixfeed._dataset.columns.column import Column, DenseColumn
from pixfeed._dataset.columns.text import BETWEEN
from pixfeed._transforms.captions import Captions
from pixfeed._transforms.lazy.sources import Array
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.bad_rows import isolate_bad_rows
from pixfeed._util.digest import evenly_spaced
from pixfeed._util.errors import DataError

_PADDING = b"\xfe"  # no UTF-8 has this byte. A slot without it holds only a part of its text.
_MIN_SLOT = 512  # bytes
_MARGIN = 4  # how much longer than the sampled texts others may be


class TextSlots(DenseColumn):
    """Each text of `texts`, padded or cut to one length."""

    def __init__(self, texts: Column) -> None:
        sampled = isolate_bad_rows(texts.read, evenly_spaced(len(texts), 8), DataError)
        good = (values for _, values in sampled if not isinstance(values, DataError))
        longest = max((len(_encoded(text)) for values in good for text in values.flat), default=0)
        slot = max(_MIN_SLOT, 1 << (_MARGIN * longest).bit_length())
        super().__init__(FieldSpec((*texts.spec.shape, slot), np.dtype(np.uint8)))
        self.children = (texts,)

    def __len__(self) -> int:
        return len(self.children[0])

    def read_into(self, rows: Rows, out: Array) -> None:
        texts, slot = self.children[0].read(rows).flat, out.shape[-1]
        padded = b"".join(_encoded(text)[:slot].ljust(slot, _PADDING) for text in texts)
        out[...] = np.frombuffer(padded, np.uint8).reshape(out.shape)

    def fingerprint(self) -> str:
        return self.children[0].fingerprint()


class SlottedText(DenseColumn):
    """`texts`, read from their `slots`. The few that are too long for those come from `texts`."""

    worth_caching = False

    def __init__(self, texts: Column, slots: Column) -> None:
        super().__init__(texts.spec)
        self.children, self.slots, self._texts = (texts,), slots, texts

    def __len__(self) -> int:
        return len(self._texts)

    def read_into(self, rows: Rows, out: Array) -> None:
        slots = self.slots.read(rows)
        is_cut = (slots[..., -1] != _PADDING[0]).reshape(len(rows), -1).any(axis=1)
        whole = slots[~is_cut].reshape(-1, slots.shape[-1])
        texts = np.array([_decoded(slot.tobytes()) for slot in whole], object)
        out[~is_cut] = texts.reshape(-1, *out.shape[1:])
        out[is_cut] = self._texts.read(rows[is_cut])

    def name(self, row: int) -> str:
        return self._texts.name(row)

    def fingerprint(self) -> str:
        return self._texts.fingerprint()

    def source_version(self) -> str:
        return self._texts.source_version()


def _encoded(text: str) -> bytes:
    choices = text.choices if isinstance(text, Captions) else [text]
    return BETWEEN.join(choice.encode("utf-8", "surrogatepass") for choice in choices)


def _decoded(slot: bytes) -> str:
    parts = slot[: slot.index(_PADDING)].split(BETWEEN)
    choices = [part.decode("utf-8", "surrogatepass") for part in parts]
    return Captions.of(choices) if len(choices) > 1 else choices[0]
