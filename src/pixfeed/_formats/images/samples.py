"""Which files are rows, and the record that the layouts fill in."""

import functools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixfeed._formats.arrays.npy import is_moments
from pixfeed._formats.format import Request
from pixfeed._formats.images.text import TextDecoder
from pixfeed._formats.unused import Note
from pixfeed._image.video.containers import VIDEO_SUFFIXES
from pixfeed._io.byte_rows import FileRows
from pixfeed._io.packed import Strings
from pixfeed._util.errors import DataError

_SUFFIXES: tuple[str, ...]
_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif")
# These may need a plugin, but to leave them out would lose rows in silence.
_SUFFIXES += (".avif", ".heic", ".heif", ".jxl", ".jp2", ".ppm", ".pgm", ".pbm", ".tga")
# Pillow registers these too, but they are icons, drawings, or not images at all.
_NOT_ROWS = {"BUFR", "CUR", "EPS", "GRIB", "HDF5", "ICNS", "ICO", "IPTC", "MPEG", "WMF"}
_SIGNATURE = re.compile(
    rb"(?s)\x89PNG|\xff\xd8\xff|RIFF....WEBP|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|GIF8[79]a"
    rb"|....ftyp(avi[fs]|hei[cx])|\0\0\0\x0c(JXL |jP  )\r\n"
)
TEXT_SUFFIXES = (".txt", ".caption", ".cls")  # of files that hold one image's caption or class
SIDECAR_SUFFIXES = (*TEXT_SUFFIXES, ".json")
ALL_TEXT_SUFFIXES = (*SIDECAR_SUFFIXES, ".csv", ".tsv", ".jsonl", ".tags")
_NO_IMAGES = (*ALL_TEXT_SUFFIXES, ".md", ".npy", ".npz", ".parquet", ".tar", ".zip", ".gz", ".h5")
_LEFTOVERS = ("~", ".bak", ".orig", ".tmp", ".part", ".crdownload")  # of editors and browsers


def has_image_suffix(name: str) -> bool:
    name = name.lower()
    if name.endswith(_SUFFIXES):
        return True
    return "." in name and not name.endswith(_NO_IMAGES) and name.endswith(_rare_suffixes())


