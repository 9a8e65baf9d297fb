"""What lies beside a trainer's latent files: labels, captions, text embeddings and images."""

import posixpath
import re
from collections.abc import Iterable, Sequence

import numpy as np

from pixfeed._dataset.columns.column import Column, DenseColumn, StoredChoices
from pixfeed._dataset.columns.image_files import ImageFileColumn
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._formats.format import Request
from pixfeed._formats.images.captions import SUFFIXES, Lines, stored_caption
from pixfeed._formats.images.layouts.kohya import named_folder
from pixfeed._formats.images.samples import has_image_suffix
from pixfeed._formats.images.text import decode_text
from pixfeed._formats.labels import label_column
from pixfeed._formats.latents.arrays import UNNAMED, FileArrayColumn, listings, read_arrays
from pixfeed._formats.unused import some_of, unused_files
from pixfeed._io.byte_rows import WholeFiles
from pixfeed._io.files import File, FileSet
from pixfeed._io.index import Index, stored_index
from pixfeed._io.packed import Strings
from pixfeed._transforms.lazy.sources import Array
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError, Message

EMPTY_CONTEXT = "empty_context.npy"  # REPA's embedding of the empty text
_DECORATIONS = re.compile(r"^varlen_|_\d+(x\d+){1,2}(?=_|$)|_(b?float\d+\w*|bf16|fp\d+|u?int\d+)$")


def plain_key(key: str) -> str:
    """Without the size and the dtype that kohya and musubi add."""
    return _DECORATIONS.sub("", key)


