"""PNG and JPEG files, read alone and in bulk, in every mode."""

import contextlib
import io
import itertools
import re
import warnings
import zlib
from unittest import mock

import numpy as np
import png_reference as reference
from fuzz.mutations import mutate
from fuzz.target import Target
from PIL import Image, ImageOps, JpegImagePlugin, UnidentifiedImageError
from support import random_pixels, read_into

from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._image.decoding import Decoding
from pixfeed._io.byte_rows import ByteRows
from pixfeed._io.packed import Spans

_GUARD = 0xA5  # kernels also write through pointers, which no check of bounds sees
_XMP = b'<x tiff:Orientation="8"/>'


class Repeated(ByteRows):
    def __init__(self, data):
        self.data = data

    def __len__(self):
        return 1

    def read(self, rows):
        return Spans.of([self.data] * len(rows))

    def name(self, row=0):
        return "input"

    fingerprint = source_version = name


class ImageFile(Target):
    quick = 1000

    def __init__(self, folder):
        super().__init__(folder)
        self.sound_metadata = {
            self.stored(each)[1]: Image.open(io.BytesIO(each)).getexif().get(0x0112, 1)
            for each in self.samples
        }

    def outcome(self, data):
        with warnings.catch_warnings(action="ignore"):  # Pillow's, about metadata
            return super().outcome(data)

    def read(self, data):
        """The bytes choose the mode, and whether the image goes into a batch."""
        choice = zlib.crc32(data)
        mode, batched = ("RGB", "RGB", "RGBA", "L")[choice % 4], choice & 4
        column = ImageFileColumn(Repeated(data), Decoding(mode))
        if not batched:
            return mode, next(column.each(np.zeros(1, np.int64)))
        size = column.fetch(np.zeros(1, np.int64)).sizes()[0] if choice & 8 else self.size
        out = np.full((4, *size, column.spec.shape[2]), _GUARD, "u1")
        try:
            read_into(column, np.zeros(2, np.int64), out[1:3])
        finally:
            assert (out[::3] == _GUARD).all()
        assert np.array_equal(out[1], out[2])
        return mode, out[1]

    def judge(self, data, result):
        mode, pixels = result
        image, metadata = self.stored(data)
        if mode != "RGBA" and image.mode == "RGBA":
            image = Image.fromarray(reference.on_white(np.asarray(image)))
        image = image.convert(mode)
        if metadata and metadata not in self.sound_metadata:  # readers differ on what is left
            turns = [image, *map(image.transpose, Image.Transpose)]
            assert any(np.array_equal(pixels, np.atleast_3d(each)) for each in turns)
            return "read despite damaged metadata"
        image.info = {}
        image.getexif()[0x0112] = self.sound_metadata.get(metadata, 1)
        assert np.array_equal(pixels, np.atleast_3d(ImageOps.exif_transpose(image)))
        return None


def _exif(orientation, endian):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({0x010F: "maker", 0x0112: orientation})
    return exif.tobytes()


