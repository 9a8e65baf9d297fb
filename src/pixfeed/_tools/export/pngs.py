"""Numbered PNG files with tables of their labels: a flat folder, or StyleGAN's zip."""

import contextlib
import io
import json
import math
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixfeed._dataset.table import Table
from pixfeed._formats.format import USUAL_MASKS
from pixfeed._tools.export.writer import Writer, read, stored_bytes
from pixfeed._tools.inspect.reading import as_rows, row_name
from pixfeed._tools.inspect.summary import has_classes
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import DataError, Message

LABELS, _METADATA = "dataset.json", "metadata.jsonl"
SIGNATURE = '{"exported_by": "pixfeed", '
_OWN_FILE = re.compile(rf"\d{{8,}}(\.\w+)?\.png|{LABELS}|{_METADATA}|\.DS_Store|Thumbs\.db")
_TAG = re.compile(r"[A-Za-z][A-Za-z_]*\d?")  # what `pf.open` takes for a field in x.tag.png
_RESERVED_COLUMNS = "file_name", "text", "labels", "class"
_MOST_VALUES = 1024  # of a row, in a table
_REMEDY = "Leave it out with {fields}, or export to .npy."
_MODES = {1: "L", 4: "RGBA"}


class _Piece(NamedTuple):
    files: list[tuple[str, bytes]]
    labels: list[str]  # entries of dataset.json
    metadata: list[str]  # lines


class _PngWriter(Writer):
    _level: int  # of compression

    def __init__(self, table: Table, name: str, channels: tuple[int, ...]) -> None:
        super().__init__(table, name)
        self.check_bytes(channels)
        if mode := _MODES.get(table.fields["image"].shape[-1]):
            self.options["mode"] = mode
        self._digits = max(len(str(len(table) - 1)), 8)
        self._images = ["image"]
        self._columns: list[str] = []
        for field, column in table.columns.items():
            if column.spec.is_pixels:
                continue
            if field in _RESERVED_COLUMNS:
                self.left_out[field] = f"readers of {_METADATA} would take it for something else"
            elif field != "label" and math.prod(table.fields[field].shape) > _MOST_VALUES:
                self.left_out[field] = "it is too large for a table; .npy can hold it"
            else:
                self._columns.append(field)
        if others := [field for field in self._columns if field not in ("label", "caption")]:
            self.notes.append(
                f"{_METADATA} holds {', '.join(others)}, which pf.open does not read."
            )
        self._lists_labels = "label" in self._columns and self._suits_stylegan()

    def _file_name(self, row: int) -> str:
        return f"{row:0{self._digits}}.png"

    def _suits_stylegan(self) -> bool:
        """StyleGAN would cut a lone float to an integer, and take -1 for the last class."""
        shape, dtype = self.table.fields["label"]
        if has_classes(self.table):
            return bool(read(self.table, "label", range(len(self.table))).min() >= 0)
        return len(shape) == 1 and not dtype.hasobject

    def _write_all(self, folder: Path, put: Callable[[str, bytes], Any], threads: int) -> list[str]:
        """Hands each image to `put`, and returns the tables that it has made in `folder`."""
        names = [LABELS] + [_METADATA] * bool(self._columns)
        with contextlib.ExitStack() as stack:
            labels, *metadata = (stack.enter_context((folder / n).open("xb")) for n in names)
            classes = json.dumps(self.table.classes)
            opening = "[" if self._lists_labels else "null"
            labels.write(f'{SIGNATURE}"class_names": {classes}, "labels": {opening}'.encode())
            for number, piece in enumerate(self.pieces(self._prepare, threads)):
                for file in piece.files:
                    put(*file)
                if self._lists_labels:
                    labels.write(("," * bool(number) + "\n" + ",\n".join(piece.labels)).encode())
                for stream in metadata:
                    stream.write("".join(piece.metadata).encode())
            labels.write(b"]}\n" if self._lists_labels else b"}\n")
        return names

    def _prepare(self, piece: range) -> _Piece:
        made, names = _Piece([], [], []), [self._file_name(row) for row in piece]
        for field in self._images:
            suffix = ".png" if field == "image" else f".{field}.png"
            for row, name, pixels in zip(piece, names, self._each(field, piece), strict=True):
                content = png_bytes(self._storable(field, row, pixels), self._level)
                made.files.append((name.removesuffix(".png") + suffix, content))
        columns = {field: self._cells(field, piece) for field in self._columns}
        for i, name in enumerate(names if columns else ()):
            cells = {"text" if f == "caption" else f: values[i] for f, values in columns.items()}
            made.metadata.append(json.dumps({"file_name": name} | cells) + "\n")
            if self._lists_labels:
                made.labels.append(json.dumps([name, cells["label"]]))
        return made

    def _each(self, field: str, piece: range) -> Iterator[NDArray[Any]]:
        column = self.table.columns[field]
        if column.spec.varies:
            return column.each(self.table.selection(as_rows(piece)))
        return iter(read(self.table, field, piece))

    def _cells(self, field: str, piece: range) -> Any:
        values = read(self.table, field, piece)
        if values.dtype.kind in "fV":
            values = values.astype(np.float64)
            if not (finite := np.isfinite(values).reshape(len(piece), -1).all(1)).all():
                name = row_name(self.table, piece[int(finite.argmin())])
                problem = f"The {field} of {name} is NaN or infinite, which JSON cannot hold."
                raise DataError(Message(problem, _REMEDY))
        return values.tolist()

    def _storable(self, field: str, row: int, pixels: NDArray[Any]) -> NDArray[Any]:
        """Masks of other dtypes take 16 bits, if their ids fit."""
        if pixels.dtype in (np.uint8, np.bool_):
            return pixels.view(np.uint8)
        with np.errstate(invalid="ignore"):
            ids = pixels.astype(np.uint16)
        if (ids != pixels).any():
            problem = (
                f"The {field} of {row_name(self.table, row)} has {pixels[ids != pixels][0]}, but "
                "a PNG holds whole numbers from 0 to 65,535."
            )
            raise DataError(Message(problem, _REMEDY))
        return ids


