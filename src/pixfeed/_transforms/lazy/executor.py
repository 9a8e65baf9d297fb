"""Carries out a LazyBatch, in at most two steps.

1. `load` reads, decodes and resizes into memory. Rows of mapped arrays skip this step.
2. One kernel gathers frames and windows, fades, mirrors, scales and casts, in either layout.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pixfeed._image.edits import Edits, MisfitError, runs_within
from pixfeed._kernels.levels import enlarge
from pixfeed._kernels.pixels import copy_pixels
from pixfeed._transforms.layout import channels_first, empty_pixels
from pixfeed._transforms.lazy.batch import LazyBatch, Reference, check_one_length, sizes_differ
from pixfeed._transforms.lazy.sources import (
    Array,
    ArrayRows,
    Interleaved,
    RaggedArrays,
    Request,
    ShapeError,
    Sizes,
    Source,
    fill,
)
from pixfeed._transforms.lazy.videos import check_clip_bytes
from pixfeed._transforms.spec import Rows
from pixfeed._util.buffers import Allocate
from pixfeed._util.errors import BadRowError, Message

_EDITED_AT_ONCE = 1 << 22  # pixels, where samples are handed on one by one


def compute(lazy: LazyBatch, allocate: Allocate = np.empty, planar: bool = False) -> Array:
    """The batch as one array, channels last. If `planar`, its memory has the channels first."""
    pixels = _final_pass(load(lazy, allocate, ragged=False), allocate, planar)
    return pixels if lazy.zoom == 1 else _zoomed(pixels, lazy.zoom, allocate, planar)


def each(lazy: LazyBatch) -> Iterator[Array]:
    """The samples of a column's batch, each at its own size.

    The next may overwrite a writeable one.
    """
    return itertools.chain.from_iterable(_stacks(lazy))


def load(lazy: LazyBatch, allocate: Allocate, *, ragged: bool = True) -> LazyBatch:
    """The same batch with its source in memory, so that any bad row has raised by now.

    Unless `ragged`, samples of different sizes are an error.
    """
    source = lazy.source
    if isinstance(source, ArrayRows) and lazy.resizing is None:
        return lazy
    # Frames and windows cost the final pass nothing, so they are left to it unless they save work.
    loading = LazyBatch(
        source, lazy.rows, lazy.reference, None, lazy.boxes, lazy.resizing, lazy.targets
    )
    if lazy.window is not None and (None in loading.shape or _skips_pixels(lazy)):
        loading, lazy = loading._replace(window=lazy.window), lazy._replace(window=None)
    saves_work = lazy.resizing is not None or source.skips_frames or None in source.shape[:1]
    if lazy.frames is not None and len(source.shape) == 4 and saves_work:
        loading, lazy = loading._replace(frames=lazy.frames), lazy._replace(frames=None)

    if None not in (shape := loading.shape):
        if source.is_video:
            check_clip_bytes(_namer(loading)(0), math.prod(shape[1:]))
        values = allocate(shape, source.dtype)
        _read_into(loading, values)
    elif not ragged:
        if len(shape) == 5:
            check_one_length(loading.lengths(), _namer(loading))
        values = _read_alike(loading, allocate)
    else:
        arrays = [sample.copy() if sample.flags.writeable else sample for sample in each(loading)]
        rows = np.arange(len(arrays), dtype=np.int64)
        return _with_source(lazy, RaggedArrays(arrays, _namer(loading)), rows, owned=False)
    rows = np.arange(len(values), dtype=np.int64)
    return _with_source(lazy, ArrayRows([values]), rows, owned=True)


def as_whole_rows(lazy: LazyBatch) -> LazyBatch:
    """A column's batch, with any edits moved into a source of its own, so that more can follow."""
    if lazy.is_whole_rows:
        return lazy
    return LazyBatch(_Edited(lazy), np.arange(len(lazy.rows), dtype=np.int64))


