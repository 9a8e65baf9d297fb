"""Captions for text-conditional models."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pixfeed._kernels.rng import Rng
from pixfeed._transforms.base import BuiltIn
from pixfeed._transforms.working_batch import WorkingBatch
from pixfeed._util.arguments import check_names, real_number
from pixfeed._util.errors import warn


class Captions(str):
    """The captions of one row, a line each. It keeps them apart too, for ChooseCaption."""

    choices: list[str]

    @classmethod
    def of(cls, choices: list[str]) -> "Captions":
        text = cls("\n".join(choices))
        text.choices = choices
        return text


def choices_of(text: str, separator: str | None = None) -> list[str]:
    """The captions that ChooseCaption picks from."""
    choices = text.choices if isinstance(text, Captions) else [text]
    if separator is not None:
        choices = [piece for each in choices for piece in each.split(separator)]
    if len(choices) == 1:
        return choices
    return list(filter(None, map(str.strip, choices))) or [""]


@dataclass(frozen=True)
class ChooseCaption(BuiltIn):
    """Picks one of each sample's captions, anew at every visit.

    A row has several as the lines of a text file, as a list, or as repeated rows of a table. Any
    other text is one caption, however many lines it has. Put this before transforms that edit text.
    Of encoded captions, it picks the one that it would pick of the text.

    >>> captioned = pf.open({"image": data[:2]["image"], "caption": [["a cat", "a pet"], "a dog"]})
    >>> loader = pf.Loader(captioned, 2, transforms=[pf.ChooseCaption()])
    >>> sorted({text for _ in range(20) for batch in loader for text in batch["caption"]})
    ['a cat', 'a dog', 'a pet']

    Args:
        separator: Also split every caption at this, such as "|" or a line break.
        field: The field of the captions, or a list of fields that share one draw.
    """

    _: KW_ONLY
    separator: str | None = None
    field: str | Sequence[str] = "caption"

    def __post_init__(self) -> None:
        if not isinstance(self.separator, str | None) or self.separator == "":
            raise TypeError(f'separator must be text, such as "|", not {self.separator!r}.')
        object.__setattr__(self, "field", _checked(self.field))

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        texts, counts = {}, {}
        for name in _with_outputs(batch, self.field):
            found = _texts(batch, name, "ChooseCaption")
            if found is not None and not isinstance(found[0], list):
                texts[name] = [choices_of(text, self.separator) for text in found]
                counts[name] = [len(each) for each in texts[name]]
            else:
                counts[name] = np.maximum(self._encoded_counts(batch, name), 1).tolist()
        (first, model), *others = counts.items()
        for name in (name for name, each in others if each != model):
            raise ValueError(
                f"ChooseCaption draws once for {first!r} and {name!r}, but they differ in their "
                "numbers of captions. Give each a ChooseCaption of its own."
            )
        picks = rng.integers(model)
        for name in counts:
            if name in texts:
                pairs = zip(texts[name], picks.tolist(), strict=True)
                batch.fields[name] = [each[pick] for each, pick in pairs]
            else:
                batch.choices.pop(name).read_into(picks, _own_copy(batch, name, "ChooseCaption"))

    def _encoded_counts(self, batch: WorkingBatch, name: str) -> NDArray[np.int64]:
        if not _is_encoded(batch, name):
            raise ValueError(
                f"ChooseCaption needs text, one for each sample, or what data.encode made of it, "
                f"but {name!r} is neither. Choose another field=."
            )
        if self.separator is not None:
            raise ValueError(f"{name!r} is encoded, so it cannot be split. Leave separator= out.")
        if name not in batch.choices:
            raise ValueError(
                f"ChooseCaption picks a stored caption of {name!r}. Put it before DropCaption and "
                "your own transforms."
            )
        if (counts := batch.choices[name].counts()) is None:
            raise ValueError(
                f"ChooseCaption needs each caption of {name!r} encoded by itself, and they are not "
                "stored. Call data.encode last, with the encoder and a new key."
            )
        return counts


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
        field: The field of the captions, or a list of fields that share one draw. All that was
            encoded of a field, or by the same encoder, goes with it.
    """

    p: float = 0.1
    _: KW_ONLY
    empty: ArrayLike | None = None
    field: str | Sequence[str] = "caption"

    def __post_init__(self) -> None:
        real_number("p", self.p, 0, 1)
        object.__setattr__(self, "field", _checked(self.field))
        if self.empty is not None:
            empty = np.asarray(self.empty).copy()
            if empty.dtype.kind in "OSUT":
                raise TypeError(f"empty must be an array of numbers, not {self.empty!r}.")
            object.__setattr__(self, "empty", empty)

    def _apply(self, batch: WorkingBatch, rng: Rng) -> None:
        dropped = rng.uniform() < float(self.p)
        names = _with_outputs(batch, self.field)
        lacking = [n for n in names if _is_encoded(batch, n) and batch.specs[n].empty is None]
        for name in names:
            texts = _texts(batch, name, "DropCaption")
            given = self.empty if name in (*_names(self.field), *lacking) else None
            if texts is not None and (given is None or lacking):
                pairs = zip(texts, dropped.tolist(), strict=True)
                batch.fields[name] = [_emptied(text) if drop else text for text, drop in pairs]
            elif texts is not None or name in batch.pixel_fields():
                raise ValueError(
                    f"DropCaption takes text, or encoded captions with empty=, but {name!r} is "
                    f"{'pixels' if texts is None else 'text'}. Leave empty= out, or change field=."
                )
            else:
                empty = _empty(batch, name, given)
                _own_copy(batch, name, "DropCaption")[dropped] = empty
                batch.choices.pop(name, None)


