"""IDX, .npy, .npz and CIFAR's binary batches."""

import bz2
import gzip
import io
import itertools
import lzma
import re
import struct
import tarfile
import zipfile
import zlib
from unittest import mock

import numpy as np
from fuzz.arrays import ArraysTarget, same, saved, values_of
from fuzz.mutations import extreme
from support import random_pixels

import pixfeed as pf
from pixfeed._dataset.dataset import table_of
from pixfeed._formats.arrays import cifar, idx, npy, npz
from pixfeed._io.files import File

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_TYPES = (
    *("|b1", "<u2", ">i4", "<u8", "<f2", ">f8", "<c8", "|S0"),
    *("|S4", "<U0", "<U1", ">U2", "|O", "|V4", "<M8", "2u1"),
)


class Idx(ArraysTarget):
    """Half are compressed: mostly with gzip, before or after the damage, in one stream or two."""

    def valid(self):
        for code, shape in (8, (3, 2, 5)), (9, (2, 5, 2, 3)), (11, (2, 3, 1, 5)), (13, (1, 2, 2)):
            values = random_pixels(*shape).astype(_IDX_TYPES[code])
            yield struct.pack(f">xxBB{len(shape)}I", code, len(shape), *shape) + values.tobytes()

    def mutated(self, data, rng):
        module = rng.choices((None, gzip, zlib, bz2, lzma), (18, 14, 2, 1, 1))[0]
        if module is None:
            return super().mutated(data, rng)
        options = {gzip: {"mtime": 0}, lzma: {"preset": 0}, bz2: {"compresslevel": 1}}
        before = rng.random() < 0.3
        data = super().mutated(data, rng) if before else data
        parts = [data[:18], data[18:]] if rng.random() < 0.2 else [data]
        data = b"".join(module.compress(part, **options.get(module, {})) for part in parts)
        return data if before else super().mutated(data, rng)

    def parse(self, file):
        return {"x": idx._array(file).values()}

    def arrays(self, data):
        if module := {0x1F: gzip, 0x78: zlib, 0x42: bz2, 0xFD: lzma}.get(data[0]):
            data = module.decompress(data)
        assert data[:2] == b"\0\0"
        shape = np.frombuffer(data, ">u4", data[3], 4)
        return {"x": np.frombuffer(data[4 + shape.nbytes :], _IDX_TYPES[data[2]]).reshape(shape)}


class Npy(ArraysTarget):
    words = (*(each.encode() for each in _TYPES), b"True", b"(", b"[", b"0, ", b"1, ", b"L", b"-")

    def valid(self):
        yield saved(random_pixels(3, 2, 5))
        yield saved(random_pixels(2, 3, 5, 6).astype(">i2", order="F"), (2, 0))
        yield saved(random_pixels(2, 5, 2, 3).astype("<f4"), (3, 0))

    def mutated(self, data, rng):
        if rng.random() < 0.6:
            return super().mutated(data, rng)
        start = 10 if data[6] == 1 else 12
        header, values = data[start:].split(b"\n", 1)
        header = super().mutated(header.rstrip(), rng)[:60_000] + b"\n"
        return data[:8] + len(header).to_bytes(start - 8, "little") + header + values

    def parse(self, file):
        return {"x": values_of(npy.array_in(file))}

    def arrays(self, data):
        return {"x": np.load(io.BytesIO(data))}


class Npz(ArraysTarget):
    words = Npy.words

    def valid(self):
        x, y = saved(random_pixels(2, 2, 5)), saved(np.array([1, 0], "u1"))
        yield _zipped([("x.npy", x), ("y.npy", y)])
        yield _zipped([("x.npy", x), ("text.npy", saved(np.array(["é", "b"])))])
        yield _zipped([("y.npy", saved(np.array([b"b", b"a"]))), ("x.npy", x)])
        yield _zipped([("x.npy", x)], zipfile.ZIP_DEFLATED)

    def mutated(self, data, rng):
        if rng.random() < 0.7:
            return super().mutated(data, rng)
        with zipfile.ZipFile(io.BytesIO(data)) as archive:  # anew, so with the right checksums
            members = [(name, archive.read(name)) for name in archive.namelist()]
        name, content = members.pop(rng.randrange(len(members)))
        if rng.random() < 0.5:
            members.append((name, super().mutated(content, rng)))
        else:
            members += [(name, content), (rng.choice(_NAMES), _any_array(rng))]
        return _zipped(members, rng.choices((zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), (9, 1))[0])

    def parse(self, file):
        return {key: values_of(array) for key, array in npz.arrays_in(file).items()}

    def arrays(self, data):
        arrays = {}
        with np.lib.npyio.NpzFile(io.BytesIO(data)) as archive:
            for key in archive:
                try:
                    arrays[key] = archive[key]
                except Exception:  # then no field may have come from it
                    continue
        return arrays


_NAMES = "x.npy", "y.npy", "z.npy", "text.npy", "classes.npy", "mask.npy"


