"""Captions for text-conditional models."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pixfeed._dataset.columns.latent import Embedding
from pixfeed._dataset.columns.text import Several
from pixfeed._kernels.rng import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.draft import Draft
from pixfeed._transforms.fields import check_names, rows_of
from pixfeed._util.arguments import real_number


@dataclass(frozen=True)
class ChooseCaption(BuiltIn):
    """Picks one of each sample's captions, anew at every visit.

    A row has several as the lines of a text file, as a list, or as repeated rows of a table. Any
    other text is one caption, however many lines it has. Put this before transforms that edit text.

    >>> captioned = pf.open({"image": data[:2]["image"], "caption": [["a cat", "a pet"], "a dog"]})
    >>> loader = pf.Loader(captioned, 2, transforms=[pf.ChooseCaption()])
    >>> sorted({text for _ in range(20) for batch in loader for text in batch["caption"]})
    ['a cat', 'a dog', 'a pet']

    Args:
        separator: Also split every caption at this, such as "|" or a line break.
        field: The field of the captions.
    """

    _: KW_ONLY
    separator: str | None = None
    field: str = "caption"

    def __post_init__(self) -> None:
        if not isinstance(self.separator, str | None) or self.separator == "":
            raise TypeError(f'separator must be text, such as "|", not {self.separator!r}.')
        check_names(field=self.field)

    def _apply(self, draft: Draft, rng: Rng) -> None:
        texts = _texts(draft, self.field, "ChooseCaption")
        if texts is None:
            raise ValueError(
                f"ChooseCaption needs text, but {self.field!r} is not. Choose another field=, or "
                "leave captions unencoded."
            )
        choices = list(map(self._choices, texts))
        picks = rng.integers([len(each) for each in choices]).tolist()
        draft.fields[self.field] = [each[pick] for each, pick in zip(choices, picks, strict=True)]

    def _choices(self, text: str) -> list[str]:
        choices = text.choices if isinstance(text, Several) else [text]
        if self.separator is not None:
            choices = [piece for each in choices for piece in each.split(self.separator)]
        if len(choices) == 1:
            return choices
        return list(filter(None, map(str.strip, choices))) or [""]


@dataclass(frozen=True, eq=False)
class DropCaption(BuiltIn):
    """Empties a sample's caption with probability `p`, for classifier-free guidance.

    >>> captioned = pf.open({"image": data[:2]["image"], "caption": ["a cat", "a dog"]})
    >>> pf.Loader(captioned, 2, transforms=[pf.DropCaption(1.0)]).at(0)["caption"]
    ['', '']

    Args:
        p: The share of captions to empty.
        empty: For captions that are encoded: what the encoder gives for "", or 0 for zeros.
            `data.encode` has stored the former, which is then the default.
        field: The field of the captions.
    """

    p: float = 0.1
    _: KW_ONLY
    empty: ArrayLike | None = None
    field: str = "caption"

    def __post_init__(self) -> None:
        real_number("p", self.p, 0, 1)
        check_names(field=self.field)
        if self.empty is not None:
            empty = np.asarray(self.empty).copy()
            if empty.dtype.kind in "OSUT":
                raise TypeError(f"empty must be an array of numbers, not {self.empty!r}.")
            object.__setattr__(self, "empty", empty)

    def _apply(self, draft: Draft, rng: Rng) -> None:
        texts, dropped = _texts(draft, self.field, "DropCaption"), rng.uniform() < float(self.p)
        if texts is not None and self.empty is None:
            pairs = zip(texts, dropped.tolist(), strict=True)
            draft.fields[self.field] = ["" if drop else text for text, drop in pairs]
            return
        if texts is not None or self.field in draft.pixel_fields():
            raise ValueError(
                f"DropCaption takes text, or encoded captions with empty=, but {self.field!r} is "
                f"{'pixels' if texts is None else 'text'}. Leave empty= out, or change field=."
            )
        empties: dict[str, Any] = {self.field: None}
        for name, kind in draft.kinds.items():  # a mask or a pooled vector goes with its caption
            if isinstance(kind, Embedding) and kind.text == self.field and name in draft.fields:
                empties[name] = kind.empty
        if self.empty is not None:
            empties[self.field] = self.empty
        for name, empty in empties.items():
            values = rows_of(draft, name, "DropCaption")
            if empty is None or np.shape(empty) not in ((), values.shape[1:]):
                given = "" if empty is None else f", not {np.shape(empty)}"
                raise ValueError(
                    f"{name!r} is encoded, so DropCaption needs empty=: what the encoder gives "
                    f'for "", of shape {values.shape[1:]}{given}. For zeros, give empty=0.'
                )
            draft.fields[name] = emptied = draft.allocate(values.shape, values.dtype)
            emptied[...] = values
            emptied[dropped] = empty


def _texts(draft: Draft, field: str, asker: str) -> list[str] | None:
    """A field's text for each sample, or None if it holds something else."""
    texts: Any = draft.fields.get(field)
    if not isinstance(texts, list) or len(texts) != draft.count:
        values = rows_of(draft, field, asker)
        texts = values.tolist() if values.dtype.kind in "OUT" else [None]
    return texts if all(isinstance(text, str) for text in texts) else None
