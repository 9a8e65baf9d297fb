"""Chooses which of a source's keys is the image, the label and the caption.

A key that the user names comes first; otherwise the key with the most usual name is taken.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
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

# These make a caption where no usual name does. Such a key also stays a field under its own name.
_PROMPT = re.compile(r"(?i)captions?|texts?|txt|((edit|text)_)?prompts?|instruction")
_LIKE_A_CAPTION = re.compile(r"(?i)caption|prompt|descr|(?<![a-z])text(?![a-z])")
_NO_CAPTION = re.compile(
    r"(?i)negative|(class|label).text|(?<![a-z])(ids?|url|model|lang|source|type)(?![a-z])"
)

OWN_READER = (
    "Load it with its own library, and give pf.open(rows, key=...) any object with __len__ and "
    "__getitem__."
)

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
    option: Literal["image", "label", "caption"], keys: Sequence[AnyKey], request: Request
) -> AnyKey | None:
    """The key that this option of `pf.open` names, which must exist. None if it was not given."""
    name = getattr(request, option)
    if name is None:
        return None
    if (key := key_called(name, keys)) is None:
        raise choice_needed(f"has no key {name!r}", option, keys, request)
    return key


def no_keys(request: Request, format: str) -> None:
    """For formats that hold nothing but images."""
    for option in "image", "label", "caption":
        if getattr(request, option) is not None:
            problem = f"{request.source} has no keys to choose from, like all {format}."
            raise DataError(Message(problem, "Leave {} out.", Option(option)))


def prompt_key(texts: Iterable[str]) -> str | None:
    """Among the keys of text, the caption under a less usual name, if only one can be it."""
    alike = [key for key in texts if _LIKE_A_CAPTION.search(key) or _PROMPT.fullmatch(key)]
    alike = [key for key in alike if not _NO_CAPTION.search(key)]
    found = [key for key in alike if _PROMPT.fullmatch(key)] or alike
    return found[0] if len(found) == 1 else None


def caption_notes(texts: Iterable[str], request: Request) -> list[Message]:
    """For a source that has no caption: a warning if several keys of text could be it."""
    alike = [key for key in texts if _LIKE_A_CAPTION.search(key) and not _NO_CAPTION.search(key)]
    if len(alike) < 2 or request.fields is not None or not request.is_main:
        return []
    problem = f"Each of {', '.join(map(repr, alike))} may be the caption, so none is."
    return [Message(problem, "Choose one, as with {caption}.", caption=alike[0])]


def missing_caption_notes(key: str, count: int, request: Request) -> list[Message]:
    if not count or request.missing_caption == "empty":
        return []
    problem = f"{key!r} is missing in {count:,} of the rows, whose caption is empty."
    return [Message(problem, "If that is right, give {missing_caption}.", missing_caption="empty")]


def unread_images(key: str) -> Message:
    remedy = "Read them in place of the main image with {image}."
    return Message(f"The images in {key!r} are left out.", remedy, image=key)


def unread_key(key: str, holds: object) -> Message:
    problem = f"{key!r} is left out, as it holds {holds}."
    return Message(problem, "{} Or list the others in {fields}.", OWN_READER)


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
    check: bool = True,
) -> dict[str, str]:
    """The key of each wanted field of a record, `image` first.

    `images` and `labels` are tried after the usual names; `texts` are the keys that hold text.
    `check` makes it an error if `fields=` names any other key.
    """
    keys = [Key(name) for name in names]
    captions = [key for key in keys if key.key in texts and key.key != request.label]
    caption = requested_key("caption", keys, request)
    if caption is not None and caption not in captions:
        raise choice_needed(f"has no text in {caption}", "caption", captions, request)
    chosen: dict[str, str] = {}
    for field, requested, candidates, fallbacks in (
        ("image", requested_key("image", keys, request), keys, images),
        (
            "label",
            requested_key("label", keys, request),
            [k for k in keys if k is not caption],
            labels,
        ),
        ("caption", caption, captions, ()),
    ):
        free = [key for key in candidates if key.key not in chosen.values()]
        patterns = *RECORD_NAMES[field], *map(re.escape, fallbacks)
        if found := [key for key in free if key is requested] or usual_keys(free, patterns):
            chosen[field] = found[0].key
    if "image" not in chosen and request.is_main and request.wants("image"):
        raise choice_needed("has no key with a usual name for images", "image", keys, request)
    chosen |= {name: name for name in names if name not in chosen and name not in chosen.values()}
    if "caption" not in chosen and (prompt := prompt_key(k for k in texts if chosen.get(k) == k)):
        chosen["caption"] = prompt
    if check:
        request.check_fields(chosen, request.source)
    return {field: name for field, name in chosen.items() if request.wants(field)}


def new_fields(keys: Mapping[str, str], request: Request) -> tuple[str, ...]:
    """`Origin.new_fields` for what `record_fields` gave."""
    is_new = "caption" in keys and keys["caption"] not in RECORD_NAMES["caption"]
    return ("caption",) if is_new and request.caption is None else ()