def interleave(
    parts: Sequence[tuple[Rows, LazyBatch]], dtype: np.dtype[Any], name: Callable[[int], str]
) -> LazyBatch:
    """One batch from several, each with its samples' places in it. `name` takes such a place."""
    count = sum(len(places) for places, _ in parts)
    numbers, rows = np.empty((2, count), np.int64)
    sources: list[Source] = []
    for number, (places, lazy) in enumerate(parts):
        lazy = as_whole_rows(lazy)
        numbers[places], rows[places] = number, lazy.rows
        sources.append(lazy.source)
    mapped = [source.arrays for source in sources if isinstance(source, ArrayRows)]
    arrays = list(itertools.chain.from_iterable(mapped))
    if len(mapped) == len(sources) and ArrayRows.share_layout(arrays) and arrays[0].dtype == dtype:
        rows += np.cumsum([0, *(sum(map(len, part)) for part in mapped)])[numbers]
        return LazyBatch(ArrayRows(arrays, lambda row: name(int((rows == row).argmax()))), rows)
    source = Interleaved(sources, numbers, rows, dtype, name)
    return LazyBatch(source, np.arange(count, dtype=np.int64))


class _Edited(Source):
    """The samples of one LazyBatch as the source of another."""

    def __init__(self, lazy: LazyBatch) -> None:
        super().__init__(lazy.shape[1:], lazy.dtype, _namer(lazy))
        self.rows_per_chunk, self.is_remote = lazy.source.rows_per_chunk, lazy.source.is_remote
        # Frames of unknown size are all read, to check that they have the same.
        self.skips_frames = len(self.shape) == 4 and not (
            lazy.rows.ndim == 2 and None in self.shape
        )
        self.is_video = lazy.source.is_video
        self.skips_pixels = _skips_pixels(lazy) and lazy.rows.ndim == 1 and lazy.frames is None
        self._lazy = lazy

    def lengths(self, rows: Rows) -> Rows:
        return self._lazy.take(rows).lengths()

    def sizes(self, rows: Rows) -> Sizes:
        return self._lazy.take(rows).sizes()

    def read_into(self, rows: Rows, out: Array) -> None:
        if None in self.shape:
            fill(out, _stacks(self._lazy.take(rows)), rows)
        else:
            _read_into(self._lazy.take(rows), out)

    def read_edited(self, request: Request, edits: Edits) -> None:
        if self.is_video and self._lazy._replace(frames=None).is_whole_rows:
            lazy = self._lazy.take(request.rows)
            lazy = lazy if request.frames is None else lazy.with_frames(request.frames)
            return lazy.source.read_edited(Request(lazy.rows, lazy.frames), edits)
        if edits.corners is None or edits.resizing or edits.required or not self.skips_pixels:
            return super().read_edited(request, edits)
        size = tuple(edits.sizes[0].tolist())
        return _edit(self._lazy.take(request.rows).cropped(edits.corners, size), edits)

    def _whole_stacks(self, rows: Rows) -> Iterator[Array]:
        return _stacks(self._lazy.take(rows))

    def stacks(self, request: Request) -> Iterator[Array]:
        rows, frames, boxes = request
        if frames is not None and not self.skips_frames:
            return super().stacks(request)
        lazy = self._lazy.take(rows)
        lazy = lazy if frames is None else lazy.with_frames(frames)
        if boxes is None:
            return _stacks(lazy)
        corners, sizes = boxes[:, [1, 0]], boxes[:, [3, 2]] - boxes[:, [1, 0]]
        if (sizes == sizes[0]).all():
            return _stacks(lazy.cropped(corners, tuple(sizes[0].tolist())))
        edges = zip(each(lazy), boxes.tolist(), strict=True)
        return (row[np.newaxis, ..., box[1] : box[3], box[0] : box[2], :] for row, box in edges)


def _with_source(lazy: LazyBatch, source: Source, rows: Rows, owned: bool) -> LazyBatch:
    """The batch with the edits that are left after loading."""
    return lazy._replace(
        source=source,
        rows=rows,
        reference=None,
        boxes=None,
        resizing=None,
        targets=None,
        owned=owned,
    )


def _namer(lazy: LazyBatch) -> Callable[[int], str]:
    prefix = "the clip from " * (lazy.rows.ndim == 2)
    return lambda sample: prefix + lazy.source.name(int(lazy.rows[sample].flat[0]))