def _any_array(rng):
    """A sound header, and as many bytes as it asks for if that is few."""
    sides = [rng.choice((0, 1, 2, 2, 2, 5, True, extreme(rng, 66))) for _ in range(3)]
    shape = tuple(sides[: rng.choice((0, 1, 1, 1, 2, 3))]) + (1,) * rng.choice((0,) * 9 + (63,))
    header, stream = {"descr": rng.choice(_TYPES), "fortran_order": False}, io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, header | {"shape": shape})
    size = min(np.prod(shape, dtype=float) * np.dtype(header["descr"]).itemsize, 999)
    return stream.getvalue() + bytes(rng.choices(b"\0\0\0\0\1a\xd8\xff", k=int(size)))


def _zipped(members, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members:
            archive.NameToInfo.pop(name, None)  # or it warns of a name that is there twice
            info = zipfile.ZipInfo(name)
            info.compress_type = method
            with archive.open(info, "w", force_zip64=True) as member:  # as NumPy does
                member.write(content)
    return stream.getvalue()


class Cifar(ArraysTarget):
    """An input is a tar, or else the loose files: the names of the classes, a line, a batch."""

    words = b" ", b"\n", b"\r\n", b"\xff", b"\0"
    _LINE, _NAMES = b"\n----\n", "batches.meta.txt"
    _BATCH = re.compile(r"(data_batch_\d+|test_batch)\.bin")

    def valid(self):
        names, records = b"cat\ndog\nfrog\n\n", b"\2" + random_pixels(3072).tobytes()
        yield names + self._LINE + records
        yield names + self._LINE + records + b"\0" + records[1:][::-1]
        stream = io.BytesIO()
        with tarfile.open(None, "w", stream, format=tarfile.GNU_FORMAT) as tar:
            for name, content in ("", b""), (self._NAMES, names), ("test_batch.bin", records):
                info = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
                info.size, info.type = len(content), tarfile.REGTYPE if name else tarfile.DIRTYPE
                tar.addfile(info, io.BytesIO(content))
        yield stream.getvalue()[: 13 * 512]

    def mutated(self, data, rng):
        if self._LINE in data or rng.random() < 0.3:
            return super().mutated(data, rng)
        at = rng.choice((0, 512, 1536))
        header = bytearray(super().mutated(data[at : at + 160], rng)[:160].ljust(160, b"\0"))
        if rng.random() < 0.3:
            header[156] = rng.choice(b"0125xgLKS")
        if rng.random() < 0.1:
            header[124:136] = (-512 * rng.randrange(1, 4)).to_bytes(12, signed=True)
        header[148:156] = b" " * 8
        header[148:155] = b"%06o\0" % (sum(header) + sum(data[at + 160 : at + 512]))
        return data[:at] + header + data[at + 160 :]

    def read(self, data):
        names, line, records = data.partition(self._LINE)
        if line:
            path = self.file(records, "test_batch.bin")
            pieces = [cifar._loose(File.at(e)) for e in (path, self.file(names, self._NAMES))]
        elif cifar._is_cifar_archive(File.at(path := self.file(data))):
            pieces = cifar._members(File.at(path))
        else:
            raise pf.DataError
        if (
            zlib.crc32(data) % 40 == 0
            and table_of(dataset := pf.open(path)).origin.format == cifar.NAME
        ):
            batch = dataset[:]
            return batch["image"].transpose(0, 3, 1, 2), batch["label"], dataset.classes or []
        batch = next((each for each in pieces if self._BATCH.fullmatch(each.base)), None)
        if batch is None:
            raise pf.DataError
        pixels, labels = (e.array.values() for e in cifar._records(batch, ("labels",), None))
        classes = [cifar._class_names(e).strings() for e in pieces if e.base == self._NAMES]
        return pixels, labels, next(iter(classes), [])

    def judge(self, data, result):
        names, line, records = data.partition(self._LINE)
        if not line:
            files = {}
            with (
                mock.patch("tarfile.nti", _number_or_zero),  # a member's date or mode is no matter
                tarfile.open(None, "r:", io.BytesIO(data), ignore_zeros=True) as tar,
            ):
                for each in itertools.islice(tar, 32):
                    if each.isfile() or each.type not in tarfile.SUPPORTED_TYPES:
                        files[each.name.rpartition("/")[2]] = tar.extractfile(each).read()
            [records] = (content for name, content in files.items() if self._BATCH.fullmatch(name))
            names = files.get(self._NAMES, b"")
        pixels, labels, classes = result
        table = np.frombuffer(records, np.uint8).reshape(-1, 3073)
        assert same(labels, table[:, 0].astype(np.int64))
        assert same(pixels.reshape(-1, 3072), table[:, 1:])
        lines = (each.strip() for each in names.replace(b"\r", b"\n").split(b"\n"))
        assert classes == [each.decode(errors="replace") for each in lines if each]


def _number_or_zero(field, number=tarfile.nti):
    try:
        return number(field)
    except tarfile.HeaderError:
        return 0


TARGETS = {"idx": Idx, "npy": Npy, "npz": Npz, "cifar": Cifar}
