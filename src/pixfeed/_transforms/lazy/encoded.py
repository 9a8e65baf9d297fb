"""Encoded image files as a source."""

import copy
from collections.abc import Iterator

import numpy as np

from pixfeed._image import jpeg, masks
from pixfeed._image.bulk import GROUP_PIXELS, ImageFiles
from pixfeed._image.decoders import decode, dropped, image_size
from pixfeed._image.decoding import DecodeError, Decoding, OptionNeededError
from pixfeed._image.edits import Edits, MisfitError, runs_within
from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.packed import Spans
from pixfeed._transforms.lazy.sources import Array, Request, ShapeError, Sizes, Source
from pixfeed._transforms.spec import FieldSpec, Kind, Rows
from pixfeed._util.errors import BadRowError, DataError, Message, warn


class EncodedImages(Source):
    """The common kinds are decoded many at a time, and the others one by one."""

    skips_pixels = True

    def __init__(self, members: ByteRows, decoding: Decoding, spec: FieldSpec) -> None:
        super().__init__(spec.shape, spec.dtype, members.name)
        self._members = members
        self._decoding = decoding
        self._is_mask = spec.kind == Kind.MASK or decoding.mode == "ids"
        self._warned: set[str] = set()  # copies share it
        self._sized: tuple[Rows, Spans] | None = None  # the files that `sizes` has read

    def for_one_batch(self) -> "EncodedImages":
        """A copy to fetch from, since it keeps the files from `sizes` until they are decoded."""
        return copy.copy(self)

    def sizes(self, rows: Rows) -> Sizes:
        files = self._read(rows)
        self._sized = rows, files
        sizes = np.zeros((len(rows), 2), np.int64)
        if len(rows) > 1:
            sizes = ImageFiles(files, self._decoding, self.shape[2]).credible_sizes()
        for i in np.flatnonzero(sizes[:, 0] == 0).tolist():
            try:
                sizes[i] = image_size(files[i], self._decoding)
            except DecodeError as error:
                raise self._bad_row(int(rows[i]), error) from error
            self._warn_of_losses(int(rows[i]), files[i])
        return sizes

    def read_into(self, rows: Rows, out: Array) -> None:
        try:
            self.read_edited(Request(rows), Edits.filling(out))
        except MisfitError as error:
            raise ShapeError(int(rows[error.sample]), (*error.size, self.shape[2])) from None

    def read_edited(self, request: Request, edits: Edits) -> None:
        rows, files = request.rows, self._read(request.rows)
        images = ImageFiles(files, self._decoding, self.shape[2], edits.resizing is not None)
        left = images.edit(edits, np.arange(len(rows)))
        scales, first, stacks, held = np.ones(len(left), np.int64), 0, [], 0
        for end, i in enumerate(left.tolist(), 1):
            if edits.resizing and edits.resizing.draft:
                scales[end - 1] = self._draft_scale(
                    int(rows[i]), files[i], edits.take(slice(i, i + 1))
                )
            pixels = self._decode(int(rows[i]), files[i], int(scales[end - 1]))
            stacks.append(pixels[np.newaxis].astype(self.dtype, copy=False))
            held += pixels.shape[0] * pixels.shape[1]
            if end == len(left) or held > GROUP_PIXELS:
                edits.take(left[first:end]).apply(stacks, scales[first:end])
                first, stacks, held = end, [], 0

    def _whole_stacks(self, rows: Rows) -> Iterator[Array]:
        files, channels = self._read(rows), self.shape[2]
        images = ImageFiles(files, self._decoding, channels)
        for group in runs_within(images.sizes.prod(axis=1), GROUP_PIXELS):
            places, sizes = np.arange(group.start, group.stop), np.zeros_like(images.sizes)
            sizes[group] = images.sizes[group]
            edits, first = Edits.allocate(sizes, channels, self.dtype), group.start
            for i in [*images.edit(edits, places).tolist(), group.stop]:
                if first < i:
                    yield from edits.take(slice(first, i)).results()
                if i < group.stop:
                    pixels = self._decode(int(rows[i]), files[i])
                    yield np.ascontiguousarray(pixels[np.newaxis], self.dtype)
                first = i + 1

    def _read(self, rows: Rows) -> Spans:
        if self._sized is not None and np.array_equal(self._sized[0], rows):
            return self._sized[1]
        return self._members.read(rows)

    def _draft_scale(self, row: int, data: memoryview, edits: Edits) -> int:
        try:
            size = jpeg.scalable_size(data, self._decoding)
        except DecodeError as error:
            raise self._bad_row(row, error) from error
        return int(edits.draft_scales(np.array([size]))[0])

    def _decode(self, row: int, data: memoryview, scale: int = 1) -> Array:
        try:
            pixels = decode(data, self._decoding, scale)
        except DecodeError as error:
            raise self._bad_row(row, error) from error
        self._warn_of_losses(row, data)
        if (pixels.shape[2], pixels.dtype) == (self.shape[2], self.dtype):
            return pixels
        if self._is_mask:
            mask = masks.fitted(pixels, data, self._decoding, self.shape[2])
            if mask is not None and (mask.astype(self.dtype) == mask).all():
                return mask
        raise DataError(
            f"The {'masks' if self._is_mask else 'images'} differ in kind: {self.name(row)} has "
            f"{pixels.shape[2]} x {pixels.dtype} for a pixel, but others have {self.shape[2]} x "
            f"{self.dtype}. Save them all in the same way."
        )

    def _warn_of_losses(self, row: int, data: memoryview) -> None:
        """Once for each kind of loss in the whole field."""
        for loss in () if self._decoding.plain_convert else dropped(data, self._decoding):
            if (text := str(loss)) not in self._warned:
                self._warned.add(text)
                warn(Message(self.name(row), "{}", loss))

    def _bad_row(self, row: int, error: DecodeError) -> BadRowError:
        remedy = "{}." if isinstance(error, OptionNeededError) else "{}. Replace or remove it."
        return BadRowError(Message(f"Cannot decode {self.name(row)}:", remedy, error))
