"""Which of a record's keys is the image, the label and the caption."""

from collections.abc import Collection, Sequence

from pixfeed._formats.format import Request
from pixfeed._util.errors import DataError

IMAGE_KEYS = ("image", "image_raw", "image/encoded", "img", "img_raw")
LABEL_KEYS = ("label", "image/class/label", "labels", "fine_label")
CAPTION_KEYS = ("caption", "text", "image/caption", "txt", "captions")


def name_fields(
    keys: Collection[str],
    request: Request,
    *,
    images: Sequence[str] = (),
    labels: Sequence[str] = (),
    texts: Collection[str] = (),
) -> dict[str, str]:
    """The key of each field that is wanted, `image` first.

    `images` and `labels` are further keys to try; `texts` are the keys that hold text.
    """
    listed = ", ".join(map(repr, keys)) or "none"
    for option, key in ("image", request.image), ("label", request.label):
        if key is not None and key not in keys:
            raise DataError(
                f"{request.source} has no key {key!r}. Give {option}= one of its keys: {listed}."
            )
    chosen: dict[str, str] = {}
    for field, candidates in (
        ("image", (request.image, *IMAGE_KEYS, *images)),
        ("label", (request.label, *LABEL_KEYS, *labels)),
        ("caption", [key for key in CAPTION_KEYS if key in texts and key != request.label]),
    ):
        free = [key for key in candidates if key in keys and key not in chosen.values()]
        if free and free[0] is not None:
            chosen[field] = free[0]
    if "image" not in chosen and request.is_main and "image" in (request.fields or ["image"]):
        raise DataError(
            f"Cannot tell which key of {request.source} is the image. Give image= one of its "
            f"keys: {listed}."
        )
    chosen |= {key: key for key in keys if key not in chosen and key not in chosen.values()}
    for field in set(request.fields or ()) - set(chosen):
        raise DataError(
            f"{request.source} has no field {field!r}. Give fields= some of these: "
            f"{', '.join(map(repr, chosen))}."
        )
    return {field: key for field, key in chosen.items() if field in (request.fields or chosen)}


def is_required(field: str, request: Request) -> bool:
    """Whether it is an error if this field cannot be made. Any other is left out."""
    return field in ("image", "label", *request.masks, *(request.fields or ()))
