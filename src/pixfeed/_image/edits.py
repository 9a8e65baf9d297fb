"""Crops and resizes images, to the same bytes as Pillow."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._image.crops import Box, CropError, Size, geometry
from pixfeed._image.resizing import Resizing
from pixfeed._kernels.images import (
    COLUMNS,
    CORNER,
    EXTENT,
    HALVINGS,
    KEPT,
    ORIGIN,
    PILLOW,
    SCALED,
    SIZE,
    SOURCE,
    STRIDE,
    TARGET,
    Jobs,
    goes_down_first,
    run_jobs,
)
from pixfeed._kernels.resize import resample_floats
from pixfeed._kernels.taps import BOX, COUNT, FILTERS, START, taps

Array = NDArray[Any]
Numbers = NDArray[np.int64]


class MisfitError(Exception):
    """An image has the wrong size for its edits. A `reason` says why its crop rejects it."""

    def __init__(self, sample: int, size: Size, reason: CropError | None) -> None:
        self.sample, self.size, self.reason = sample, size, reason


class Edits(NamedTuple):
    """For each of some images: take its box, resize that, and write a window of it to `out`.

    With neither a resize nor corners, an image must have the size of its result.
    """

    out: Array  # flat
    channels: int
    samples: Numbers  # the images' numbers, for errors
    starts: Numbers  # where in `out` each result begins
    sizes: Numbers  # of the results
    boxes: Numbers | None = None  # left, top, right, bottom
    targets: Numbers | None = None  # in place of `resizing.size`
    corners: Numbers | None = None  # the top and left of each window
    resizing: Resizing | None = None
    required: Size | None = None  # the size that every image must have

    @classmethod
    def filling(cls, out: Array) -> "Edits":
        """Copies images into the rows of a contiguous array."""
        samples = np.arange(len(out))
        sizes = np.full((len(out), 2), out.shape[-3:-1])
        return cls(out.reshape(-1), out.shape[-1], samples, samples * out[:1].size, sizes)

    @classmethod
    def allocate(
        cls, sizes: Numbers, channels: int, dtype: np.dtype[Any], frames: Any = 1
    ) -> "Edits":
        """Copies images of these sizes into new memory."""
        lengths = sizes.prod(axis=1) * channels * frames
        out, starts = np.empty(lengths.sum(), dtype), np.cumsum(lengths) - lengths
        return cls(out, channels, np.arange(len(sizes)), starts, sizes)

    def take(self, places: Numbers | slice) -> "Edits":
        names = "samples", "starts", "sizes", "boxes", "targets", "corners"
        return self._replace(**{n: v[places] for n in names if (v := getattr(self, n)) is not None})

    def results(self, frames: Numbers | None = None) -> Iterator[Array]:
        """Views of results that lie end to end, with neighbours of one shape in one stack."""
        shapes = self.sizes if frames is None else np.column_stack([frames, self.sizes])
        changes = np.flatnonzero((shapes[1:] != shapes[:-1]).any(axis=1)) + 1
        for first, end in itertools.pairwise([0, *changes.tolist(), len(shapes)]):
            shape = end - first, *shapes[first].tolist(), self.channels
            yield self.out[self.starts[first] :][: math.prod(shape)].reshape(shape)

    def draft_scales(self, sizes: Numbers) -> Numbers:
        """By what JPEGs of these sizes are divided as they are decoded."""
        if self.resizing is None or not self.resizing.draft:
            return np.ones(len(sizes), np.int64)
        return np.asarray(self.resizing.draft_scales(sizes, self._targets(self.resizing)))

    def apply(self, stacks: Sequence[Array], scales: Numbers | None = None) -> None:
        """Edits images in memory. A stack is (N, H, W, C), or (N, T, H, W, C) for clips."""
        stacks = [_with_adjacent_pixels(stack) for stack in stacks]
        for stack in stacks:
            assert (stack.shape[-1], stack.dtype) == (self.channels, self.out.dtype)
        facts = [(*s.shape[:4], *s.strides[:3], s.ctypes.data) for s in stacks]
        counts = np.array(facts, np.int64)[:, 0]
        _, frames, height, width, step, frame_step, stride, address = np.repeat(facts, counts, 0).T
        jobs, fits = self.plan(np.column_stack([height, width]), scales)
        for i in np.flatnonzero(~fits).tolist():
            raise self._misfit(i, (int(height[i]), int(width[i])))
        jobs[:, SOURCE], jobs[:, STRIDE] = address + _counting(counts) * step, stride
        if (frames != 1).any():
            jobs, frame = jobs.repeat(frames, 0), _counting(frames)
            jobs[:, SOURCE] += frame * frame_step.repeat(frames)
            jobs[:, TARGET] += frame * (self.sizes.prod(axis=1) * self._pixel).repeat(frames)
        filter = self.resizing and self.resizing.filter
        if filter == "nearest" or (filter and self.out.dtype == np.uint8):
            self.run(jobs)
        else:
            self._run_in_python(stacks, jobs, FILTERS.index(filter or "nearest"))

    def apply_to_frames(self, frames: Iterable[Array], size: Size) -> None:
        """Edits the frames of one clip as they come. They are bytes, with adjacent pixels."""
        job, fits = self.plan(np.array([size], np.int64))
        if not fits[0]:
            raise self._misfit(0, size)
        for frame in frames:
            assert (frame.shape, frame.dtype) == ((*size, self.channels), self.out.dtype)
            job[0, SOURCE], job[0, STRIDE] = frame.ctypes.data, frame.strides[0]
            self.run(job)
            job[0, TARGET] += self.sizes.prod() * self._pixel

    def plan(self, sizes: Numbers, scales: Numbers | None = None) -> tuple[Jobs, NDArray[np.bool_]]:
        """The jobs for images of these sizes, without their sources; and which are possible.

        An image has been divided by its number in `scales`.
        """
        jobs = np.zeros((len(sizes), COLUMNS), np.int64)
        size, origin, extent, scaled, corner, kept = (
            jobs[:, first : first + 2] for first in (SIZE, ORIGIN, EXTENT, SCALED, CORNER, KEPT)
        )
        size[:] = extent[:] = sizes
        if self.boxes is not None:
            origin[:] = self.boxes[:, 1::-1]
            extent[:] = self.boxes[:, :1:-1] - origin
        fits = (origin >= 0) & (extent > 0) & (origin + extent <= sizes)
        if self.required is not None:
            fits &= sizes == self.required
        if self.resizing is None:
            scaled[:] = kept[:] = extent
        elif self.resizing.crop == "stretch":
            scaled[:] = kept[:] = self._targets(self.resizing)
        else:
            steps = _steps(self.resizing, extent, self._targets(self.resizing), scales)
            origin += steps[:, :2]
            jobs[:, EXTENT : HALVINGS + 1] = steps[:, 2:]

        starts = self.starts * self.out.itemsize
        if self.corners is not None:
            fits &= (self.corners >= 0) & (self.corners + self.sizes <= kept)
            corner += self.corners
            kept[:] = self.sizes
        elif self.resizing is not None and self.resizing.crop == "wide":  # between black bars
            fits &= kept > 0
            starts += (self.sizes[:, 0] - kept[:, 0]) // 2 * self.sizes[:, 1] * self._pixel
        else:
            fits &= kept == self.sizes
        jobs[:, TARGET] = self.out.ctypes.data + starts
        return jobs, fits[:, 0] & fits[:, 1]

    def run(self, jobs: Jobs, *, decodes: bool = False) -> NDArray[np.bool_]:
        """Carries out possible jobs that have their sources. Says which are done."""
        filter = None if self.resizing is None else self.resizing.filter
        is_native = self.resizing is not None and self.resizing.native
        has_alpha = self.channels == 4 and filter != "nearest" and not is_native
        number = None if filter is None else FILTERS.index(filter)
        return run_jobs(jobs, self._pixel, number, has_alpha, decodes)

    @property
    def _pixel(self) -> int:
        return self.channels * self.out.itemsize

    def _targets(self, resizing: Resizing) -> Numbers:
        return np.full_like(self.sizes, resizing.size) if self.targets is None else self.targets

    def _misfit(self, i: int, size: Size) -> MisfitError:
        try:
            if self.resizing is not None and self.required in (None, size):
                target = tuple(self._targets(self.resizing)[i].tolist())
                geometry(self.resizing.crop, size, target)
        except CropError as error:
            return MisfitError(int(self.samples[i]), size, error)
        return MisfitError(int(self.samples[i]), size, None)

    def _run_in_python(self, stacks: Sequence[Array], jobs: Jobs, filter: int) -> None:
        """For other dtypes, and mere copies. Neighbours with the same steps go together."""
        starts, done = (jobs[:, TARGET] - self.out.ctypes.data) // self.out.itemsize, 0
        for stack in stacks:
            images = stack.reshape(-1, *stack.shape[2:])
            steps, first = jobs[done : done + len(images), ORIGIN : HALVINGS + 1].tolist(), 0
            for (top, left, height, width, *last, halvings), alike in itertools.groupby(steps):
                count = len(list(alike))
                some = images[first : first + count, top : top + height, left : left + width]
                for _ in range(halvings):
                    height, width = height // 2, width // 2
                    some = _resized_floats(some, BOX, height, width, 0, 0, height, width)
                some = _resized_floats(some, filter, *last)
                for start, image in zip(starts[done + first :].tolist(), some, strict=False):
                    self.out[start : start + image.size].reshape(image.shape)[...] = image
                first += count
            done += len(images)


def runs_within(sizes: Numbers, limit: int) -> Iterator[slice]:
    """Cuts a sequence into runs whose sizes add up to about the limit."""
    runs = (np.cumsum(sizes) - sizes) // limit
    bounds = np.flatnonzero(np.diff(runs, prepend=-1, append=-1))
    return itertools.starmap(slice, itertools.pairwise(bounds.tolist()))


def _counting(counts: Numbers) -> Numbers:
    """`range(count)` for each count, end to end."""
    starts: Numbers = np.cumsum(counts) - counts
    return np.arange(int(counts.sum()), dtype=np.int64) - starts.repeat(counts)


def _with_adjacent_pixels(stack: Array) -> Array:
    """As (N, T, H, W, C)."""
    if not stack[(slice(1),) * (stack.ndim - 2)].flags.c_contiguous:
        stack = np.ascontiguousarray(stack)
    return stack if stack.ndim == 5 else stack[:, np.newaxis]


def _steps(
    resizing: Resizing, images: Numbers, targets: Numbers, scales: Numbers | None
) -> Numbers:
    """The columns of the jobs from ORIGIN to HALVINGS; one row if they are all the same."""
    divisors = np.ones(len(images), np.int64) if scales is None else scales
    cases = np.column_stack([images, targets, divisors])
    cases = cases[:1] if (cases == cases[0]).all() else cases
    crop, halves = resizing.crop, resizing.filter != "nearest"  # which would drift at each step
    return np.array([_step(crop, halves, *case) for case in cases.tolist()], np.int64)


@functools.lru_cache(maxsize=4096)
def _step(
    crop: str | Box, halves: bool, height: int, width: int, rows: int, columns: int, scale: int
) -> tuple[int, ...]:
    """Zeros if the crop rejects the image."""
    if not isinstance(crop, str):
        crop = crop[0] // scale, crop[1] // scale, crop[2] // scale, crop[3] // scale
    try:
        steps = geometry(crop, (height, width), (rows, columns))
    except CropError:
        return (0,) * (HALVINGS + 1 - ORIGIN)
    left, top, right, bottom = steps.box
    box = top, left, bottom - top, right - left
    return *box, *steps.scaled, *steps.corner, *steps.kept, steps.halvings * halves


def _resized_floats(
    images: Array,
    filter: int,
    height: int,
    width: int,
    top: int,
    left: int,
    rows: int,
    columns: int,
) -> Array:
    """One `Image.resize` to `height` and `width`, of which only a window is computed."""
    size = images.shape[1], images.shape[2]
    if size == (height, width):
        return images[:, top : top + rows, left : left + columns]
    down, across = (
        taps(filter, size[0], height, top, rows),
        taps(filter, size[1], width, left, columns),
    )
    spans = [slice(int(t[0, START]), int(t[-1, START] + t[-1, COUNT])) for t in (down, across)]
    down[:, START] -= spans[0].start
    across[:, START] -= spans[1].start
    out = np.empty((len(images), rows, columns, images.shape[3]), images.dtype)
    down_first = goes_down_first(PILLOW, *size, height, width)
    resample_floats(images[:, spans[0], spans[1]], down, across, down_first, out)
    return out
