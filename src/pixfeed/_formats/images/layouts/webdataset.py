"""Files that share a name up to its first dot are one row: x.jpg, x.depth.png."""

import re
from collections import Counter

from pixfeed._formats.format import Request
from pixfeed._formats.images.layouts.partners import (
    MAIN_NAMES,
    described_images,
    join_partners,
    main_name,
)
from pixfeed._formats.images.samples import Samples
from pixfeed._util.errors import DataError

NAME = "webdataset"

_TAG = re.compile(r"[A-Za-z][A-Za-z_.-]*\d?")
_MAX_FIELDS = 8


def arrange(samples: Samples, request: Request) -> str | None:
    """Dots also occur in plain names (cat.12.jpg), so tags must be a few words that keys share."""
    paths, images, is_forced = samples.paths, samples.images["image"], request.layout == NAME
    dotted = any("." in key[key.rfind("/") + 1 :] for key in samples.keys if "." in key)
    two_suffixes = samples.is_sharded and len({paths[file][-4:] for file in images}) == 2
    if not (dotted or two_suffixes or is_forced):
        return None
    parts = []
    for file in images:
        folder, slash, name = paths[file].rpartition("/")
        key, _, rest = name.partition(".")
        tag, _, suffix = rest.rpartition(".")
        parts.append((folder + slash + key, tag, suffix.lower(), file))
    if not is_forced and any(tag.endswith("-masklabel") for _, tag, *_ in parts):
        return None  # OneTrainer's, beside an image with a dot in its name
    counts = Counter(key for key, *_ in parts)
    has_masks = any(tag == "mask" and counts[key] > 1 for key, tag, *_ in parts)
    if not (has_masks or is_forced):
        if 2 * sum(count > 1 for count in counts.values()) < len(counts):
            return None
        described = described_images(samples)
        own = {(key, tag) for key, tag, _, file in parts if file in described}
        if len({key for key, _ in own}) < len(own):
            return None
    kinds = {(tag, suffix) for _, tag, suffix, _ in parts}
    by_suffix = (is_forced or (samples.is_sharded and len(counts) > 1)) and kinds in (
        {("", "jpg"), ("", "png")},
        {("", "jpeg"), ("", "png")},
    )
    tagged: dict[str, dict[str, int]] = {}
    for key, tag, suffix, file in parts:
        files = tagged.setdefault(suffix if by_suffix else tag, {})
        is_odd = len(tagged) > _MAX_FIELDS or (tag and not _TAG.fullmatch(tag))
        if key in files or (is_odd and not is_forced):
            return None
        files[key] = file
    main = main_name(tagged, ("", "image", "video", "jpg", "jpeg", *MAIN_NAMES), request)
    if orphans := [file for key, _, _, file in parts if key not in tagged[main]]:
        orphan = samples.members.name(orphans[0])
        raise DataError(f"{orphan} has no main image. Add it, or remove this.")
    fields = join_partners(samples, tagged, main)
    return f"Images that share a name up to its first dot are one row: {fields}."
