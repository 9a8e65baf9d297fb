"""Finds the format of files from their content."""

import posixpath
import re
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from pixfeed._formats import arrays, images, records
from pixfeed._formats.arrays import npy
from pixfeed._formats.format import Format, Request
from pixfeed._formats.images import archive, folder
from pixfeed._formats.images.samples import SIDECAR_SUFFIXES, image_suffixes, stem
from pixfeed._formats.records import parquet
from pixfeed._formats.splits import split_mentioned
from pixfeed._io.compressed import head
from pixfeed._io.files import File, FileSet
from pixfeed._util.errors import DataError

_FORMATS: tuple[Format, ...] = (*arrays.FORMATS, *records.FORMATS, *images.FORMATS)
_TEXT = (*SIDECAR_SUFFIXES, ".jsonl", ".csv", ".tsv", ".md")
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_LFS_POINTER = b"version https://git-lfs."
_IMAGE_NAME = re.compile(rb"(?i)(?:^|[\0/\\])([-+\w .,()]+\.(?:png|jpe?g|webp|bmp|tiff?|gif))")

# Images beside other formats, by their share of the bytes: the data, or mere illustrations.
_IMAGES_ARE_DATA, _IMAGES_ARE_NOT = 0.25, 0.01


def choose_format(files: FileSet, request: Request) -> tuple[Format, FileSet]:
    """The format of the data in these files, and the files that it is to be given."""
    names = list(files.names)
    is_image = image_suffixes(files.names)
    is_text = np.array([name.lower().endswith(_TEXT) for name in names]) & (len(files) > 1)
    if len(files) == 1:
        files.fetch_heads(np.zeros(1, np.int64))
        is_image[0] = is_image[0] and _format_of(files[0]) is None
    image_bytes = files.sizes[is_image].sum()
    if is_image.any() and image_bytes >= _IMAGES_ARE_DATA * files.sizes[~is_text].sum():
        return _loose_images(files, is_image, request)

    found: dict[Format, list[int]] = {folder: np.flatnonzero(is_image).tolist()}
    unknown: list[int] = []
    unsure = np.flatnonzero(~is_image & ~is_text)
    files.fetch_heads(unsure)
    for number in unsure.tolist():
        format = _format_of(files[number])
        (found.setdefault(format, []) if format else unknown).append(number)
    sizes = {each: files.sizes[numbers].sum() for each, numbers in found.items()}
    if not found[folder] or sizes[folder] < _IMAGES_ARE_NOT * sum(sizes.values()):
        del found[folder]
    elif sizes[folder] >= _IMAGES_ARE_DATA * sum(sizes.values()):
        return _loose_images(files, is_image, request)
    if len(found) > 1 and all("label" in names[number] for number in found.get(npy, ())):
        found.pop(npy, None)  # the other format finds its labels by itself
    shards = {stem(names[number]) for number in found.get(archive, ())}
    if all(stem(names[number]) in shards for number in found.get(parquet, ())):
        found.pop(parquet, None)  # img2dataset's log of each shard

    if not found:
        if any(head(files[number]).startswith(_LFS_POINTER) for number in unknown[:100]):
            raise DataError(f"{request.source} holds Git LFS pointers, not data. Run: git lfs pull")
        problem = "holds nothing that pixfeed can read" if files.sizes.any() else "is empty"
        known = ", ".join(each.NAME for each in _FORMATS)
        raise DataError(f"{request.source} {problem}. Give one of these: {known}.")
    if len(found) > 1:
        examples = " and ".join(names[numbers[0]] for numbers in found.values())
        raise DataError(
            f"{request.source} mixes formats ({examples}). Give the file, subfolder or glob that "
            "you want."
        )
    [(chosen, numbers)] = found.items()
    if chosen is folder:
        return _loose_images(files, is_image, request)
    plain = {names[number] for number in numbers}  # torchvision keeps both x and x.gz
    kept = [number for number in numbers if _unpacked_name(names[number]) not in plain]
    return chosen, files.take(sorted(kept + _empty_shards(files, numbers, unknown)))


def _loose_images(
    files: FileSet, is_image: NDArray[np.bool_], request: Request
) -> tuple[Format, FileSet]:
    """An archive beside the images is left out, which is only right if it has been unpacked."""
    large = files.sizes >= _IMAGES_ARE_NOT * files.sizes[is_image].sum()
    for file in files.take(np.flatnonzero(large & ~is_image)):
        is_other_split = request.split and split_mentioned(file.name) not in (None, request.split)
        if is_other_split or not file.name.lower().endswith(_ARCHIVES):
            continue
        # To list an archive can take minutes, but its first names stand in its first headers.
        inside = [name.decode() for name in _IMAGE_NAME.findall(head(file, 1 << 16))]
        if inside and set(inside).isdisjoint(map(posixpath.basename, files.names)):
            raise DataError(
                f"{request.source} has loose images, and others in {file}, such as {inside[0]}. "
                "Unpack it, or give the file, subfolder or glob that you want."
            )
    return folder, files


def _unpacked_name(name: str) -> str | None:
    rest, _, suffix = name.rpartition(".")
    return {"gz": rest, "bz2": rest, "xz": rest, "tgz": f"{rest}.tar"}.get(suffix)


def _format_of(file: File) -> Format | None:
    start = head(file)
    return next((each for each in _FORMATS if each.recognises(start, file)), None)


def _empty_shards(files: FileSet, known: list[int], unknown: list[int]) -> list[int]:
    """Those unknown files that are named like the data. To skip one would lose rows in silence."""
    families = {_family(files.names[number]): number for number in known}
    shards = [number for number in unknown if _family(files.names[number]) in families]
    for number in shards:
        if files.sizes[number]:
            other = files.names[families[_family(files.names[number])]]
            raise DataError(
                f"{files[number]} is named like {other}, but does not start like it. If it is "
                "damaged, download or copy it again; if it is not data, leave it out with a glob."
            )
    return shards


def _family(name: str) -> str:
    path = PurePosixPath(name.removesuffix(".gz"))
    return re.sub(r"\d+", "#", path.suffix or path.name)
