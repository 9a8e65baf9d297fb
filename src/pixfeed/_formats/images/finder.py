"""Finds the images that a table names, however their paths were typed."""

import posixpath
import re
from collections.abc import Iterator

from pixfeed._formats.images.samples import Samples, has_image_suffix, stem
from pixfeed._formats.images.table import Table
from pixfeed._formats.images.text import fold_path
from pixfeed._util.errors import DataError

FILE_COLUMNS = ("file_name", "file_path", "image_path", "image", "path", "file", "image_id")
_IDENTIFIER = re.compile(r"[^\s\d]*\d\S*")  # one word with a digit


def are_remarks(cells: list[str]) -> list[bool]:
    """Which cells in a column of file names look like totals, units or notes."""
    suffixed = [has_image_suffix(cell.strip()) for cell in cells]
    if 2 * sum(suffixed) >= len(cells):
        return [not each for each in suffixed]
    pairs = zip(cells, suffixed, strict=True)
    return [not (sure or _IDENTIFIER.fullmatch(cell.strip())) for cell, sure in pairs]


class Finder:
    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self._exact = {samples.paths[file]: row for row, file in enumerate(samples.images["image"])}
        self._by_name: dict[str, list[tuple[str, int]]] = {}

    def rows(self, table: Table, folder: str) -> Iterator[tuple[int, int]]:
        """The pairs of an entry of the table and the row that it names."""
        names = table.column(*FILE_COLUMNS)
        if names is None:
            raise DataError(f"{table.name} has no file_name. Add it to each line.")
        prefix, matched = folder + "/" * bool(folder), False
        names = ["" if cell is None else str(cell) for cell in names]
        for entry, (name, is_remark) in enumerate(zip(names, are_remarks(names), strict=True)):
            exact = self._exact.get(prefix + name)
            rows = self._loosely(prefix, name) if exact is None else [exact]
            if len(rows) > 1:
                first, second = map(self._samples.name, rows[:2])
                raise DataError(
                    f"{name!r} in {table.place(entry)} could be {first} or {second}. Give its "
                    "exact path."
                )
            if rows:
                matched = True
                yield entry, rows[0]
            elif not is_remark:
                count = sum(path.startswith(prefix) for path in self._exact)
                raise DataError(
                    f"There is no image {name}, which {table.place(entry)} names "
                    f"({len(names):,} entries for {count:,} images). Add the image, or remove "
                    "the entry."
                )
        if not matched:
            below = (row for path, row in self._exact.items() if path.startswith(prefix))
            raise DataError(
                f"{table.name} names none of the images, such as "
                f"{self._samples.name(next(below, 0))}. Add them under file_name, or remove it."
            )

    def _loosely(self, prefix: str, name: str) -> list[int]:
        """In any case, with backslashes, without the suffix, or with fewer or more folders."""
        if not self._by_name:
            for path, row in self._exact.items():
                folded = fold_path(path)
                for spelling in {folded, stem(folded)}:
                    last = spelling.rpartition("/")[2]
                    self._by_name.setdefault(last, []).append((f"/{spelling}", row))
                    self._by_name.setdefault(f"/{spelling}", []).append((f"/{spelling}", row))
        prefix, name = "/" + fold_path(prefix), fold_path(name)
        if whole := self._by_name.get(posixpath.normpath(prefix + name)):
            return [row for _, row in whole]
        name = "/" + posixpath.normpath(name).lstrip("/")
        return [
            row
            for path, row in self._by_name.get(name.rpartition("/")[2], ())
            if path.startswith(prefix)
            and (path.endswith(name) or name.endswith(path[len(prefix) - 1 :]))
        ]