def warn_of_separate_drops(transforms: Iterable[object]) -> None:
    drops = [each for each in transforms if isinstance(each, DropCaption)]
    fields = list(dict.fromkeys(name for each in drops for name in _names(each.field)))
    if len({_names(each.field) for each in drops}) > 1:
        share = math.prod(float(each.p) for each in drops)
        warn(
            f"Each DropCaption draws by itself, so only {share:.2%} of the samples lose all of "
            f"their captions. For one draw, give one pf.DropCaption(p, field={fields})."
        )


def _checked(field: str | Sequence[str]) -> str | tuple[str, ...]:
    if not isinstance(field, list | tuple) or not field:
        check_names(field=field)
        return str(field)
    for name in field:
        check_names(field=name)
    return tuple(field)


def _names(field: str | Sequence[str]) -> tuple[str, ...]:
    return (field,) if isinstance(field, str) else tuple(field)


def _is_encoded(batch: WorkingBatch, name: str) -> bool:
    return name in batch.specs and batch.specs[name].text_field is not None


def _with_outputs(batch: WorkingBatch, field: str | Sequence[str]) -> list[str]:
    """These fields, what was encoded of them, and their encoders' other outputs, such as masks."""
    names = _names(field)
    encoded = {n: s for n, s in batch.specs.items() if s.text_field and n in batch.fields}
    encoders = {(s.text_field, s.text_encoder) for n, s in encoded.items() if n in names}
    others = (
        name
        for name, spec in encoded.items()
        if spec.text_field in names or (spec.text_field, spec.text_encoder) in encoders
    )
    return list(dict.fromkeys([*names, *others]))


def _empty(batch: WorkingBatch, name: str, given: ArrayLike | None) -> ArrayLike:
    shape = batch.rows(name, "DropCaption").shape[1:]
    stored = batch.specs[name].empty if name in batch.specs else None
    empty = stored if given is None else given
    # The stored one has another shape if each frame of a clip has a caption.
    if empty is None or np.shape(empty) not in (
        (),
        shape,
        np.shape(0 if stored is None else stored),
    ):
        wrong = "" if empty is None else f", not {np.shape(empty)}"
        raise ValueError(
            f"{name!r} is encoded, so DropCaption needs empty=: what the encoder gives "
            f'for "", of shape {shape}{wrong}. For zeros, give empty=0.'
        )
    return empty


def _own_copy(batch: WorkingBatch, name: str, asker: str) -> NDArray[Any]:
    """A field's values, which may now be written: no other field shares them."""
    values = batch.rows(name, asker)
    batch.fields[name] = copy = batch.allocate(values.shape, values.dtype)
    copy[...] = values
    return copy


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