class Companions:
    """`latents` has each row's file, and `stems` the path of its image without the suffix."""

    def __init__(
        self, files: FileSet, latents: FileSet, stems: Sequence[str], request: Request
    ) -> None:
        self._files, self._latents, self._stems, self._request = files, latents, stems, request
        self._numbers = {name: number for number, name in enumerate(files.names)}
        self._used = set(latents.names)
        self._root = posixpath.basename(files.root)
        folders = {posixpath.dirname(stem) for stem in stems}
        self._kohya = {each: named_folder(f"{self._root}/{each}") for each in folders}

    def classes(self) -> tuple[dict[str, Column], list[str] | None]:
        """MAR has a folder for each class."""
        if not all("/" in stem for stem in self._stems):
            return {}, None
        classes, numbers = np.unique([s.split("/")[-2] for s in self._stems], return_inverse=True)
        return {"label": label_column([numbers], self._request.source)}, classes.tolist()

    def labels(self) -> dict[str, Column]:
        """fast-DiT has a folder of labels beside its folder of features."""
        folder, *others = self._kohya
        folder = folder or f"../{self._root}"
        if others or not folder.endswith("features") or not self._request.wants("label"):
            return {}
        folder = folder.removesuffix("features") + "labels"
        names = [f"{folder}/{posixpath.basename(name)}" for name in self._latents.names]
        if (files := self._all(names, "labels")) is None:
            return {}

        def read() -> Index:
            every = enumerate(files.each(range(len(files))))
            arrays = (read_arrays(memoryview(data), files.name(row)) for row, data in every)
            return {"labels": np.stack([each[UNNAMED].squeeze() for each in arrays])}

        key = digest("labels", files.source_version())
        labels = stored_index(key, read, self._request.source)["labels"]
        return {"label": label_column([labels], self._request.source)}

    def captions(self) -> dict[str, Column]:
        request = self._request
        suffixes = [request.caption.lstrip(".")] if request.caption else SUFFIXES
        if not request.wants("caption"):
            return {}
        if embeddings := self._numbered_embeddings():
            return embeddings
        found = [
            next(filter(None, (self._find(f"{stem}.{end}") for end in suffixes)), None)
            for stem in self._stems
        ]
        if not (any(found) or request.missing_caption or request.caption or self._is_kohya):
            return {}
        return {"caption": TextColumn(Strings.of(map(self._caption, self._stems, found)))}

    def embeddings(self, model: str | None) -> dict[str, Column]:
        """A field for each array that the text encoders left."""
        ends = [f"_{model}_te.npz", f"_{model}_te.safetensors"] if model else []
        ends += ["_te_outputs.npz"] if model in (None, "sdxl") else []
        columns: dict[str, Column] = {}
        for end in ends if self._request.fields != ("image",) else ():
            if (files := self._all([stem + end for stem in self._stems], "embeddings")) is None:
                continue
            listed = listings(files, reads_all=True)
            for key in dict.fromkeys(key for each in listed for key in each):
                for row in (row for row, each in enumerate(listed) if key not in each):
                    problem = f"{files.name(row)} lacks the {key!r} that other files have."
                    remedy = "Cache all captions with the same options, or give {fields}."
                    raise DataError(Message(problem, remedy, fields=["image"]))
                name, tokens = plain_key(key), FileArrayColumn(files, [key] * len(files), listed)
                columns[name] = tokens
                if tokens.spec.padded or key.startswith("varlen_"):
                    columns.setdefault(f"{name}_mask", _PaddingMask(tokens))
        for column in columns.values():  # so that DropCaption drops them with the caption
            column.spec = column.spec._replace(text_field="caption", text_encoder=model)
        return columns

    def pixels(self) -> dict[str, Column]:
        """REPA's for COCO has x.png, prepared, beside x.npy. Others keep only the originals."""
        if not (self._latents.names[0].endswith(".npy") and self._request.wants("pixels")):
            return {}
        files = self._all([f"{stem}.png" for stem in self._stems], "images")
        return {} if files is None else {"pixels": ImageFileColumn(files, self._request.decoding)}

    def repeats(self) -> Rows | None:
        if not self._is_kohya:
            return None
        named = (self._kohya[posixpath.dirname(stem)] for stem in self._stems)
        return np.array([each[0] for each in named if each], np.int64)

    def unused(self, names: Iterable[str]) -> list[Message]:
        """On those of these files that nothing has asked for so far."""
        left = [name for name in names if name not in self._used]
        stems = set(self._stems)
        images = [name for name in left if has_image_suffix(name)]
        lost = [name for name in images if stems.isdisjoint([name, name.rpartition(".")[0]])]
        of_lost = {name.rpartition(".")[0] for name in lost}
        others = (
            n for n in left if not has_image_suffix(n) and n.rpartition(".")[0] not in of_lost
        )
        notes = unused_files(others)
        said = [n.message for n in notes if not (n.is_about_fields and self._request.fields)]
        if lost:
            problem = f"Images that have no latents, and are in no row: {some_of(lost)}."
            said.append(Message(problem, "Let the trainer cache them, or move them."))
        return said

    @property
    def _is_kohya(self) -> bool:
        return all(self._kohya.values())

    def _caption(self, stem: str, file: File | None) -> str:
        request, folder = self._request, posixpath.dirname(stem)
        if file is not None:
            text = decode_text(file.read(0, file.size), str(file), request.encoding)
            return stored_caption(Lines(text))
        if request.missing_caption == "empty":
            return ""
        if named := self._kohya[folder]:
            return named[1]
        if request.missing_caption == "folder":
            return posixpath.basename(folder or self._root)
        problem, remedy = f"{stem} in {request.source} has no caption.", "Add one, or give "
        raise DataError(Message(problem, remedy + "{missing_caption}.", missing_caption="empty"))

    def _numbered_embeddings(self) -> dict[str, Column]:
        """REPA's for COCO: x_0.npy, x_1.npy and so on, one for each caption."""
        if not self._latents.names[0].endswith(".npy"):
            return {}
        if (firsts := self._all([f"{stem}_0.npy" for stem in self._stems], "embeddings")) is None:
            return {}
        names, bounds = list[str](), [0]
        for stem in self._stems:
            while self._find(name := f"{stem}_{len(names) - bounds[-1]}.npy"):
                names.append(name)
            bounds.append(len(names))
        column, every = (
            FileArrayColumn(files, [UNNAMED] * len(files), listings(files, reads_all=False))
            for files in (firsts, self._all(names, "embeddings") or firsts)
        )
        file = self._find(EMPTY_CONTEXT) or self._find(f"../{EMPTY_CONTEXT}")
        arrays = read_arrays(memoryview(file.read(0, file.size)), str(file)) if file else {}
        empty = arrays.get(UNNAMED)
        column.spec = column.spec._replace(text_field="caption", empty=empty)
        column.choices = StoredChoices(np.array(bounds, np.int64), every)
        return {"caption": column}

    def _all(self, names: Sequence[str], what: str) -> WholeFiles | None:
        """These files. It is an error if only some of them exist."""
        if all(name in self._numbers for name in names):
            self._used.update(names)
            return WholeFiles(self._files.take([self._numbers[name] for name in names]))
        found = [self._find(name) for name in names]
        if any(found) and None in found:
            problem = f"{self._request.source} has {what}, but not {names[found.index(None)]}."
            raise DataError(Message(problem, "Add it, or give {fields}.", fields=["image"]))
        return WholeFiles(FileSet.of(filter(None, found))) if any(found) else None

    def _find(self, name: str) -> File | None:
        if name in self._numbers:
            self._used.add(name)
            return self._files[self._numbers[name]]
        is_unlisted = name.startswith("../") or not self._request.is_folder
        return self._files.find(name) if is_unlisted else None


class _PaddingMask(DenseColumn):
    """True at the tokens of a column, and False at its padding."""

    def __init__(self, tokens: FileArrayColumn) -> None:
        super().__init__(FieldSpec(tokens.spec.shape[:1], np.dtype(bool)))
        self._tokens, self.children = tokens, (tokens,)

    def __len__(self) -> int:
        return len(self._tokens)

    def read_into(self, rows: Rows, out: Array) -> None:
        out[...] = np.arange(out.shape[1]) < self._tokens.lengths(rows)[:, np.newaxis]

    def fingerprint(self) -> str:
        return digest(self._tokens.fingerprint(), "mask")
