"""Containers that their own libraries parse. pixfeed finds the bytes in them by itself."""

import io
import warnings

import fsspec
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
from formats.records.writer import png
from fuzz.mutations import mutate
from fuzz.target import Target
from support import random_pixels

import pixfeed as pf
from pixfeed._dataset.dataset import table_of
from pixfeed._dataset.underlying import underlying

FILES = [png(each) for each in random_pixels(5, 2, 2, 3)]


def _opened(source, **options):
    with warnings.catch_warnings(action="ignore", category=pf.DataWarning):
        return pf.open(source, **options)


def _stored_files(data):
    """The bytes of the first rows, undecoded."""
    rows = np.arange(min(len(data), 50))
    [(column, _, _)] = underlying(table_of(data).columns["image"], rows)
    return list(map(bytes, column.files.read(rows)))


class _Tabular(Target):
    quick = 100

    def table(self):
        images = [{"bytes": each, "path": "a.png"} for each in FILES]
        texts = pa.array(list("abcab")).dictionary_encode()
        return pa.table({"image": images, "label": range(5), "text": texts, "tags": [["a"]] * 5})

    def mutated(self, data, rng):
        """Mostly nothing moves, or every offset in the file would be wrong."""
        new = mutate(data, rng, self.samples)
        is_kept = len(new) == len(data) or rng.random() < 0.1
        return new if is_kept else _Tabular.mutated(self, data, rng)

    def read(self, data):
        opened = _opened(self.place(data), image="image")
        for name in opened.metadata:
            opened[name]
        return _stored_files(opened)

    def place(self, data):
        return self.file(data, "input.arrow")

    def judge(self, data, result):
        cells = self.images(data).to_pylist()[:50]
        assert result == [cell["bytes"] if isinstance(cell, dict) else cell for cell in cells]


class _Remote:
    quick = 30

    def place(self, data):
        fsspec.filesystem("memory").pipe("memory://fuzz/input.arrow", data)
        return "memory://fuzz/input.arrow"


class Parquet(_Tabular):
    def valid(self):
        for options in {"compression": "none"}, {"use_dictionary": False, "store_schema": False}:
            pq.write_table(self.table(), stream := io.BytesIO(), row_group_size=3, **options)
            yield stream.getvalue()

    def images(self, data):
        file = pq.ParquetFile(pa.BufferReader(data), pre_buffer=False)
        batches = file.iter_batches(128, columns=["image"], use_threads=False)
        return pa.chunked_array(batch.column(0).field("bytes") for batch in batches)


class Arrow(_Tabular):
    def valid(self):
        for new in pa.ipc.new_stream, pa.ipc.new_file:
            with new(stream := io.BytesIO(), self.table().schema) as writer:
                writer.write_table(self.table(), max_chunksize=3)
            yield stream.getvalue()

    def images(self, data):
        reader = pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream
        chunks = reader(data).read_all().column("image").chunks
        return pa.chunked_array(chunk.field("bytes") for chunk in chunks)


class RemoteParquet(_Remote, Parquet):
    def mutated(self, data, rng):
        """Not the footer: pyarrow aborts if asked about a column whose statistics are damaged."""
        end = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
        return super().mutated(data[:end], rng) + data[end:]


class RemoteArrow(_Remote, Arrow):
    pass


class Lmdb(Target):
    quick = 10  # each takes a process

    def valid(self):
        path = str(self.folder / "valid")
        with lmdb.open(path, subdir=False, lock=False) as env, env.begin(write=True) as txn:
            for i in range(80):  # a branch, two leaves, and a value on pages of its own
                txn.put(b"%03d" % i, FILES[i % 5] + bytes(5000 * (i == 7)))
        yield (self.folder / "valid").read_bytes()

    def mutated(self, data, rng):
        """In the first or last bytes of a page, where its header and its nodes are."""
        start = rng.randrange(0, len(data), 4096) + rng.choice((0, 0, 4096 - 160))
        old = data[start : start + 160]
        new = mutate(old, rng)[:160]
        return data[:start] + new + old[len(new) :] + data[start + 160 :]

    def read(self, data):
        opened = _opened(self.file(data))
        return opened.names[:50].tolist(), _stored_files(opened)

    def judge(self, data, result):
        with lmdb.open(str(self.file(data)), subdir=False, readonly=True, lock=False) as env:
            values = [value for _, value in env.begin().cursor()]
        assert result[1] == [value for value in values if value.startswith(b"\x89PNG")][:50]


class Matlab(Target):
    quick = 10  # each takes a process

    def valid(self):
        content = {"X": random_pixels(6, 6, 3, 5), "y": np.arange(5), "caption": list("abcde")}
        for packed in False, True:
            scipy.io.savemat(stream := io.BytesIO(), content, do_compression=packed)
            yield b"MATLAB 5.0 MAT-file".ljust(116) + stream.getvalue()[116:]  # without the date

    def read(self, data):
        return _opened(self.file(data), image="X", axes="HWCN")[:]["image"]

    def judge(self, data, result):
        with warnings.catch_warnings(action="ignore"):
            stored = scipy.io.loadmat(io.BytesIO(data))["X"]
        np.testing.assert_array_equal(result, np.moveaxis(stored, 3, 0))


TARGETS = {
    "parquet": Parquet,
    "remote-parquet": RemoteParquet,
    "arrow": Arrow,
    "remote-arrow": RemoteArrow,
    "lmdb": Lmdb,
    "mat": Matlab,
}