def _read_into(lazy: LazyBatch, out: Array) -> None:
    """Fills `out`, which has the batch's shape."""
    if not out.size:
        return
    if lazy.rows.ndim == 2:
        lazy, out = lazy.as_stills(), out.reshape(-1, *out.shape[2:])
    if _needs_edits(lazy):
        _edit(lazy, Edits.filling(out))
        return
    try:
        if lazy.frames is None and lazy.window is None:
            lazy.source.read_into(lazy.rows, out)
        else:
            fill(out, _source_stacks(lazy), lazy.rows)
    except ShapeError as error:
        reference = lazy.reference or Reference("the batch", (out.shape[-3], out.shape[-2]))
        raise sizes_differ(reference, lazy.source.name(error.row), error.shape[-3:-1]) from None


def _read_alike(lazy: LazyBatch, allocate: Allocate) -> Array:
    """For samples of an unknown size: the first decides it."""
    stacks, name = _stacks(lazy), _namer(lazy)
    first = next(stacks)
    out = allocate((len(lazy.rows), *first.shape[1:]), first.dtype)
    try:
        fill(out, itertools.chain([first], stacks), np.arange(len(out)))
    except ShapeError as error:
        reference = Reference(name(0), (out.shape[-3], out.shape[-2]))
        raise sizes_differ(reference, name(error.row), error.shape[-3:-1]) from None
    return out


def _stacks(lazy: LazyBatch) -> Iterator[Array]:
    """The samples in order, as `Source.stacks` gives rows."""
    if lazy.rows.ndim == 2:
        return _clips(lazy)
    return _edited_stacks(lazy) if _needs_edits(lazy) else _source_stacks(lazy)


def _clips(lazy: LazyBatch) -> Iterator[Array]:
    stills, length = each(lazy.as_stills()), lazy.rows.shape[1]
    for sample in range(len(lazy.rows)):
        for t, frame in enumerate(itertools.islice(stills, length)):
            if t == 0:
                clip = np.empty((1, length, *frame.shape), frame.dtype)
            elif frame.shape != clip.shape[2:]:
                raise lazy.frames_differ(sample, t)
            clip[0, t] = frame
        yield clip


def _source_stacks(lazy: LazyBatch) -> Iterator[Array]:
    """The samples of a batch that is not resized."""
    boxes = None
    if lazy.window is not None:
        corners, size = lazy.window
        boxes = np.concatenate([corners, corners + size], axis=1)[:, [1, 0, 3, 2]]
    elif lazy.reference is not None:
        return _checked_sizes(lazy, lazy.reference)
    return lazy.source.stacks(Request(lazy.rows, lazy.frames, boxes))


def _checked_sizes(lazy: LazyBatch, reference: Reference) -> Iterator[Array]:
    done = 0
    for stack in lazy.source.stacks(Request(lazy.rows, lazy.frames)):
        if (size := stack.shape[-3:-1]) != reference.size:
            raise sizes_differ(reference, lazy.source.name(int(lazy.rows[done])), size)
        yield stack
        done += len(stack)


def _skips_pixels(lazy: LazyBatch) -> bool:
    """Whether a window is best left to the source. One that may reach black bars never is."""
    return lazy.source.skips_pixels and (lazy.resizing is None or lazy.resizing.crop != "wide")


def _needs_edits(lazy: LazyBatch) -> bool:
    return lazy.resizing is not None or (lazy.window is not None and lazy.source.skips_pixels)


def _edited_stacks(lazy: LazyBatch) -> Iterator[Array]:
    sizes, shape = lazy.sizes(), lazy.shape
    frames = lazy.lengths() if len(shape) == 5 else np.ones(len(sizes), np.int64)
    pixels = sizes.prod(axis=1) * frames
    if lazy.source.is_video:
        check_clip_bytes(_namer(lazy)(int(pixels.argmax())), int(pixels.max()) * shape[-1])
    for run in runs_within(pixels, _EDITED_AT_ONCE):
        places = Edits.allocate(sizes[run], shape[-1], lazy.source.dtype, frames[run])
        _edit(lazy.take(run), places)
        yield from places.results(frames[run] if len(shape) == 5 else None)