class Png(ImageFile):
    size = 5, 5
    kinds = b"IHDR PLTE IDAT IEND tRNS eXIf tEXt zTXt iTXt gAMA ABCD".split()

    def valid(self):
        rng = np.random.default_rng(0)
        common = [(0, 1), (0, 2), (0, 4), (0, 8), (3, 1), (3, 2), (3, 4), (2, 8), (6, 8)]
        for colour, depth in common * 2 + [(0, 16), (2, 16), (4, 8), (4, 16), (6, 16)]:
            yield reference.random_png(rng, *self.size, depth, colour)
        for colour, depth in (0, 2), (2, 8), (3, 2):
            yield reference.random_png(rng, *self.size, depth, colour, interlaced=True)
            yield reference.random_png(rng, *self.size, depth, colour, key=True)
        profile = f"\nexif\n 40\n{_exif(3, '<').hex()}\n".encode()
        for extra in [
            (b"eXIf", _exif(6, ">")[6:]),
            (b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(profile)),
            (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(_XMP)),
        ]:
            header, *rest = reference.chunks_of(reference.random_png(rng, *self.size, 8, 2))
            yield reference.file_of([header, extra, *rest])

    def mutated(self, data, rng):
        """Most changes lie behind the checksums: in a chunk, their order, or the inflated lines."""
        how, chunks = rng.random(), reference.chunks_of(data)
        at = rng.randrange(len(chunks))
        if how < 0.15:
            return mutate(data, rng, self.samples, self.kinds)
        if how < 0.45:
            chunks[at] = chunks[at][0], mutate(chunks[at][1], rng)
        elif how < 0.65:
            kind, body = rng.choice(reference.chunks_of(rng.choice(self.samples)))
            kind = rng.choice((kind, kind, rng.choice(self.kinds)))
            chunks[at : at + rng.randrange(2)] = [(kind, body)] * rng.randrange(3)
        else:
            header, raw = bytearray(chunks[0][1]), zlib.decompress(chunks[-3][1] + chunks[-2][1])
            if how < 0.85:  # another shape, with lines of the right length
                header[3], header[7] = rng.randint(1, 23), rng.randint(1, 4)
                line = (header[3] * header[8] * reference.SAMPLES[header[9]] + 7) // 8
                raw = b"".join(b"%c" % (y % 5) + rng.randbytes(line) for y in range(1, 6))
                raw = raw[(line + 1) * (5 - header[7]) :]
            raw = mutate(raw, rng) if how > 0.75 else raw
            chunks[0], chunks[-3:-1] = (b"IHDR", bytes(header)), [(b"IDAT", zlib.compress(raw))]
        return reference.file_of(chunks)

    def stored(self, data):
        """By the reference reader, which is stricter than Pillow and exact at 16 bits."""
        assert data.startswith(reference.file_of([]))
        chunks, at = [], 8
        for kind, body in reference.chunks_of(data):
            if data.startswith(reference.file_of([(kind, body)])[8:], at):
                chunks.append((kind, body))
            else:  # text is then passed over
                assert kind in (b"tEXt", b"zTXt", b"iTXt"), "a checksum is wrong"
            at += 12 + len(body)
        kinds, found = [kind for kind, _ in chunks], dict(chunks)
        colour = found[b"IHDR"][9]
        assert kinds[0] == b"IHDR"
        filled = [kind for kind, body in chunks if body]
        assert all(filled.count(kind) < 2 for kind in (b"IHDR", b"PLTE", b"tRNS"))
        assert {kind for kind in kinds if kind[0] & 32 == 0} <= set(self.kinds[:4])
        packed = b"".join(body for kind, body in chunks if kind == b"IDAT")
        raw, stream = b"", zlib.decompressobj()
        try:
            raw = stream.decompress(packed)
        except zlib.error:  # as in libpng, what follows the last line does not matter
            stream = zlib.decompressobj()
            with contextlib.suppress(zlib.error):
                for byte in packed:
                    raw += stream.decompress(bytes([byte]))
        clean = [chunks[0], (b"PLTE", found.get(b"PLTE", b"").ljust(768, b"\0"))]
        if b"tRNS" in found and colour == 3:
            clean.append((b"tRNS", found[b"tRNS"]))
        elif b"tRNS" in found and colour < 3:  # the standard has the unused bits masked
            key = np.frombuffer(found[b"tRNS"], ">u2") & 2 ** found[b"IHDR"][8] - 1
            clean.append((b"tRNS", key.astype(">u2").tobytes()))
        pixels = reference.rgba(reference.file_of([*clean, (b"IDAT", zlib.compress(raw, 0))]))
        return Image.fromarray(pixels), tuple(c for c in chunks if c[0] in self.kinds[5:9])


class Jpeg(ImageFile):
    size = 9, 9
    words = tuple(b"\xff%c" % marker for marker in b"\0\1\xc0\xc2\xc3\xc9\xd0\xd8\xd9\xda\xe1\xff")

    def valid(self):
        options = [{}, {"progressive": True}, {"restart_marker_blocks": 1, "subsampling": 0}]
        kinds = [*itertools.product(("L", "RGB"), options), ("CMYK", {})]
        kinds += [("RGB", {"exif": _exif(6, ">")}), ("L", {"exif": _exif(3, "<")})]
        for mode, each in [*kinds, ("RGB", {"xmp": _XMP})]:
            stream = io.BytesIO()
            image = Image.fromarray(random_pixels(*self.size, 3)).convert(mode)
            image.save(stream, "JPEG", quality=30, optimize=True, **each)
            yield stream.getvalue()

    def mutated(self, data, rng):
        """Half of the changes keep the segments' lengths right."""
        if rng.random() < 0.5:
            return super().mutated(data, rng)
        parts = re.split(rb"(?=\xff[\xc0-\xc4\xda-\xef])", data)
        at = rng.randrange(1, len(parts))
        if rng.random() < 0.3:
            other = rng.choice(re.split(rb"(?=\xff[\xc0-\xc4\xda-\xef])", rng.choice(self.samples)))
            parts[at : at + rng.randrange(2)] = [other] * rng.randrange(3)
        elif parts[at][1] != 0xDA:
            body = mutate(parts[at][4:], rng)[:60_000]
            parts[at] = parts[at][:2] + (len(body) + 2).to_bytes(2) + body
        else:
            parts[at] = mutate(parts[at], rng)
        return b"".join(parts)

    def stored(self, data):
        try:
            image = Image.open(io.BytesIO(data), formats=["JPEG"])
        except UnidentifiedImageError:  # TEM or a short APP stops Pillow, but has no pixels
            skipped = {0xFFE0 + n: ("", "", JpegImagePlugin.Skip) for n in (0, 2, 13, 14)}
            with mock.patch.dict(JpegImagePlugin.MARKER, skipped | {0xFF01: ("", "", None)}):
                image = Image.open(io.BytesIO(data), formats=["JPEG"])
        image.load()
        return image, tuple(body for kind, body in image.applist if kind == "APP1")


TARGETS = {"png": Png, "jpeg": Jpeg}
