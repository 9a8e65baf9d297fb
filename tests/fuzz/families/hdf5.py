"""HDF5 files, damaged where they describe a dataset, list its chunks and hold them."""

import contextlib
import io
import math
import zlib

import h5py
import numpy as np
from fuzz.arrays import MOST_BYTES, ArraysTarget, assert_among, same
from fuzz.mutations import mutate
from support import random_pixels

import pixfeed as pf
from pixfeed._dataset.columns.chunked import ChunkedColumn
from pixfeed._dataset.columns.layout import Layout
from pixfeed._io.chunks import chunks_of, open_hdf5


class Hdf5(ArraysTarget):
    """The oldest layout of the format, which is h5py's default and has no checksums to mend."""

    quick = 300

    def valid(self):
        for dtype, options in (
            ("u1", {"chunks": (2, 2, 5), "compression": "gzip"}),
            (">i2", {"chunks": (2, 2, 3), "compression": "gzip", "shuffle": True, "fillvalue": 7}),
            ("<f4", {"chunks": (1, 2, 5), "maxshape": (None, 2, 5)}),
        ):
            stream = io.BytesIO()
            with h5py.File(stream, "w") as file:
                dataset = file.create_dataset("x", (5, 2, 5), dtype, **options)
                dataset[:4] = random_pixels(4, 2, 5)
            yield stream.getvalue()

    def mutated(self, data, rng):
        """Nothing moves, or every address in the file would be wrong."""
        header = data.index(b"\1\3\1\0\0\0\0\0") - 8  # the message with the shape comes first
        tree = data.index(b"TREE\1")
        if rng.random() < 0.15:
            return _with_another_chunk(data, tree, rng)
        spans = (header, 200), (tree, 220), (len(data) - 100, 100), (0, len(data))
        start, size = rng.choices(spans, (8, 8, 3, 1))[0]
        old = data[start : start + size]
        new = mutate(old, rng)[:size]
        return data[:start] + new + old[len(new) :] + data[start + size :]

    def parse(self, file):
        with open_hdf5(file, "input") as root:
            dataset = root["x"]
            if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "buif":
                raise pf.DataError
            if not dataset.size or not dataset.shape or not dataset.chunks:
                raise pf.DataError
            column = ChunkedColumn(
                chunks_of(dataset, file, "x"), Layout.plain(dataset.shape), "plain"
            )
        row = math.prod(column.spec.shape) * column.spec.dtype.itemsize
        return (
            column.read(np.arange(min(len(column), 8, MOST_BYTES // row)))
            if row <= MOST_BYTES
            else None
        )

    def judge(self, data, result):
        values, opened = result
        if values is None:
            return "too large to compare"
        with h5py.File(io.BytesIO(data)) as file:
            dataset = file["x"]
            outcome = None
            try:
                expected = dataset[: len(values)]
                assert same(values, expected)
            except (AssertionError, OSError):  # a wrong key, say, for which HDF5 gives fill values
                outcome = "as listed, where h5py misses a chunk"
                expected = _as_listed(dataset, data, len(values))
                assert same(values, expected)
            if opened and (count := min(len(values), len(opened[0]["image"]))):
                assert opened[1] == len(dataset)
                assert_among(
                    {"image": opened[0]["image"][:count]}, count, None, {"x": expected[:count]}
                )
        return outcome


def _as_listed(dataset, data, rows):
    """The first rows, from a walk over all chunks in place of a search for each."""
    values, chunks = np.zeros((rows, *dataset.shape[1:]), dataset.dtype), []
    with contextlib.suppress(RuntimeError):  # there may be none
        values[:] = dataset.fillvalue
    dataset.id.chunk_iter(chunks.append)
    options = dataset.id.get_create_plist()
    for corner, mask, offset, size in (each for each in chunks if each.chunk_offset[0] < rows):
        raw = data[offset : offset + size]
        for i in reversed(range(options.get_nfilters())):
            if mask >> i & 1:
                continue
            if options.get_filter(i)[0] == h5py.h5z.FILTER_DEFLATE:
                raw = zlib.decompressobj().decompress(raw)
            else:
                raw = np.frombuffer(raw, "u1").reshape(dataset.dtype.itemsize, -1).T.tobytes()
        part = values[tuple(map(slice, corner, np.add(corner, dataset.chunks)))]
        part[:] = np.ndarray(dataset.chunks, dataset.dtype, raw)[tuple(map(slice, part.shape))]
    return values


def _with_another_chunk(data, tree, rng):
    """Points the tree's first entry at new bytes, with a right checksum and any mask."""
    chunk = rng.randbytes(rng.choice((20, 24, 40)) + rng.choice((0, 0, 0, -1, 1, 999)))
    chunk = rng.choice((zlib.compress, zlib.compress, bytes))(chunk)
    entry = np.array([len(chunk), rng.choice((0, 0, 1, 2, 3, 256))], "<u4").tobytes()
    edited = bytearray(data + chunk)
    edited[tree + 24 : tree + 32] = entry
    edited[tree + 64 : tree + 72] = len(data).to_bytes(8, "little")
    edited[40:48] = len(edited).to_bytes(8, "little")  # the end of the file
    return bytes(edited)


TARGETS = {"chunks": Hdf5}
