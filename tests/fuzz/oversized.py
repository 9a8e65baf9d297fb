"""Files just past each limit, and small ones that ask for much work.

`python -m fuzz.oversized` reads each under the cap on memory, and prints its time and its outcome.
"""

import bz2
import io
import os
import re
import stat
import struct
import tarfile
import tempfile
import time
import zipfile
import zlib
from pathlib import Path

from fuzz.runner import cap_memory
from PIL import Image
from png_reference import file_of

import pixfeed as pf

MIB = 1 << 20
READ = "read"


def png(width=1, height=1, chunks=(), kind=b"\x08\0", lines=b"\0\0"):
    header = (b"IHDR", struct.pack(">II2s3x", width, height, kind))
    return file_of([header, *chunks, (b"IDAT", zlib.compress(lines)), (b"IEND", b"")])


def jpeg(side=8, scans=0, after_start=b""):
    stream = io.BytesIO()
    Image.new("RGB", (8, 8)).save(stream, "JPEG", progressive=True)
    data = stream.getvalue().replace(b"\x08\0\x08\0\x08", struct.pack(">BHH", 8, side, side), 1)
    last = data[data.rindex(b"\xff\xda") : -2]
    return data[:20] + after_start + data[20:-2] + last * scans + data[-2:]


def zipped(files, stated_size=None, mode=0):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
            archive.getinfo(name).file_size = stated_size or len(content)
            archive.getinfo(name).external_attr = mode << 16
    return {"a.zip": stream.getvalue()}


def tarred(links=(), name="a.png", tail=b"", **pax):
    stream = io.BytesIO()
    with tarfile.open(None, "w", stream) as archive:
        info = tarfile.TarInfo(name)
        info.size, info.pax_headers = len(png()), pax
        archive.addfile(info, io.BytesIO(png()))
        for link, target in links:
            info = tarfile.TarInfo(link)
            info.type, info.linkname = tarfile.SYMTYPE, target
            archive.addfile(info)
    return {"a.tar": stream.getvalue() + tail}


def table(name, text):
    return {"a.png": png(), name: text.encode()}


def text_chunk(text):
    return b"zTXt", b"exif\0\0" + zlib.compress(text)


# The outcome, as a pattern, and the files.
CASES = {
    "pixels": ("134,217,728 pixels", lambda: {"a.png": png(11586, 11586)}),
    "side": (
        "1,048,576 pixels a side",
        lambda: {"a.png": png(1 << 27, 1, (), b"\1\0", bytes(17 * MIB))},
    ),
    "hollow PNG": ("pixels are missing", lambda: {"a.png": png(11585, 11585, kind=b"\x08\6")}),
    "hollow JPEG": ("has only .* bytes", lambda: {"a.jpg": jpeg(11585)}),
    "scans": ("1,000 scans", lambda: {"a.jpg": jpeg(2048, scans=20_000)}),
    "stray bytes": (READ, lambda: {"a.jpg": jpeg(after_start=bytes(MIB))}),
    "PNG texts": (READ, lambda: {"a.png": png(chunks=[text_chunk(bytes(17 * MIB))] * 500)}),
    "EXIF prefixes": (READ, lambda: {"a.png": png(chunks=[text_chunk(b"Exif\0\0" * MIB)])}),
    "member": ("over 1 GiB", lambda: zipped({"a.png": png()}, (1 << 30) + 1)),
    "expansion": ("100 times", lambda: zipped({"a.png": bytes(72 * MIB)})),
    "sum of texts": (
        "100 times",
        lambda: zipped({f"{i}.{end}": bytes(n) for i in range(8) for end, n in _SAMPLE}),
    ),
    "stream": ("2,000 times", lambda: {"a.tar.bz2": _stream_of_zeros()}),
    "extended header": ("16 MiB", lambda: tarred(comment="x" * 16 * MIB)),
    "padding": ("zeros stand where", lambda: tarred(tail=bytes(4 * MIB))),
    "long name": ("4,096 bytes", lambda: tarred(name="x" * 4093 + ".png")),
    "long link": ("4,096 bytes", lambda: zipped({"a.png": bytes(4097)}, mode=stat.S_IFLNK)),
    "deep name": ("100 folders", lambda: tarred([("b", "c")], name="x/" * MIB + "a.png")),
    "links in a row": ("circle", lambda: tarred([(str(i), str(i + 1)) for i in range(41)])),
    "maze": (
        "maze",
        lambda: tarred([(f"{i}/{n}", f"../{i + 1}") for i in range(30) for n in "ab"], "30/a.png"),
    ),
    "nesting": ("nests over 100", lambda: table("a.json", "[" * 101 + "]" * 101)),
    "deep nesting": ("nests over 100", lambda: table("metadata.jsonl", '{"a":' * MIB)),
    "captions": (
        "1,000 captions",
        lambda: table(
            "metadata.csv", "file,text\n" + "".join(f"a.png,{i}\n" for i in range(50_000))
        ),
    ),
    "cell": ("131,072 char", lambda: table("metadata.csv", "file,text\na.png," + "x" * MIB)),
    "digits": (READ, lambda: table("metadata.csv", "file,label\na.png," + "1" * 130_000 + " x")),
    "keys": (
        READ,
        lambda: table(
            "metadata.jsonl", "".join(f'{{"file": "a.png", "{i}": 0}}\n' for i in range(20_000))
        ),
    ),
}
_SAMPLE = ("png", 1), ("txt", 10 * MIB)


def _stream_of_zeros():
    """10 GiB, of which the tar's one member has 8."""
    info = tarfile.TarInfo("a.png")
    info.size = 8 << 30
    return bz2.compress(info.tobuf(tarfile.GNU_FORMAT)) + bz2.compress(bytes(10 * MIB)) * 1024


def outcome(files):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PIXFEED_CACHE"] = os.path.join(folder, ".cache")
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        start = time.process_time()
        try:
            pf.open(folder).resize(2)[0]
            result = READ
        except pf.DataError as error:
            result = str(error).replace(folder + os.sep, "")
        return time.process_time() - start, result


def main():
    outcome({"a.png": png(3, 1, lines=bytes(4))})  # imports and kernels
    cap_memory()
    failed = False
    for name, (expected, files) in CASES.items():
        seconds, result = outcome(files())
        as_expected = result == READ if expected == READ else re.search(expected, result)
        failed |= not as_expected
        print(f"{name:16}{seconds:5.2f} s  {'' if as_expected else 'UNEXPECTED: '}{result:.200}")
    return failed


if __name__ == "__main__":
    raise SystemExit(main())
