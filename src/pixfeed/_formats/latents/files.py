"""Caches with a file for each image: fast-DiT's, MAR's, kohya's and musubi's."""

import re
from collections import defaultdict
from typing import Any

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.metadata import Metadata
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.format import Request
from pixfeed._formats.latents.arrays import FileArrayColumn, Listing, listings
from pixfeed._formats.latents.column import TrainerLatentColumn
from pixfeed._formats.latents.companions import Companions, plain_key
from pixfeed._formats.unused import some_of
from pixfeed._io.byte_rows import WholeFiles
from pixfeed._io.files import FileSet
from pixfeed._util.errors import DataError, Message

NAME = "a trainer's latents"
MAIN_KEYS = "latents", "moments"
MIRRORED = "_flip", "_flipped"  # end the key of the mirrored image's latent

# As in x_0512x0768_flux.npz, and x_00000-081_0832x0480_wan.safetensors.
_SIZED = re.compile(r"(.+?)(?:_\d{5}-\d{3})?_\d{4,}x\d{4,}_([a-z0-9]+)\.(?:npz|safetensors)")
# fast-DiT's and MAR's, which may be millions, and so are not all read at the start.
_OF_ONE_SHAPE = re.compile(r"(?i)(\.npy|\.(jpe?g|png|webp)\.npz)$")
_SIZE = re.compile(r"_\d+(?:x\d+){1,2}(?=_|$)")
_METADATA = "original_size", "crop_ltrb"  # kohya's, whose order and meaning are not pixfeed's


def is_sized(name: str) -> bool:
    return _SIZED.fullmatch(name) is not None


def main_keys(listing: Listing, request: Request) -> list[str]:
    """kohya keeps an image's latents at several sizes in one file."""
    wanted = (request.image,) if request.image else MAIN_KEYS
    return [key for key in listing if key in wanted or plain_key(key) in wanted]


def read_per_file(files: FileSet, every: FileSet, others: list[str], request: Request) -> Table:
    """`files` have the latents, `every` is the whole source, and `others` are in this split."""
    named = [_SIZED.fullmatch(name) for name in files.names]
    model, *more = sorted({each[2] for each in named if each}) or [None]
    if more:
        raise DataError(
            f"{request.source} has the latents of several models: {model}, {more[0]}. Choose one "
            f"with a glob, such as **/*_{model}.*"
        )
    has_one_shape = all(map(_OF_ONE_SHAPE.search, files.names))
    rows = _Rows(files, listings(WholeFiles(files), reads_all=not has_one_shape), request)
    stems = [
        each[1] if (each := named[number]) else files.names[number].rpartition(".")[0]
        for number in rows.numbers
    ]
    companions = Companions(every, rows.files, stems, request)
    columns, metadata = rows.columns()
    labels, classes = (
        companions.classes() if rows.main == "moments" else (companions.labels(), None)
    )
    columns |= labels | companions.captions() | companions.embeddings(model) | companions.pixels()
    if (repeats := companions.repeats()) is not None:
        metadata["repeats"] = ArrayColumn(repeats)
    warnings = *rows.notes, *companions.unused(others)
    origin = Origin(request.source, names=rows.files.names, format=NAME, warnings=warnings)
    return Table(columns, origin, classes, metadata=Metadata.of(metadata))


class _Rows:
    """A row for each latent in the files, and the other arrays that go with it."""

    def __init__(self, files: FileSet, of_file: list[Listing], request: Request) -> None:
        self._request, self.notes = request, list[str]()
        self.numbers: list[int] = []
        self._listed: list[Listing] = []
        self._keys: dict[str, list[str]] = defaultdict(list)  # each row's, by their plain name
        known: dict[int, list[dict[str, str]]] = {}
        for number, listing in enumerate(of_file):
            if id(listing) not in known:
                known[id(listing)] = [_keys_with(k, listing) for k in main_keys(listing, request)]
            if not known[id(listing)]:
                problem = f"{files[number]} has no latents, but {', '.join(map(repr, listing))}."
                raise DataError(Message(problem, "Name them with {image}, or use a glob."))
            for keys in known[id(listing)]:
                self.numbers.append(number)
                self._listed.append(listing)
                for name, key in keys.items():
                    self._keys[name].append(key)
        self.files = files.take(self.numbers)
        first = main_keys(self._listed[0], request)[0]
        self.main, size = plain_key(first), _SIZE.search(first)
        axes = "CTHW" if size and size[0].count("x") == 2 else "CHW"
        self._axes = (request.axes or axes).upper().removeprefix("N")

    def columns(self) -> tuple[dict[str, Column], dict[str, Column]]:
        """The fields, and the metadata."""
        whole = [name for name, keys in self._keys.items() if len(keys) == len(self.numbers)]
        if self.main not in whole:
            raise DataError(f"{self._request.source} mixes caches. Choose one with a glob.")
        unused = [name for name in self._keys if name not in whole]
        if "alpha_mask" in whole:
            whole.remove("alpha_mask")
            if self._request.fields is None:
                problem = "The arrays alpha_mask are not read."
                self.notes.append(Message(problem, "Name the {fields} that you want."))
        columns, metadata = {"image": self._latents(self.main, whole)}, dict[str, Any]()
        for name in whole:
            if name.startswith(self.main) and not name.endswith(MIRRORED) and name != self.main:
                columns[name] = self._latents(name, whole)
            elif not name.startswith(self.main):
                (metadata if name in _METADATA else columns)[name] = self._column(name, "")
        if unused:
            problem = f"Arrays that are not read, as only some files have them: {some_of(unused)}."
            self.notes.append(Message(problem, "Cache all images with the same options."))
        return columns, metadata

    def _latents(self, name: str, whole: list[str]) -> Column:
        assert self._request.latents is not None
        names = [name, *(name + end for end in MIRRORED if name + end in whole)][:2]
        mirrors = [self._column(each, self._axes) for each in names]
        return TrainerLatentColumn(mirrors, self._request.latents, self._request.source)

    def _column(self, name: str, axes: str) -> Column:
        return FileArrayColumn(WholeFiles(self.files), self._keys[name], self._listed, axes)


def _keys_with(main: str, listing: Listing) -> dict[str, str]:
    """The keys that go with this one, by their plain names."""
    sizes = {key: found[0] if (found := _SIZE.search(key)) else "" for key in listing}
    is_shared = sum(plain_key(key) == plain_key(main) for key in listing) > 1
    return {plain_key(k): k for k in listing if not is_shared or sizes[k] in ("", sizes[main])}