def _edit(lazy: LazyBatch, places: Edits) -> None:
    """Resizes and crops the samples into `places`, which say only where the results go."""
    if lazy.resizing is not None and lazy.resizing.crop == "wide":
        places.out[:] = 0  # the bars
    edits = places._replace(
        samples=np.arange(len(lazy.rows)),
        boxes=lazy.boxes,
        targets=lazy.targets,
        corners=lazy.window and lazy.window.corners,
        resizing=lazy.resizing,
        required=lazy.reference and lazy.reference.size,
    )
    try:
        lazy.source.read_edited(Request(lazy.rows, lazy.frames), edits)
    except MisfitError as error:
        name, (height, width) = lazy.source.name(int(lazy.rows[error.sample])), error.size
        if error.reason is None:
            rows, columns = edits.sizes[error.sample].tolist()
            reference = lazy.reference or Reference("the batch", (rows, columns))
            raise sizes_differ(reference, name, error.size) from None
        problem = f"{name} is {width}x{height}, but"
        raise BadRowError(Message(problem, "{}.", error.reason)) from None


def _final_pass(lazy: LazyBatch, allocate: Allocate, planar: bool) -> Array:
    source, rows = lazy.source, lazy.rows
    assert isinstance(source, ArrayRows)
    first = source.arrays[0]
    is_moved = lazy.frames is not None or lazy.window is not None or lazy.mirror is not None
    if not (is_moved or lazy.scale or lazy.fade):
        if not planar:
            if lazy.owned and first.flags.c_contiguous:
                return first
            out = allocate((*rows.shape, *source.shape), source.dtype)
            source.read_into(rows.ravel(), out.reshape(rows.size, *source.shape))
            return out
        if len(source.arrays) == 1 and (planes := channels_first(first)).flags.c_contiguous:
            if lazy.owned:
                return first
            out = empty_pixels(allocate, (*rows.shape, *source.shape), source.dtype, planar)
            target = channels_first(out).reshape(rows.size, *planes.shape[1:])
            ArrayRows([planes]).read_into(rows.ravel(), target)
            return out

    shape = (lazy if lazy.zoom == 1 else lazy._replace(zoom=1)).shape
    out = empty_pixels(allocate, shape, lazy.dtype, planar)
    if out.size:
        frame, offsets = _frames_in_memory(lazy, source)
        mirror = np.zeros(len(rows), bool) if lazy.mirror is None else lazy.mirror
        clips = out if out.ndim == 5 else out[:, np.newaxis]
        copy_pixels(frame, offsets, mirror, lazy.scale, lazy.fade, clips)
    return out


def _frames_in_memory(lazy: LazyBatch, source: ArrayRows) -> tuple[Array, Rows]:
    """A view of one frame's window, and how many bytes from it each sample's frames lie."""
    frame = source.arrays[0][0]
    offsets = source.offsets(lazy.rows).reshape(len(lazy.rows), -1)
    if frame.ndim == 4:
        frames = np.arange(len(frame)) if lazy.frames is None else lazy.frames
        frame, offsets = frame[0], offsets + frames * frame.strides[0]
    elif lazy.frames is not None:
        offsets = offsets.repeat(lazy.frames.shape[1], axis=1)
    if lazy.window is not None:
        corners, (height, width) = lazy.window
        frame, offsets = frame[:height, :width], offsets + (corners @ frame.strides[:2])[:, None]
    return frame, np.ascontiguousarray(offsets)


def _zoomed(pixels: Array, zoom: int, allocate: Allocate, planar: bool) -> Array:
    def lines(array: Array) -> Array:  # a contiguous view as (line, x, channel)
        if planar:
            return channels_first(array).reshape(-1, array.shape[-2], 1)
        return array.reshape(-1, *array.shape[-2:])

    *lead, height, width, channels = pixels.shape
    out = empty_pixels(
        allocate, (*lead, height * zoom, width * zoom, channels), pixels.dtype, planar
    )
    enlarge(lines(pixels), lines(out))
    return out
