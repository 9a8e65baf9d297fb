"""Finds which rows are the frames of one sequence, and cuts the sequences into clips."""

import itertools
import posixpath
from collections.abc import Mapping

import numpy as np

from pixfeed._dataset.columns.clips import ClipColumn, Cuts
from pixfeed._dataset.columns.column import Column, Rows
from pixfeed._dataset.columns.selected import SelectedColumn
from pixfeed._dataset.selection import Selection
from pixfeed._io.listing import natural
from pixfeed._io.packed import Strings
from pixfeed._util.errors import DataError


class Sequences:
    """The chosen rows in playing order, divided by folder, by the field `by`, or not at all."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        chosen: Selection,
        names: Strings | None,
        by: str | None,
        source: str,
    ) -> None:
        _check(columns, chosen, names, by, source)
        self._columns, self._names, self._by, self._source = columns, names, by, source
        self._order = chosen
        changes = np.zeros(0, np.int64)
        if names is not None:
            paths = list(names.take(chosen.all_rows()))
            ranked = sorted(range(len(paths)), key=lambda i: _playing_order(paths[i]))
            self._order, paths = chosen.select(ranked), [paths[i] for i in ranked]
            for path in (a for a, b in itertools.pairwise(paths) if a == b):
                raise DataError(
                    f"Two rows of {source} are called {path}, so their order is unknown. Select "
                    "each frame once, and give each sequence a folder of its own."
                )
            if by == "folder":
                folders = np.array([path.rpartition("/")[0] for path in paths], object)
                changes = np.flatnonzero(folders[1:] != folders[:-1]) + 1
        if by not in (None, "folder"):
            changes = self._changes(columns[str(by)])
        self._bounds = np.concatenate([[0], changes, [chosen.length]], dtype=np.int64)

    def cut(self, length: int | None, step: int | None, drop_short: bool) -> Cuts:
        """Clips of `length` frames every `step`; with no length, the whole sequences."""
        sizes = np.diff(self._bounds)
        shortest, longest = int(sizes.argmin()), int(sizes.argmax())
        if length is None and sizes[shortest] != sizes[longest]:
            raise DataError(
                f"The sequences differ in length: {self._describe(shortest)}, but "
                f"{self._describe(longest)}. Give a length, as in clips({sizes[shortest]})."
            )
        length = length or int(sizes[0])
        if length > sizes[longest]:
            raise ValueError(
                f"No sequence has {length:,} frames. Even {self._describe(longest)}; ask for at "
                "most that many."
            )
        if length > sizes[shortest] and not drop_short:
            raise DataError(
                f"A clip needs {length:,} frames, but {self._describe(shortest)}. Ask for fewer, "
                f"or leave out the {(sizes < length).sum():,} too short with drop_short=True."
            )
        step, places = min(step or length, int(sizes[longest])), Selection(self._order.length)
        if len(sizes) == 1:  # it needs no table, however long it is
            return Cuts(self._order, places.select(slice(0, sizes[0] - length + 1, step)), length)
        counts = np.maximum((sizes - length) // step + 1, 0)
        within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        starts = np.repeat(self._bounds[:-1], counts) + step * within
        return Cuts(self._order, places.select(starts), length)

    def columns(self, cuts: Cuts) -> dict[str, Column]:
        """Each field frame by frame; but one that describes whole sequences once a clip."""
        return {
            name: SelectedColumn(column, cuts.nth_frames(0))
            if self._is_per_sequence(name)
            else ClipColumn(column, cuts)
            for name, column in self._columns.items()
        }

    def names(self, cuts: Cuts) -> Strings | None:
        """Such as "walk/1..8.png", so that clips are joined only if both of their ends match."""
        if self._names is None:
            return None
        ends = (self._names.take(cuts.nth_frames(n).all_rows()) for n in (0, cuts.length - 1))
        return Strings.of(
            f"{posixpath.splitext(first)[0]}..{posixpath.basename(last)}"
            for first, last in zip(*ends, strict=True)
        )

    def _is_per_sequence(self, name: str) -> bool:
        column = self._columns[name]
        if self._by is None or name not in ("label", "caption", self._by) or column.kind != "plain":
            return False
        return bool(np.isin(self._changes(column), self._bounds).all())

    def _changes(self, column: Column) -> Rows:
        """The places in the order where the value differs from the one before."""
        values = column.read(self._order.all_rows())
        differs = values[1:] != values[:-1]
        return np.flatnonzero(differs.any(tuple(range(1, values.ndim)))) + 1

    def _describe(self, sequence: int) -> str:
        start, stop = self._bounds[sequence : sequence + 2].tolist()
        row = self._order.row(start)
        first = f"row {row}" if self._names is None else self._names[row]
        return f"the sequence from {first} in {self._source} has {stop - start:,}"


def _check(
    columns: Mapping[str, Column],
    chosen: Selection,
    names: Strings | None,
    by: str | None,
    source: str,
) -> None:
    if not chosen.length:
        raise ValueError("The dataset has no rows. Select at least one.")
    if any(c.kind != "plain" and len(c.field.shape) > 3 for c in columns.values()):
        raise ValueError(f"The rows of {source} are clips already. Shorten them with pf.Frames.")
    if not isinstance(by, str | None):
        raise TypeError(
            f"by must be a field's name, not a {type(by).__name__}. Join the values first, as in "
            'pf.open({"image": data, "video": ids}).clips(by="video").'
        )
    if by == "folder" and names is None:
        raise ValueError(
            f"The rows of {source} are not files in folders. Give by= the field that tells the "
            "sequences apart, or by=None if all rows are one."
        )
    if by not in (None, "folder", *(name for name, c in columns.items() if c.kind == "plain")):
        raise ValueError(f'by must be "folder", None or a field that is no image, not {by!r}.')


def _playing_order(path: str) -> tuple[object, ...]:
    """Keeps the files of a folder together, and puts frame9 before frame10."""
    folder, _, name = path.rpartition("/")
    return natural(folder), folder, natural(name), name
