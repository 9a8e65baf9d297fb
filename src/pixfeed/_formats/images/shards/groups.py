"""Sorts the samples of one shard into groups that the rules cannot tell apart.

A sample is the files that share a path up to the first dot of their name, as in WebDataset. Those
of a group lie in one folder, have the same kinds of files and the same label, and take their
captions from the same kind of file.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._formats.format import Request
from pixfeed._formats.images import layouts
from pixfeed._formats.images.annotations import Annotations, read_annotations
from pixfeed._formats.images.contents import wants_annotations
from pixfeed._formats.images.keyed import is_table, names_images
from pixfeed._formats.images.samples import Samples, row_suffixes, video_suffixes
from pixfeed._formats.images.shards.members import Members, Numbers, samples_of
from pixfeed._formats.images.shards.store import Shards, Step
from pixfeed._formats.images.sidecars import find_sidecars
from pixfeed._formats.images.split import Split
from pixfeed._formats.images.split_captions import find_captions
from pixfeed._formats.images.table import read_any
from pixfeed._formats.images.text import TextDecoder
from pixfeed._io.index import Index, pack_json, pack_strings, unpack_json, unpack_strings
from pixfeed._io.packed import Strings
from pixfeed._util.errors import DataError
from pixfeed._util.lazy import lazy

_KEY = re.compile(r"(?s)(?:.*/)?[^.]*")
_WORDS = re.compile(r"(?<=.)([-_][A-Za-z]+){1,3}$")  # x_mask and x_long may belong to x
_ABSENT = object()
_MAX_SETTINGS = 2  # entries that a JSON file seems to have, if it only describes the dataset


class Summary(NamedTuple):
    is_separable: bool = True  # False if it has a table, or only describes the images of others
    has_failed: bool = False  # it is an error by itself
    layout: str | None = None  # None if it has no groups
    fields: Sequence[str] = ()
    smallest: int = -1  # the row of the first name, which shards that are partners have alike


@dataclass(frozen=True)
class Groups:
    """A shard whose samples the rules cannot take one by one has no rows here."""

    arrays: Index  # with "name_hashes" for the files, and "key_hashes" for the samples

    @lazy
    def summary(self) -> Summary:
        return Summary(*unpack_json(self.arrays["summary"]))

    @property
    def sample_of_file(self) -> NDArray[np.int32]:
        return self.arrays["sample_of_file"]

    @property
    def of_row(self) -> NDArray[np.uint64]:
        """The hash of each row's group."""
        return self.arrays["groups"]

    @property
    def files(self) -> NDArray[np.int32]:
        """For each of the summary's fields, each row's file or -1."""
        return self.arrays["files"]

    @property
    def captions(self) -> Strings:
        return unpack_strings(self.arrays)

    def of(self, field: str, rows: Numbers) -> Numbers:
        """The files that these rows have for a field."""
        return self.files[self.summary.fields.index(field), rows].astype(int) if len(rows) else rows


def groups_of(shards: Shards, number: int) -> Groups:
    return Groups(shards.result(number, GROUPS))


