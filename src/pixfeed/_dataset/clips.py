"""`data.clips`: finds which rows are the frames of one sequence, and cuts those into clips."""

import functools
import itertools
import posixpath
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.selected import ClipColumn, ClipWindows, SelectedColumn
from pixfeed._dataset.columns.text import TextColumn, several
from pixfeed._dataset.metadata import Metadata
from pixfeed._dataset.selection import Selection
from pixfeed._dataset.table import Table, main_image
from pixfeed._dataset.video_clips import video_clips
from pixfeed._io.listing import natural_key
from pixfeed._io.packed import Strings
from pixfeed._transforms.lazy.sources import locate
from pixfeed._transforms.spec import Rows
from pixfeed._util.arguments import check_column
from pixfeed._util.errors import DataError, Message, Option, warn

FOLDER_CAPTION = "folder_caption"  # the metadata that holds the text of walk.txt beside walk/


def clips(
    table: Table,
    lengths: Sequence[int],
    step: int | None,
    fps: Fraction | None,
    by: str | None,
    drop_short: bool,
) -> Table:
    """With no `lengths`, each sequence or video is one clip."""
    table.refuse_latents("clips", "Call it before encode")
    if not len(table):
        raise ValueError("The dataset has no rows. Select at least one.")
    if any(column.spec.is_clip for column in table.columns.values()):
        return video_clips(table, lengths, step, fps, drop_short)
    _check(table, lengths, fps, by)
    sequences = _Sequences(table, by)
    windows = sequences.cut(max(lengths, default=None), step, drop_short)
    origin = table.origin._replace(names=sequences.names(windows), parts=None)
    own = Metadata(functools.partial(sequences.metadata, windows))
    metadata = Metadata.merged([table.metadata.selected(windows.nth_frames(0)), own])
    columns = sequences.columns(windows)
    if by == "folder" and "caption" not in columns and (caption := _folder_caption(table, windows)):
        columns["caption"] = caption
        origin = origin._replace(new_fields=(*origin.new_fields, "caption"))
    return Table(columns, origin, table.classes, metadata=metadata)


