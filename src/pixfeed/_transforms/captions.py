"""Captions for text-conditional models."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pixfeed._kernels.rng import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import check_names, real_number


class Captions(str):
    """The captions of one row, a line each. It keeps them apart too, for ChooseCaption."""

    choices: list[str]

    @classmethod
    def of(cls, choices: list[str]) -> "Captions":
        text = cls("\n".join(choices))
        text.choices = choices
        return text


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

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        texts = _texts(batch, self.field, "ChooseCaption")
        if texts is None or isinstance(texts[0], list):
            raise ValueError(
                f"ChooseCaption needs text, one for each sample, but {self.field!r} is not. Choose "
                "another field=, or leave captions unencoded."
            )
        choices = list(map(self._choices, texts))
        picks = rng.integers([len(each) for each in choices]).tolist()
        batch.fields[self.field] = [each[pick] for each, pick in zip(choices, picks, strict=True)]

    def _choices(self, text: str) -> list[str]:
        choices = text.choices if isinstance(text, Captions) else [text]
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

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        texts, dropped = _texts(batch, self.field, "DropCaption"), rng.uniform() < float(self.p)
        if texts is not None and self.empty is None:
            pairs = zip(texts, dropped.tolist(), strict=True)
            batch.fields[self.field] = [_emptied(text) if drop else text for text, drop in pairs]
            return
        if texts is not None or self.field in batch.pixel_fields():
            raise ValueError(
                f"DropCaption takes text, or encoded captions with empty=, but {self.field!r} is "
                f"{'pixels' if texts is None else 'text'}. Leave empty= out, or change field=."
            )
        empties: dict[str, Any] = {self.field: None}
        for name, spec in batch.specs.items():  # a mask or a pooled vector goes with its caption
            if spec.text_field == self.field and name in batch.fields:
                empties[name] = spec.empty
        if self.empty is not None:
            empties[self.field] = self.empty
        for name, empty in empties.items():
            values = batch.rows(name, "DropCaption")
            stored = batch.specs[name].empty if name in batch.specs else None
            shapes = (
                (),
                values.shape[1:],
                np.shape(0 if stored is None else stored),
            )  # the last for a caption a frame
            if empty is None or np.shape(empty) not in shapes:
                given = "" if empty is None else f", not {np.shape(empty)}"
                raise ValueError(
                    f"{name!r} is encoded, so DropCaption needs empty=: what the encoder gives "
                    f'for "", of shape {values.shape[1:]}{given}. For zeros, give empty=0.'
                )
            batch.fields[name] = emptied = batch.allocate(values.shape, values.dtype)
            emptied[...] = values
            emptied[dropped] = empty


def _texts(batch: WorkingBatch, field: str, asker: str) -> list[Any] | None:
    """Each sample's text, or list of its frames' texts. None if the field holds something else."""
    texts: Any = batch.fields.get(field)
    if not isinstance(texts, list) or len(texts) != batch.count:
        values = batch.rows(field, asker)
        texts = values.tolist() if values.dtype.kind in "OUT" else [None]
    return texts if all(map(_is_text, texts)) else None


def _is_text(value: object) -> bool:
    return all(map(_is_text, value)) if isinstance(value, list) else isinstance(value, str)


def _emptied(text: str | list[str]) -> str | list[str]:
    return [""] * len(text) if isinstance(text, list) else ""
