"""Chooses which of a source's keys is the image, the label and the caption.

A key that the user names comes first; otherwise the key with the most usual name is taken.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from pixfeed._formats.format import Request
from pixfeed._util.errors import DataError, Message, Option

# The usual names of each field, the surest first. Their order is part of the public behaviour.
ARRAY_NAMES: dict[str, tuple[str, ...]] = {  # "myImages" is matched as "my images"
    "image": ("images?|imgs?", "x|features|data|pixels|frames", r"(.* )?(images?|imgs?)( .*)?"),
    "label": ("labels?", "y|fine labels?", r"(.* )?labels?", "targets?|class"),
    "caption": ("caption", "captions", "text", "texts"),
}
RECORD_NAMES: dict[str, tuple[str, ...]] = {
    "image": ("image", "image_raw", "image/encoded", "img", "img_raw"),
    "label": ("label", "image/class/label", "labels", "fine_label"),
    "caption": ("caption", "text", "image/caption", "txt", "captions"),
}
METADATA_NAMES: dict[str, tuple[str, ...]] = {  # in the tables and JSON files beside images
    "label": ("label", "labels", "class"),
    "caption": ("text", "caption", "captions"),
}

_MAX_LISTED = 50


@dataclass(frozen=True, eq=False)
class Key:
    """The name of an array, a column or a feature in a source."""

    key: str

    def is_called(self, name: str) -> bool:
        return name == self.key

    def __str__(self) -> str:
        return repr(self.key)


AnyKey = TypeVar("AnyKey", bound=Key)


def key_called(name: str, keys: Sequence[AnyKey]) -> AnyKey | None:
    return next((key for key in keys if key.is_called(name)), None)


def requested_key(
    option: Literal["image", "label"], keys: Sequence[AnyKey], request: Request
) -> AnyKey | None:
    """The key that this option of `pf.open` names, which must exist. None if it was not given."""
    name = request.image if option == "image" else request.label
    if name is None:
        return None
    if (key := key_called(name, keys)) is None:
        raise choice_needed(f"has no key {name!r}", option, keys, request)
    return key


def usual_keys(
    keys: Sequence[AnyKey],
    patterns: Sequence[str],
    spelling: Callable[[AnyKey], str] = lambda key: key.key,
) -> list[AnyKey]:
    """The keys that match the earliest pattern that any key matches."""
    for pattern in patterns:
        if found := [key for key in keys if re.fullmatch(pattern, spelling(key))]:
            return found
    return []


def choice_needed(problem: str, option: str, keys: Sequence[Key], request: Request) -> DataError:
    return DataError(
        Message(
            f"{request.source} {problem}.", "Choose with {} among {}.", Option(option), listed(keys)
        )
    )


def listed(keys: Sequence[Key]) -> str:
    more = f" and {len(keys) - _MAX_LISTED:,} more" if len(keys) > _MAX_LISTED else ""
    return ", ".join(map(str, keys[:_MAX_LISTED])) + more or "no keys"


def record_fields(
    names: Collection[str],
    request: Request,
    *,
    images: Sequence[str] = (),
    labels: Sequence[str] = (),
    texts: Collection[str] = (),
) -> dict[str, str]:
    """The key of each wanted field of a record, `image` first.

    `images` and `labels` are tried after the usual names; `texts` are the keys that hold text.
    """
    keys = [Key(name) for name in names]
    captions = [key for key in keys if key.key in texts and key.key != request.label]
    chosen: dict[str, str] = {}
    for field, requested, candidates, fallbacks in (
        ("image", requested_key("image", keys, request), keys, images),
        ("label", requested_key("label", keys, request), keys, labels),
        ("caption", None, captions, ()),
    ):
        free = [key for key in candidates if key.key not in chosen.values()]
        patterns = *RECORD_NAMES[field], *map(re.escape, fallbacks)
        if found := [key for key in free if key is requested] or usual_keys(free, patterns):
            chosen[field] = found[0].key
    if "image" not in chosen and request.is_main and request.wants("image"):
        raise choice_needed("has no key with a usual name for images", "image", keys, request)
    chosen |= {name: name for name in names if name not in chosen and name not in chosen.values()}
    request.check_fields(chosen, request.source)
    return {field: name for field, name in chosen.items() if request.wants(field)}
