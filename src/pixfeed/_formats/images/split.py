"""The rows of one split, and what was found for them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._formats.images.annotations import Annotation
from pixfeed._formats.unused import Note
from pixfeed._io.packed import Strings
from pixfeed._util.errors import Message, Option


@dataclass
class Split:
    """A field's entry in `problems` is raised only if the field is wanted."""

    rows: list[int]
    name: str | None = None  # only if the names of folders or archives gave it
    images: dict[str, NDArray[np.int64]] = field(default_factory=dict)  # numbers of members
    labels: NDArray[Any] | None = None
    captions: Strings | None = None
    problems: dict[str, Message] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    decisions: list[str] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)  # the keys that became fields
    new_fields: set[str] = field(default_factory=set)  # that earlier versions did not find

    def take(self, name: str, source: Annotation) -> None:
        """Records that this field comes from this source."""
        self.taken.add(source.key)
        if source.is_new:
            self.new_fields.add(name)
        reason = f"The {name} is {source.key!r} in {source.place}."
        self.decisions.append(Message(reason, "{} chooses another.", Option(name)))
