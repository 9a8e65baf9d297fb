"""Known formats that are not read, so that they can be refused by name."""

import re
from collections.abc import Iterable

from pixfeed._formats.keys import OWN_READER
from pixfeed._image import tiff
from pixfeed._io.compressed import head
from pixfeed._io.files import File
from pixfeed._util.errors import DataError

_ZARR_CHUNK = re.compile(r"\d+(\.\d+)*")
_UNPACK = "Unpack it, and open the folder."
# Each format's name, how its files' names end, and how their content starts.
_ARCHIVES = (
    ("7z", r"\.7z", rb"7z\xbc\xaf"),
    ("RAR", r"\.rar", rb"Rar!\x1a"),
    ("Zstandard", r"\.zstd?", rb"\x28\xb5\x2f\xfd"),
    ("LZ4", r"\.lz4", rb"\x04\x22\x4d\x18"),
)
_OTHERS = (
    (
        "PyTorch's torch.save",
        r"\.(pt|pth|ckpt)",
        rb"\x80\x02\x8a\x0a|PK\x03\x04.{26}[^/]*/data\.pkl",
    ),
    ("Zarr", r"(\.zarr(/.*|\.zip)?|/zarr\.json|/\.zarray)", None),
    ("Mosaic's MDS", r"\.mds(\.\w+)?", None),
    ("FFCV", r"\.(beton|ffcv)", None),
    ("LitData", r"/chunk-\d+-\d+(\.\w+)?\.bin", None),
    ("Lance", r"\.lance(/.*)?", None),
    ("ArrayRecord or Riegeli", r"\.(array_?record|riegeli)(-\d+-of-\d+)?", rb"\x83\xaf\x70\xd1"),
    ("MXNet's RecordIO", r"\.rec", rb"\x0a\x23\xd7\xce"),
    ("LevelDB or RocksDB", r"\.(ldb|sst)", None),
    ("SQLite", r"\.sqlite3?", rb"SQLite format 3"),
    ("Avro", r"\.avro", rb"Obj\x01"),
    ("ORC", r"\.orc", None),
    ("MessagePack", r"\.msgpack", None),
    ("joblib", r"\.joblib", None),
    ("NetCDF", r"\.nc", rb"CDF[\x01\x02\x05]"),
    ("GRIB", r"\.gri?b2?", rb"GRIB"),
    ("DICOM", r"\.dcm", rb".{128}DICM"),
    ("NIfTI", r"\.nii(\.gz)?", rb".{344}n\+1\0"),
    ("NRRD", r"\.nrrd", rb"NRRD000"),
    ("OpenEXR", r"\.exr", rb"\x76\x2f\x31\x01"),
    ("Radiance HDR", r"\.hdr", rb"#\?RADIANCE"),
    ("camera raw", r"\.(cr[23]|nef|arw|dng|raf|rw2)", None),
    ("SVG", r"\.svgz?", None),
    ("PostScript (EPS)", r"\.e?ps", rb"%!PS|\xc5\xd0\xd3\xc6"),
)


def is_disguised(file: File, start: bytes) -> bool:
    """Whether it only starts as a zip or a TIFF: a checkpoint, or a raw photo with a thumbnail."""
    starts_alike = start.startswith((b"PK\3\4", *tiff.SIGNATURES))
    return starts_alike and _known_format(file.name, start, _OTHERS) is not None


def refuse_by_name(files: Iterable[File]) -> None:
    """Raises for the first of these files that is of a known format."""
    for file in files:
        path, start = str(file).replace("\\", "/"), head(file)
        if _ZARR_CHUNK.fullmatch(file.name) and file.beside(".zarray"):  # which listings hide
            path += ".zarr"
        for formats, remedy in (_OTHERS, OWN_READER), (_ARCHIVES, _UNPACK):
            if name := _known_format(path, start, formats):
                raise DataError(f"{file} is in a format that is not read: {name}. {remedy}")


def _known_format(
    path: str, start: bytes, formats: Iterable[tuple[str, str, bytes | None]]
) -> str | None:
    for name, ending, signature in formats:
        is_named = re.search(f"{ending}$", path.lower())
        if is_named or (signature and re.match(signature, start, re.DOTALL)):
            return name
    return None