def has_video_suffix(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def has_row_suffix(name: str) -> bool:
    """Whether a table or a join may mean a row's file by this name."""
    return has_video_suffix(name) or has_image_suffix(name)


def video_suffixes(names: Strings) -> NDArray[np.bool_]:
    return _suffixes_among(names, VIDEO_SUFFIXES)


@functools.cache
def _rare_suffixes() -> tuple[str, ...]:
    """All that the installed Pillow reads. It loads every plugin, so it is asked last."""
    registered = Image.registered_extensions().items()
    found = [suffix for suffix, kind in registered if kind in Image.OPEN and kind not in _NOT_ROWS]
    return *found, ".hif"


def image_suffixes(names: Strings) -> NDArray[np.bool_]:
    """`has_image_suffix` for many names at once. EDM2's latents count as images too."""
    found = _suffixes_among(names, _SUFFIXES)
    rest = np.flatnonzero(~found)
    found[rest] = [has_image_suffix(name) or is_moments(name) for name in names.take(rest)]
    return found


def _suffixes_among(names: Strings, suffixes: Sequence[str]) -> NDArray[np.bool_]:
    found, sizes = np.zeros(len(names), bool), np.diff(names.bounds)
    width = max(map(len, suffixes))
    ends = names.buffer[np.maximum(names.bounds[1:, None] + np.arange(-width, 0), 0)]
    ends = np.where((ends >= ord("A")) & (ends <= ord("Z")), ends | 32, ends)
    for length in set(map(len, suffixes)):
        tails = ends[:, -length:].copy().view(f"S{length}")[:, 0]
        usual = [suffix.encode() for suffix in suffixes if len(suffix) == length]
        found |= np.isin(tails, usual) & (sizes >= length)
    return found


def row_suffixes(names: Strings, request: Request) -> NDArray[np.bool_]:
    """Which files are rows by their names. `columns.file_column` makes a column of them."""
    found = image_suffixes(names)
    return found | video_suffixes(names) if request.videos else found


def is_image(head: bytes) -> bool:
    return _SIGNATURE.match(head) is not None


def is_rare_image(name: str) -> bool:
    return has_image_suffix(name) and not name.lower().endswith(_SUFFIXES)


def stem(path: str) -> str:
    before, dot, after = path.rpartition(".")
    return before if dot and "/" not in after else path


@dataclass
class Samples:
    """The files of a source, and the rows that they make. A file is its index in `members`.

    At first each image is a row. The layouts then change that in place.
    """

    source: str  # for messages
    members: FileRows
    paths: list[str]  # of all files, each unique
    folders: list[str]  # for each file, the folder that names its split and class
    text: TextDecoder
    images: dict[str, list[int]]  # each field's file for each row, or -1; "image" has them all
    keys: list[str]  # for each row, the path that its sidecars have before their suffix
    others: list[int]  # the files that are in no row, and that no layout has accounted for

    root: str = ""  # the name of the folder or archive that was opened
    folder: str | None = None  # the path of that folder
    is_sharded: bool = False  # the files are those of tars, which may be a WebDataset
    archives: list[str] = field(default_factory=list)  # for each file, the path of its own
    outer_splits: list[str | None] = field(default_factory=list)  # from the archives' names
    beside: range = range(0)  # the files that lie beside the archives, and not in them
    # Of many shards, some files stand for others that are like them: for how many, if not one.
    stands_for: dict[int, int] = field(default_factory=dict)

    layout: str = "plain"
    decisions: list[str] = field(default_factory=list)  # for `pixfeed info`
    notes: list[Note] = field(default_factory=list)  # for the warning
    harmless: int = 0  # how many files `account_for` has taken out of `others`
    no_splits: set[str] = field(default_factory=set)  # folders, whatever words they have
    new_fields: set[str] = field(default_factory=set)  # that earlier versions did not find
    default_captions: list[str] | None = None  # for the rows that have none
    metadata: dict[str, list[Any]] = field(default_factory=dict)  # a value for each row
    readers: dict[int, Callable[[], Any]] = field(default_factory=dict)  # each gives a Keyed

    def name(self, row: int) -> str:
        return self.members.name(self.images["image"][row])

    def count_files(self, files: Collection[int]) -> int:
        """How many files of the source these stand for."""
        return sum(self.stands_for.get(f, 1) for f in files) if self.stands_for else len(files)

    def count(self, rows: Collection[int]) -> int:
        return self.count_files([self.images["image"][row] for row in rows])

    def read(self, file: int) -> bytes:
        [data] = self.members.each([file])
        return data

    def keep_rows(self, rows: Sequence[int]) -> None:
        self.images = {name: [files[row] for row in rows] for name, files in self.images.items()}
        self.keys = [self.keys[row] for row in rows]

    def leave_out(self, files: set[int]) -> None:
        """These images are in no row after all, and the warning will name them."""
        self.keep_rows([row for row, file in enumerate(self.images["image"]) if file not in files])
        self.others = sorted({*self.others, *files})

    def account_for(self, files: set[int]) -> None:
        """These other files are known to be harmless."""
        self.harmless += self.count_files(files)
        self.others = [file for file in self.others if file not in files]


def find_samples(members: FileRows, paths: list[str], request: Request) -> Samples:
    """A row for each image."""
    images, others = _find_images(members, paths, request)
    if not images:
        raise DataError(
            f"{request.source} holds no images. Give PNG, JPEG or other image files. An archive "
            "within another must be unpacked first, unless it is a plain tar in a tar."
        )

    def texts() -> Iterator[bytes]:
        return members.each(
            [file for file in others if paths[file].lower().endswith(ALL_TEXT_SUFFIXES)]
        )

    names = members.names if len(paths) and paths[0] != members.names[0] else paths
    folders = [name.rpartition("/")[0] for name in names]
    keys = [stem(paths[file]) for file in images]
    text = TextDecoder(request.encoding, texts)
    return Samples(request.source, members, paths, folders, text, {"image": images}, keys, others)


def _find_images(
    members: FileRows, paths: list[str], request: Request
) -> tuple[list[int], list[int]]:
    """Trusts an image suffix, so that a broken image is reported. Other files go by content."""
    chosen, is_video = row_suffixes(members.names, request), video_suffixes(members.names)
    known = chosen if chosen.any() else is_video
    unsure = np.flatnonzero(~known).tolist()
    if any(paths[i].endswith(SIDECAR_SUFFIXES) for i in unsure):
        stems = {stem(path) for path, sure in zip(paths, known.tolist(), strict=True) if sure}
        unsure = [
            i
            for i in unsure
            if not (paths[i].endswith(SIDECAR_SUFFIXES) and stem(paths[i]) in stems)
        ]
    if len(paths) > 1:
        unsure = [i for i in unsure if not paths[i].lower().endswith(_LEFTOVERS)]
    for start in range(0, len(unsure), 256):
        some = np.array(unsure[start : start + 256], np.int64)
        chosen[some] = list(map(is_image, members.heads(some, 16)))
    if not chosen.any():  # videos alone need no option
        chosen = is_video
    return np.flatnonzero(chosen).tolist(), np.flatnonzero(~chosen).tolist()
