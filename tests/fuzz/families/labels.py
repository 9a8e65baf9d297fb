"""Tables and sidecar files with labels and captions.

pixfeed forgives much in how these are saved. So the judge lists the plain readings of the bytes,
by `csv` or `json` in each encoding, and the result must be one of them.
"""

import contextlib
import csv
import io
import itertools
import json
import posixpath
import re
import unicodedata
from decimal import Decimal

import numpy as np
from fuzz.target import Target

from pixfeed._formats.format import Request
from pixfeed._formats.images.contents import find_contents
from pixfeed._formats.images.samples import find_samples
from pixfeed._image.decoding import Decoding
from pixfeed._io.byte_rows import FileRows
from pixfeed._io.packed import Spans, Strings
from pixfeed._util.errors import DataError

_IMAGES = ["p/a.png", "p/b.png", "p/c.png"]
_LABELS = [[3, 0, 12], ["cat", "dog", "cat"], [0.5, 1, -2.25], [[1, 0], [0.5, 2], [0, 1]]]
_CAPTIONS = ["A café, at night", "two", 'a "third"']
_ENCODINGS = [
    "utf-8-sig",
    "cp1252",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "cp1251",
    "cp932",
    "gb18030",
    "cp949",
    "big5hkscs",
    "utf-32",
]
_FILE_COLUMNS = {"filename", "filepath", "imagepath", "image", "path", "file", "imageid"}
_TOKEN = re.compile(rb'"[^"]*"|[-\w./]+')
_VALUES = b'-1 7 1e39 1e999 0.1 NaN null true "" "7" "x" [] {} [1] [NaN,1] [1e39,1]'.split()
_VALUES += [
    b"9" * 19,
    b"9" * 400,
    b'"%s"' % (b"9" * 5000),
    b'"\\ud800"',
    b'"p/b.png"',
    b'"B"',
    b'"file"',
]
_VALUES += [b"[" * depth + b"]" * depth for depth in (90, 985, 5000)]
_REQUEST = Request("input", None, None, None, None, (), None, Decoding())


class InMemory(FileRows):
    def __init__(self, names):
        self.names, self.contents = Strings.of(names), [b""] * len(names)

    def __len__(self):
        return len(self.contents)

    def read(self, rows):
        return Spans.of(self.contents[row] for row in rows)

    def heads(self, rows, size):
        return [self.contents[row][:size] for row in rows]

    def name(self, row=0):
        return self.names[row]

    fingerprint = source_version = name


class Annotation(Target):
    """`readings` gives, for a text, each way to see it as a list of (file name, field, value)."""

    quick = 1000
    images = _IMAGES
    words = (b",", b'"', b"\n", b"\r", b"\0", b" ", b"\t", b";", b"-", b".", b"e99", b"[", b"]")
    words += (b"{", b"}", b"\\", b"\\ud800", b"NaN", b"null", b"true", b"1" * 5000, b"\xef\xbb\xbf")

    def __init__(self, folder):
        super().__init__(folder)
        names = [*self.images, self.name]
        self.names, self.members = names, InMemory(names)

    def mutated(self, data, rng):
        """Half of the changes replace a whole value, which keeps the syntax sound."""
        if rng.random() < 0.5:
            return super().mutated(data, rng)
        token = rng.choice(list(_TOKEN.finditer(data)))
        changed = b'"%s"' % super().mutated(token[0].strip(b'"'), rng)
        return (
            data[: token.start()] + rng.choice((changed, rng.choice(_VALUES))) + data[token.end() :]
        )

    def read(self, data):
        self.members.contents[-1] = data
        found = find_contents(find_samples(self.members, self.names, _REQUEST), _REQUEST)
        [split] = found.splits.values()
        if split.problems:
            raise DataError(split.problems)
        labels = None if split.labels is None else split.labels.tolist()
        assert labels is None or np.isfinite(split.labels).all()
        if found.classes:
            labels = [found.classes[label] for label in labels]
        return {"label": labels, "caption": split.captions and list(split.captions)}

    def judge(self, data, result):
        for encoding in _ENCODINGS:
            with contextlib.suppress(ValueError):
                text = _decoded(data, encoding)
                if any(self.agrees(result, reading) for reading in self.readings(text)):
                    return None if any(result.values()) else "read as saying nothing"
        raise AssertionError(result)

    def agrees(self, result, reading):
        for field, values in result.items():
            stated = [(_stem(name), cell) for name, kind, cell in reading if kind == field]
            if field == "caption" and values and not stated:
                stated = [(_stem(n), cell) for n, kind, cell in reading if kind == "like a caption"]
            if values is None:
                if any(cell not in (None, "") for _, cell in stated):
                    return False
                continue
            for image, value in zip(self.images, values, strict=True):
                cells = [cell for name, cell in stated if name == _stem(image)]
                same = _same_label if field == "label" else _same_caption
                if field == "caption" and not cells:
                    cells = [""]
                if not cells or not all(same(value, cell) for cell in cells):
                    return False
                if field == "caption" and value and not any(cells) and cells[0] in (None, ""):
                    return False
        return True


def _decoded(data, encoding):
    text = re.sub("\r\n?", "\n", data.decode(encoding)).rstrip("\0")
    return re.sub(r'\0+([",;|\t\n])', r"\1", text)  # which pad a cell


def _tidy(text):
    text = text.encode(errors="replace").decode()
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def _stem(name):
    path = posixpath.normpath(_tidy(str(name)).replace("\\", "/")).casefold()
    folder, last = posixpath.split(path)
    return last.removesuffix(".png") if posixpath.basename(folder) in ("", "p") else None


