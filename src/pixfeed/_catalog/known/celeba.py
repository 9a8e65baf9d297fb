"""CelebA's aligned faces, with their attributes and the official partition."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pixfeed._catalog.known.card import Card
from pixfeed._catalog.known.location import Location
from pixfeed._catalog.known.numbered import (
    file_number,
    find_duplicates,
    open_numbered,
    select_split,
)
from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._formats.images.table import read_list
from pixfeed._io.files import File
from pixfeed._io.index import Index, stored_index
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError, Message
from pixfeed._util.progress import progress

IMAGES = 202_599

_URL = "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html"
CARD = Card(
    "celeba",
    {"train": 162_770, "valid": 19_867, "test": 19_962, "all": IMAGES},
    f"non-commercial research only; see {_URL}",
    "Liu, Luo, Wang and Tang (2015), Deep Learning Face Attributes in the Wild",
)
_FOLDERS = "CelebA", "celebA", "celeba-dataset"
_PARTS = {"0": 0, "1": 1, "2": 2}  # in the order of the splits
_PRESENCE = {"-1": 0, "0": 0, "1": 1}
_COUNT_LINE = re.compile(rb"\A(\xef\xbb\xbf)? *\d+ *(?=[\r\n])")


def celeba(root: Path | None, split: str) -> Dataset:
    CARD.check_split(split)
    location = Location(CARD.name, root, _FOLDERS)
    images, partition = find_images(root), _find_list(location, "Eval", "list_eval_partition")
    if images is None:
        needed = "img_align_celeba.zip (with list_eval_partition.txt and list_attr_celeba.txt)"
        raise location.missing_error(needed, _URL)
    if partition is None and split != "all":
        reason = Message("", "Only {split} works without it", split="all")
        raise location.missing_error("list_eval_partition.txt", _URL, reason)

    data, numbers = open_numbered(images)
    columns, names, chosen = dict(table_of(data).columns), None, np.ones(len(data), bool)
    if partition and split != "all":
        parts, _ = _look_up(partition, 1, _PARTS, data, numbers)
        chosen = parts[:, 0] == list(CARD.splits).index(split)
    if attributes := _find_list(location, "Anno", "list_attr_celeba"):
        present, names = _look_up(attributes, 40, _PRESENCE, data, numbers)
        columns["label"] = ArrayColumn(present.astype(np.float32))
    return CARD.describe(select_split(data, numbers, chosen, split), split, names, columns)


def find_images(root: Path | None, prefer_png: bool = False) -> Path | None:
    """The folder or the zip of the aligned faces."""
    location = Location(CARD.name, root, _FOLDERS)
    if prefer_png and (
        found := location.first("img_align_celeba_png/", "Img/img_align_celeba_png/")
    ):
        return found
    places = (f"{folder}img_align_celeba{end}" for end in ("/", ".zip") for folder in ("", "Img/"))
    if found := location.first(*places):
        return found
    loose = location.first("000001.png" if prefer_png else "000001.jpg", "000001.jpg")
    return loose and loose.parent


def _find_list(location: Location, folder: str, stem: str) -> Path | None:
    return location.first(f"{stem}.txt", f"{folder}/{stem}.txt", f"{stem}.csv")


def _look_up(
    path: Path, width: int, codes: dict[str, int], data: Dataset, numbers: NDArray[np.int64]
) -> tuple[NDArray[np.uint8], list[str] | None]:
    """Each image's values in the list at `path`, and the names of the list's columns."""
    file = File.at(path)
    key = digest("celeba", file.source_version())
    index = stored_index(key, lambda: _parse(file, width, codes), str(file))
    listed = index["numbers"]
    rows = listed.searchsorted(numbers).clip(max=len(listed) - 1)
    if (missing := listed[rows] != numbers).any():
        image = table_of(data).columns["image"].name(int(missing.argmax()))
        raise DataError(f"{path} does not list {image}. Use the whole list, or remove that file.")
    return index["values"][rows], index["names"].tolist() or None


def _parse(file: File, width: int, codes: dict[str, int]) -> Index:
    """Parses an official text list, whose first column has no name, or Kaggle's CSV of it."""
    with progress(f"Reading {file}"):
        content = _COUNT_LINE.sub(b"", file.read(0, file.size))
        table = read_list(content, str(file), [""] * (1 + width))
        has_header = bool(table.rows) and file_number(table.rows[0][0]) is None
        names = list(filter(None, table.rows[0]))[-width:] if has_header else []
        numbers = np.empty(len(table.rows), np.int64)
        values = np.empty((len(table.rows), width), np.uint8)
        for row in range(has_header, len(table.rows)):
            name, *cells = table.rows[row]
            number, found = file_number(name), [codes[c] for c in cells[:width] if c in codes]
            if number is None or len(found) < width:
                raise DataError(
                    f"Expected a file name and {width} of {', '.join(codes)} on "
                    f"{table.place(row)}. Download the list again."
                )
            numbers[row], values[row] = number, found
    numbers, values = numbers[has_header:], values[has_header:]
    if not len(numbers) or len(names) not in (0, width):
        raise DataError(f"{file} is empty, or its header is damaged. Download it again.")
    if (duplicates := find_duplicates(numbers)) is not None:
        place = table.place(duplicates[1] + has_header)
        raise DataError(f"An image is listed for a second time on {place}. Remove one line.")
    order = numbers.argsort()
    return {"numbers": numbers[order], "values": values[order], "names": np.array(names, str)}