class FolderWriter(_PngWriter):
    """Flat, since tools for FID do not all look into subfolders. Sizes may differ."""

    title = "a folder of PNG files"
    _level = 3

    def __init__(self, table: Table, name: str) -> None:
        super().__init__(table, name, channels=(1, 3, 4))
        for field, column in table.columns.items():
            if not column.spec.is_pixels or field == "image":
                continue
            shape, dtype = table.fields[field]
            is_ids = column.spec.kind == Kind.MASK and shape[-1] == 1
            if len(shape) == 4 or not (is_ids or (dtype == np.uint8 and shape[-1] in (1, 3, 4))):
                self.left_out[field] = f"a PNG cannot hold {dtype} {shape}; .npy can"
            elif not _TAG.fullmatch(field) or field.lower() in map(str.lower, self._images):
                self.left_out[field] = "its name cannot be part of a file's"
            else:
                self._images.append(field)
        if others := self._images[1:]:
            self.notes.append(
                f"Tools for FID would also count the files of {', '.join(others)}. For those, "
                "export with --fields image."
            )
            masks = [field for field in others if table.columns[field].spec.kind == Kind.MASK]
            if set(masks) - set(USUAL_MASKS):
                self.options["masks"] = masks
            channels = {field: table.fields[field].shape[-1] for field in self._images}
            if odd := [f for f in others if f not in masks and channels[f] != channels["image"]]:
                self.notes.append(
                    f"The files of {', '.join(odd)} keep their own channels, but pf.open converts "
                    "them to those of image."
                )

    def write(self, folder: Path, threads: int) -> None:
        inside = folder / self.name
        inside.mkdir()
        self._write_all(inside, lambda name, content: (inside / name).write_bytes(content), threads)


class StyleganWriter(_PngWriter):
    """As StyleGAN2-ADA, StyleGAN3 and EDM read it: nothing is compressed."""

    title = "a StyleGAN zip"
    _level = 0

    def __init__(self, table: Table, name: str) -> None:
        super().__init__(table, name, channels=(1, 3))
        self.check_square()
        self.least_bytes = stored_bytes(table, "image")
        for field, column in table.columns.items():
            if column.spec.is_pixels and field != "image":
                self.left_out[field] = (
                    "StyleGAN would train on it; a PNG folder or .npy can hold it"
                )
        if "label" in self._columns and not self._lists_labels:
            self.notes.append(
                f"StyleGAN takes classes from 0 up, or vectors, so the labels are in {_METADATA}."
            )

    def write(self, folder: Path, threads: int) -> None:
        with zipfile.ZipFile(folder / self.name, "x") as archive:
            tables = self._write_all(
                folder, lambda n, c: archive.writestr(zip_member(n), c), threads
            )
            for name in reversed(tables):
                with (folder / name).open("rb") as source:
                    member = zip_member(name)
                    member.file_size = (folder / name).stat().st_size  # it may need Zip64
                    with archive.open(member, "w") as stream:
                        shutil.copyfileobj(source, stream)

    def _file_name(self, row: int) -> str:
        number = f"{row:0{self._digits}}"
        return f"{number[:-3]}/img{number}.png"

    def _each(self, field: str, piece: range) -> Iterator[NDArray[Any]]:
        return iter(read(self.table, field, piece))  # this raises on a row of another size


def is_exported(folder: Path) -> bool:
    """Whether FolderWriter made this folder, and nothing has been added to it."""
    try:
        with (folder / LABELS).open("rb") as labels:
            is_signed = labels.read(len(SIGNATURE)) == SIGNATURE.encode()
    except OSError:
        return False
    return is_signed and all(_OWN_FILE.fullmatch(p.name) and p.is_file() for p in folder.iterdir())


def zip_member(name: str) -> zipfile.ZipInfo:
    """With the earliest date, so that equal rows give equal bytes."""
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o100644 << 16
    return member


def png_bytes(pixels: NDArray[Any], level: int) -> bytes:
    stream = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.save(stream, "PNG", compress_level=level)
    return stream.getvalue()