class _Sequences:
    """A table's rows in playing order, divided by folder, by the field `by`, or not at all."""

    def __init__(self, table: Table, by: str | None) -> None:
        self._columns, self._by, self._source = table.columns, by, table.origin.source
        self._order, self._names = table.selection, table.origin.paths
        changes = np.zeros(0, np.int64)
        if table.origin.names is not None:
            paths = self._sort_files(list(table.origin.names.take(self._order.all_rows())))
            if by == "folder":
                folders = np.array([path.rpartition("/")[0] for path in paths], object)
                changes = np.flatnonzero(folders[1:] != folders[:-1]) + 1
        if by not in (None, "folder"):
            changes = self._changes(table.column(str(by)))
        self._bounds = np.concatenate([[0], changes, [len(table)]], dtype=np.int64)

    def _sort_files(self, paths: list[str]) -> list[str]:
        """Puts the rows that are files in playing order, and gives their paths. Others stay put."""
        files = [i for i, path in enumerate(paths) if path]
        ranked = np.arange(len(paths))
        ranked[files] = sorted(files, key=lambda i: _playing_order(paths[i]))
        paths = [paths[i] for i in ranked.tolist()]
        if self._names is not None:
            for path in (a for a, b in itertools.pairwise(paths) if a == b):
                raise DataError(
                    f"Two rows of {self._source} are called {path}, so their order is unknown. "
                    "Select each frame once, and give each sequence a folder of its own."
                )
        if self._names is not None or (np.diff(ranked) != 1).any():  # the fingerprint shows it
            self._order = self._order.select(ranked)
        return paths

    def cut(self, length: int | None, step: int | None, drop_short: bool) -> ClipWindows:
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
            problem = f"No sequence has {length:,} frames. Even {self._describe(longest)};"
            raise ValueError(Message(problem, "ask for at most that many."))
        if length > sizes[shortest] and not drop_short:
            raise DataError(
                f"A clip needs {length:,} frames, but {self._describe(shortest)}. Ask for fewer, "
                f"or leave out the {(sizes < length).sum():,} too short with drop_short=True."
            )
        step, places = min(step or length, int(sizes[longest])), Selection(self._order.length)
        if len(sizes) == 1:  # it needs no table, however long it is
            return ClipWindows(
                self._order, places.select(slice(0, sizes[0] - length + 1, step)), length
            )
        counts = np.maximum((sizes - length) // step + 1, 0)
        within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        starts = np.repeat(self._bounds[:-1], counts) + step * within
        return ClipWindows(self._order, places.select(starts), length)

    def columns(self, windows: ClipWindows) -> dict[str, Column]:
        """Each field frame by frame; but one that describes whole sequences once a clip."""
        return {
            name: SelectedColumn(column, windows.nth_frames(0))
            if self._is_per_sequence(name)
            else ClipColumn(column, windows)
            for name, column in self._columns.items()
        }

    def names(self, windows: ClipWindows) -> Strings | None:
        """Such as "walk/1..8.png", so that clips are joined only if both of their ends match."""
        if self._names is None:
            return None
        ends = (self._names.take(windows.nth_frames(n).all_rows()) for n in (0, windows.length - 1))
        return Strings.of(
            f"{posixpath.splitext(first)[0]}..{posixpath.basename(last)}"
            for first, last in zip(*ends, strict=True)
        )

    def metadata(self, windows: ClipWindows) -> dict[str, Column]:
        """The number of each clip's sequence, and the frame of it at which the clip starts."""
        videos, starts = locate(self._bounds, windows.starts.all_rows())
        return {"video": ArrayColumn(videos), "start": ArrayColumn(starts)}

    def _is_per_sequence(self, name: str) -> bool:
        column = self._columns[name]
        if self._by is None or name not in ("label", "caption", self._by) or column.spec.is_pixels:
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


def _check(table: Table, lengths: Sequence[int], fps: Fraction | None, by: str | None) -> None:
    source = table.origin.source
    if table.origin.is_split:
        raise ValueError("split has left gaps between the frames. Call clips before split.")
    if fps is not None:
        problem = f"The rows of {source} are single frames, which have no times."
        raise ValueError(
            Message(problem, "Leave {fps} out, or open videos with {videos}.", videos=True)
        )
    if len(lengths) > 1:
        problem = f"The rows of {source} are single frames, so they take one length."
        raise ValueError(Message(problem, "Join clips of several lengths with pf.concat."))
    if not isinstance(by, str | None):
        raise TypeError(
            f"by must be a field's name, not a {type(by).__name__}. Join the values first, as in "
            'data.join(video=ids).clips(by="video").'
        )
    if by == "folder" and table.origin.paths is None:
        remedy = "Give {} the field that tells the sequences apart, or {by} if all rows are one."
        problem = f"The rows of {source} are not files in folders."
        raise ValueError(Message(problem, remedy, Option("by"), by=None))
    if by is None or by == "folder":
        return
    if by not in table.columns:
        check_column(by, [*table.columns, *table.metadata.columns])
    elif table.columns[by].spec.is_pixels:
        raise ValueError(f'by must be "folder", None or a field that is no image, not {by!r}.')


def _folder_caption(table: Table, windows: ClipWindows) -> Column | None:
    if FOLDER_CAPTION not in table.metadata.columns:
        return None
    firsts = windows.nth_frames(0).all_rows()
    texts = list(map(str, table.metadata.columns[FOLDER_CAPTION].read(firsts).tolist()))
    if "" in texts:
        name = table.columns[main_image(table.columns)].name(int(firsts[texts.index("")]))
        warn(f"No captions are read, since the folder of {name} has no .txt beside it. Add one.")
        return None
    return TextColumn(Strings.of(several(text.split("\n")) for text in texts))


def _playing_order(path: str) -> tuple[object, ...]:
    """Keeps the files of a folder together, and puts frame9 before frame10."""
    folder, _, name = path.rpartition("/")
    return natural_key(folder), folder, natural_key(name), name