def _letters(text):
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text))).casefold()


def _field(column):
    has_text = "text" in re.findall("[a-z]+", column.casefold())
    column = _letters(column)
    fields = {"text": "caption", "captions": "caption", "labels": "label", "class": "label"}
    if column not in (*fields, "caption") and (
        has_text or re.search("caption|prompt|^txt$", column)
    ):
        return "like a caption"
    return "filename" if column.endswith("filename") else fields.get(column, column)


def _same_label(value, cell):
    if isinstance(cell, str):
        cell = _tidy(cell)
        if value == cell:
            return True
        with contextlib.suppress(ArithmeticError, ValueError):
            text = {"true": "1", "false": "0"}.get(cell.lower(), cell)
            cell = json.loads(text) if text[:1] == "[" else Decimal(text.replace(",", "."))
    if isinstance(cell, str | dict | None):
        return False
    if isinstance(value, str):  # a number among names
        return value.strip("()") == str(cell) or float(value) == float(cell)
    if isinstance(value, int):
        return value in (cell, float(cell))
    return np.array_equal(np.float32(value), np.array(cell, float).astype(np.float32))


def _same_caption(value, cell):
    stored = value.split("\udcff")
    if isinstance(cell, list) and all(isinstance(each, str | None) for each in cell):
        return all(_tidy(each) in [*stored, ""] for each in filter(None, cell))
    text = cell if isinstance(cell, str | None) else json.dumps(cell, ensure_ascii=False)
    return _tidy(text or "") in [*stored, ""]


def _rows(text, separator):
    with contextlib.suppress(csv.Error):
        lines = io.StringIO(text)
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        return [[cell.strip() for cell in row] for row in rows if "".join(row).strip()]
    return []


def _records(records):
    return [
        (name, _field(key), value)
        for record in records
        for column, name in record.items()
        if _field(column) in _FILE_COLUMNS
        for key, value in record.items()
    ]


class Csv(Annotation):
    name = "metadata.csv"

    def valid(self):
        ways = [(",", "utf-8"), (";", "cp1252"), ("\t", "utf-8-sig"), (",", "utf-8")]
        for labels, (separator, encoding) in zip(
            _LABELS * 2, [*ways, (",", "utf-16")], strict=False
        ):
            stream = io.StringIO()
            rows = zip(_IMAGES, labels, _CAPTIONS, strict=True)
            csv.writer(stream, delimiter=separator).writerows(
                [("file_name", "label", "text"), *rows]
            )
            yield stream.getvalue().encode(encoding)
        yield b"My labels\n\nLabel|File Name\n1|a\n2|B.PNG\n3.0|p\\c.png\n"

    def readings(self, text):
        lines = text.split("\n")
        for start, separator in itertools.product(range(len(lines[:50])), ",;\t| "):
            if re.search("file|path|image|name", _letters(lines[start])):
                header, *rows = _rows("\n".join(lines[start:]), separator) or [[]]
                records = [
                    dict(zip(header, row + [None] * len(header), strict=False)) for row in rows
                ]
                if not _FILE_COLUMNS.isdisjoint(map(_field, header)):
                    yield _records(records)
                elif "name" in map(_field, header):  # then the files may be in any column
                    for key in header:
                        yield _records(each | {"file_name": each[key]} for each in records)


class List(Annotation):
    name = "val_annotations.txt"

    def valid(self):
        yield b"a.png\tn01\t0\t0\t9\t9\nb.png\tn02\t1\t2\t8\t7\nc.png\tn01\t0\t3\t5\t6\n"
        yield b"p/a.png 3\r\np/b.png 0\r\np/c.png 12\r\n"

    def readings(self, text):
        for separator in "\t ,;|":
            if rows := _rows(text, separator):
                yield [(row[0], "label", [*row, None][1]) for row in rows]


class JsonLines(Annotation):
    name = "metadata.jsonl"

    def valid(self):
        for labels in _LABELS:
            rows = zip(_IMAGES, labels, ["café", ["one", "two"], None], strict=True)
            records = [dict(zip(("file_name", "label", "text"), r, strict=True)) for r in rows]
            yield "\n".join(map(json.dumps, records)).encode()
        yield json.dumps(records, ensure_ascii=False).encode()

    def readings(self, text):
        records = []
        while text := re.sub(r"\A([\s,\[\]]+|(#|//|```).*)*", "", text):
            record, end = json.JSONDecoder(strict=False).raw_decode(text)
            records, text = [*records, dict(record)], text[end:]
        yield _records(records)


class DatasetJson(Annotation):
    name = "dataset.json"

    def valid(self):
        for labels in _LABELS:
            yield json.dumps({"labels": list(zip(_IMAGES, labels, strict=True))}).encode()

    def readings(self, text):
        content = json.loads(text, strict=False)
        rows = content.get("labels") if isinstance(content, dict) else None
        yield [(name, "label", label) for name, label in rows or []]


class Sidecar(Annotation):
    name, images = "p/a.json", _IMAGES[:1]

    def valid(self):
        for (label, *_), caption in zip(_LABELS, [*_CAPTIONS, ["one", "two"]], strict=True):
            yield json.dumps({"label": label, "caption": caption}, ensure_ascii=False).encode()

    def readings(self, text):
        content = json.loads(text, strict=False)
        yield _records([content | {"file_name": "a"}] if isinstance(content, dict) else [])


TARGETS = {"csv": Csv, "list": List, "jsonl": JsonLines, "dataset": DatasetJson, "sidecar": Sidecar}