def _find_groups(shards: Shards, number: int) -> Index:
    members, request = Members.of(shards, number), shards.request
    names, numbers = list(members.names), dict[str, int]()
    keys = [found[0] for found in map(_KEY.match, names) if found]
    of_file = [numbers.setdefault(key, len(numbers)) for key in keys]
    index: Index = pack_strings(Strings.of([])) | {
        "groups": _hashes([]),
        "files": np.zeros((1, 0), np.int32),
        "name_hashes": _hashes(names),
        "sample_of_file": np.array(of_file, np.int32),
        "key_hashes": _hashes(_WORDS.sub("", key.rpartition("/")[2]) for key in numbers),
    }
    if not names:
        return index | {"summary": pack_json(Summary())}
    try:
        samples, _ = samples_of(shards, [members], names_clash=False)
        images = len(samples.keys)
        layouts.arrange(samples, request)
        sidecars = find_sidecars(samples, request)
        rows = samples.images["image"]
        own = {file for files in sidecars.values() for file in files.values()}
        others = [file for file in samples.others if file not in own]
        if samples.readers or any(_is_table(samples, file, "json" in sidecars) for file in others):
            return index | {"summary": pack_json(Summary(is_separable=False))}
        annotations = Annotations({"label": [], "caption": []})
        if wants_annotations(request):
            annotations = read_annotations(samples, request)
        split = _with_captions(samples, annotations, request)
    except DataError:
        has_rows = (row_suffixes(members.names, request) | video_suffixes(members.names)).any()
        has_table = any(is_table(name) and not name.endswith(".json") for name in names)
        return index | {"summary": pack_json(Summary(bool(has_rows and not has_table), True))}

    partners = [*map(enumerate, samples.images.values()), *map(dict.items, sidecars.values())]
    is_regular = (
        images == sum(file >= 0 for files in samples.images.values() for file in files)
        and all(of_file[f] == of_file[rows[row]] for each in partners for row, f in each if f >= 0)
        and rows == sorted(rows)
        and not (samples.notes or samples.text.has_guessed)
    )
    if not is_regular:
        return index | {"summary": pack_json(Summary())}
    smallest = min(range(len(rows)), key=lambda row: names[rows[row]].rpartition("/")[2])
    summary = Summary(layout=samples.layout, fields=list(samples.images), smallest=smallest)
    if split.captions is not None:
        index |= pack_strings(split.captions)
    return index | {
        "groups": _groups(samples, annotations, split, keys, of_file),
        "files": np.array(list(samples.images.values()), np.int32),
        "summary": pack_json(summary),
    }


GROUPS = Step("groups", _find_groups)


def _with_captions(samples: Samples, annotations: Annotations, request: Request) -> Split:
    """A caption that is missing is "" here. The source as a whole decides what that means."""
    split = Split(list(range(len(samples.keys))))
    if wants_annotations(request):
        if not (request.missing_caption or samples.default_captions):
            request = replace(request, missing_caption="empty")
        find_captions(split, samples, annotations, request)
    return split


def _groups(
    samples: Samples, annotations: Annotations, split: Split, keys: list[str], of_file: list[int]
) -> NDArray[np.uint64]:
    names, rows = samples.paths, samples.images["image"]
    endings = [name[len(key) :] for name, key in zip(names, keys, strict=True)]
    of_sample = [""] * (max(of_file) + 1)
    for sample, ending in zip(of_file, endings, strict=True):
        of_sample[sample] += f"/{ending}"
    traits: list[Iterable[Any]] = [
        [names[file].rpartition("/")[0] for file in rows],
        [of_sample[of_file[file]] for file in rows],
        *([file >= 0 and endings[file] for file in files] for files in samples.images.values()),
    ]
    if split.captions is not None:
        traits.append((np.diff(split.captions.bounds) > 0).tolist())
    shared: list[Any] = [list(samples.images)]
    for name, sources in annotations.sources.items():
        for source in sources:
            shared.append((name, source.key, source.place, source.is_new))
            cells = [source.values.get(row, _ABSENT) for row in split.rows]
            show = repr if name == "label" else lambda cell: cell is None
            traits.append([None if cell is _ABSENT else show(cell) for cell in cells])
    numbers: dict[tuple[Any, ...], int] = {}
    of_row = [numbers.setdefault(each, len(numbers)) for each in zip(*traits, strict=True)]
    return _hashes(repr((shared, each)) for each in numbers)[of_row]


def _is_table(samples: Samples, file: int, has_json_sidecars: bool) -> bool:
    path = samples.paths[file]
    if has_json_sidecars and re.search(r"[0-9][^/]*\.json$", path):  # its image is lost
        return False
    return is_table(path) and may_name_images(path, samples.members.name(file), samples.read(file))


def may_name_images(path: str, name: str, data: bytes) -> bool:
    """Whether a file with a table's name may be one."""
    if not path.lower().endswith(".json") or names_images(data):
        return True
    try:
        return (
            len(read_any(data, path, name, TextDecoder("utf-8", list).decode).rows) > _MAX_SETTINGS
        )
    except DataError:
        return False


def _hashes(texts: Iterable[str]) -> NDArray[np.uint64]:
    encoded = (text.encode("utf-8", "surrogatepass") for text in texts)
    hashes = [hashlib.blake2b(each, digest_size=8).digest() for each in encoded]
    return np.frombuffer(b"".join(hashes), "<u8")
