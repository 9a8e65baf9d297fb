"""Finds the format of files from their content."""

import re
from pathlib import PurePosixPath

import numpy as np

from pixfeed._errors import DataError
from pixfeed._formats import arrays, pictures, records
from pixfeed._formats.arrays import npy
from pixfeed._formats.format import Format, Request
from pixfeed._formats.pictures import folder
from pixfeed._formats.pictures.samples import picture_suffixes
from pixfeed._storage.compressed import head
from pixfeed._storage.files import File, FileSet

_FORMATS: tuple[Format, ...] = (*arrays.FORMATS, *records.FORMATS, *pictures.FORMATS)
_TEXT = (".txt", ".cls", ".json", ".jsonl", ".csv", ".tsv", ".md", ".caption")

# Pictures beside other formats, by their share of the bytes: the data, or mere illustrations.
_PICTURES_ARE_DATA, _PICTURES_ARE_NOT = 0.25, 0.01


def choose_format(files: FileSet, request: Request) -> tuple[Format, FileSet]:
    """The format of the data in these files, and the files that it is to be given."""
    names = list(files.names)
    is_picture = picture_suffixes(files.names)
    is_text = np.array([name.lower().endswith(_TEXT) for name in names]) & (len(files) > 1)
    if len(files) == 1:
        is_picture[0] = is_picture[0] and _format_of(files[0]) is None
    picture_bytes = files.sizes[is_picture].sum()
    if is_picture.any() and picture_bytes >= _PICTURES_ARE_DATA * files.sizes[~is_text].sum():
        return folder, files

    found: dict[Format, list[int]] = {folder: np.flatnonzero(is_picture).tolist()}
    unknown: list[int] = []
    for number in np.flatnonzero(~is_picture & ~is_text).tolist():
        its_format = _format_of(files[number])
        (found.setdefault(its_format, []) if its_format else unknown).append(number)
    sizes = {each: files.sizes[numbers].sum() for each, numbers in found.items()}
    if not found[folder] or sizes[folder] < _PICTURES_ARE_NOT * sum(sizes.values()):
        del found[folder]
    elif sizes[folder] >= _PICTURES_ARE_DATA * sum(sizes.values()):
        return folder, files
    if len(found) > 1 and all("label" in names[number] for number in found.get(npy, ())):
        found.pop(npy, None)  # the other format finds its labels by itself

    if not found:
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
        return folder, files
    return chosen, files.take(sorted(numbers + _empty_shards(files, numbers, unknown)))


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
