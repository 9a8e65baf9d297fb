"""Finds the images among named files, and which of them make one row."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pixfeed._formats.arrays.npy import is_moments
from pixfeed._formats.format import Request
from pixfeed._io.byte_rows import FileRows
from pixfeed._io.packed import Strings
from pixfeed._util.errors import DataError, Message

_SUFFIXES: tuple[str, ...]
_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif")
# These cannot be decoded, but to leave them out would lose rows in silence.
_SUFFIXES += (".avif", ".heic", ".heif", ".jxl", ".jp2", ".ppm", ".pgm", ".pbm", ".tga")
_SIGNATURE = re.compile(
    rb"(?s)\x89PNG|\xff\xd8\xff|RIFF....WEBP|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|GIF8[79]a"
)
TEXT_SUFFIXES = (".txt", ".caption", ".cls")  # of files that hold one image's caption or class
SIDECAR_SUFFIXES = (*TEXT_SUFFIXES, ".json")
_TAG = re.compile(r"[A-Za-z][A-Za-z_.-]*\d?")
_MAX_FIELDS = 8


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def image_suffixes(names: Strings) -> NDArray[np.bool_]:
    """`has_image_suffix` for many names at once. EDM2's latents count as images too."""
    found, sizes = np.zeros(len(names), bool), np.diff(names.bounds)
    width = max(map(len, _SUFFIXES))
    ends = names.buffer[np.maximum(names.bounds[1:, None] + np.arange(-width, 0), 0)]
    ends = np.where((ends >= ord("A")) & (ends <= ord("Z")), ends | 32, ends)
    for suffix in *_SUFFIXES, ".npy":
        same = ends[:, -len(suffix) :].copy().view(f"S{len(suffix)}")[:, 0] == suffix.encode()
        if suffix == ".npy":
            same[same] = [is_moments(names[i]) for i in np.flatnonzero(same).tolist()]
        found |= same & (sizes >= len(suffix))
    return found


def is_image(head: bytes) -> bool:
    return _SIGNATURE.match(head) is not None


def stem(path: str) -> str:
    before, dot, after = path.rpartition(".")
    return before if dot and "/" not in after else path


@dataclass(frozen=True)
class Samples:
    """The image files of each row. A file is given as its index in `members`."""

    members: FileRows
    paths: list[str]  # of all members, each unique
    images: dict[str, list[int]]  # each field's file for each row, or -1; "image" has them all
    keys: list[str]  # for each row, the path that its sidecars have before their suffix
    others: list[int]  # the files that are not images

    def name(self, row: int) -> str:
        return self.members.name(self.images["image"][row])


def find_samples(members: FileRows, paths: list[str], request: Request, sharded: bool) -> Samples:
    """`sharded` says that the files are those of tars, which may be a WebDataset."""
    images, others = _find_images(members, paths)
    if not images:
        raise DataError(
            f"{request.source} holds no images. Give PNG, JPEG, WebP, BMP, TIFF or GIF files, "
            "with no archive inside another."
        )
    tagged = _group(images, paths, sharded)
    if not tagged:
        if request.image not in (None, "image") and not all(
            paths[i].endswith(f".{request.image}") or stem(paths[i]).endswith(f".{request.image}")
            for i in images
        ):
            raise DataError(Message(f"{request.source} has one image a row.", "Leave {image} out."))
        keys = [stem(paths[i]) for i in images]
        return Samples(members, paths, {"image": images}, keys, others)

    main: str | None = next((tag for tag in ("", "image", "jpg", "jpeg") if tag in tagged), None)
    main = main if request.image in (None, "image") else request.image
    if main not in tagged:
        tags = ", ".join(repr(tag) for tag in sorted(tagged) if tag)
        raise DataError(
            Message(f"The samples of {request.source} have {tags}.", "Choose one with {image}.")
        )
    rows = tagged.pop(main)
    fields = {"image": list(rows.values())}
    for tag, files in sorted(tagged.items()):
        if orphans := [file for key, file in files.items() if key not in rows]:
            raise DataError(
                f"{members.name(orphans[0])} has no main image. Add it, or remove this."
            )
        name = f"{tag or 'main'}_image" if tag in ("", "image", "label", "caption") else tag
        fields[name] = [files.get(key, -1) for key in rows]
    return Samples(members, paths, fields, list(rows), others)


def _find_images(members: FileRows, paths: list[str]) -> tuple[list[int], list[int]]:
    """Trusts an image suffix, so that a broken image is reported. Other files go by content."""
    chosen = image_suffixes(members.names).tolist()
    unsure = [i for i, sure in enumerate(chosen) if not sure]
    if any(paths[i].endswith(SIDECAR_SUFFIXES) for i in unsure):
        stems = {stem(path) for path, sure in zip(paths, chosen, strict=True) if sure}
        unsure = [
            i
            for i in unsure
            if not (paths[i].endswith(SIDECAR_SUFFIXES) and stem(paths[i]) in stems)
        ]
    for start in range(0, len(unsure), 256):
        some = unsure[start : start + 256]
        for i, head in zip(some, members.heads(np.array(some, np.int64), 16), strict=True):
            chosen[i] = is_image(head)
    return np.flatnonzero(chosen).tolist(), np.flatnonzero(np.logical_not(chosen)).tolist()


def _group(images: list[int], paths: list[str], sharded: bool) -> dict[str, dict[str, int]]:
    """The file for each tag and key, as in key.tag.png; nothing if each image is its own row.

    Dots also occur in plain names (cat.12.jpg), so tags must be a few words that most keys share.
    """
    dotted = (path.count(".", path.rfind("/") + 1) > 1 for path in map(paths.__getitem__, images))
    if not any(dotted) and not (sharded and len({paths[i][-4:] for i in images}) == 2):
        return {}
    parts = []
    for i in images:
        folder, slash, name = paths[i].rpartition("/")
        key, _, rest = name.partition(".")
        tag, _, suffix = rest.rpartition(".")
        parts.append((folder + slash + key, tag, suffix.lower(), i))
    counts = Counter(key for key, *_ in parts)
    has_masks = any(tag == "mask" and counts[key] > 1 for key, tag, *_ in parts)
    if not has_masks and 2 * sum(count > 1 for count in counts.values()) < len(counts):
        return {}
    kinds = {(tag, suffix) for _, tag, suffix, _ in parts}
    by_suffix = (
        sharded
        and len(counts) > 1
        and kinds in ({("", "jpg"), ("", "png")}, {("", "jpeg"), ("", "png")})
    )
    tagged: dict[str, dict[str, int]] = {}
    for key, tag, suffix, i in parts:
        files = tagged.setdefault(suffix if by_suffix else tag, {})
        if key in files or len(tagged) > _MAX_FIELDS or (tag and not _TAG.fullmatch(tag)):
            return {}
        files[key] = i
    return tagged
