"""TFRecord files of `tf.train.Example`, read without TensorFlow."""

import re
from functools import partial

import numpy as np

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.metadata import Metadata
from pixfeed._dataset.table import Origin, Table
from pixfeed._formats.format import Request
from pixfeed._formats.keys import (
    RECORD_NAMES,
    caption_notes,
    missing_caption_notes,
    new_fields,
    record_fields,
    unread_key,
)
from pixfeed._formats.labels import number_names
from pixfeed._formats.records import metadata, progan, tfds
from pixfeed._formats.records.features import Features, feature_mismatch, is_encoded
from pixfeed._formats.records.scan import Form, Scan, forms_of, sample
from pixfeed._formats.records.shards import choose_shards, is_numbered
from pixfeed._io.compressed import starts_with_record
from pixfeed._io.files import File, FileSet
from pixfeed._io.tfrecord import Shards, is_empty
from pixfeed._kernels.tfrecord import BYTES, HEADER, VALID
from pixfeed._util.errors import DataError

NAME = "TFRecord files"

_SUFFIX = re.compile(r"(?i)\.tfrec(ords?)?(-\d+-of-\d+)?(\.gz)?$")


def recognises(head: bytes, file: File) -> bool:
    if "tfevents" in file.name:  # TensorBoard's logs have the same framing
        return False
    if _SUFFIX.search(file.name) or starts_with_record(head) or _has_damaged_header(head):
        return True
    return is_empty(head) and is_numbered(file.name) and ".parquet" not in file.name


def _has_damaged_header(head: bytes) -> bool:
    """An Example starts with its own length, so half of the header is enough to know it."""
    if head[HEADER : HEADER + 1] != b"\n":
        return False
    length = 0
    for i, byte in enumerate(head[HEADER + 1 : HEADER + 6]):
        length |= (byte & 127) << 7 * i
        if byte < 128:
            stated = (length + i + 2).to_bytes(8, "little")
            return head[:8] == stated or starts_with_record(stated + head[8:HEADER])
    return False


def read(files: FileSet, request: Request) -> Table:
    files, other_splits = choose_shards(files, request)
    if progan.are_levels(files):
        lowest = files.take([0])
        if sample(Shards.of(lowest), str(lowest[0])).keys == progan.KEYS:
            return progan.read(files, request)
    shards = Shards.of(files)
    first = sample(shards, request.source)
    forms = forms_of(first)
    encoded = [key for key, form in forms.items() if is_encoded(key, form, first)]
    images = (["data"] if "shape" in forms else []) + (encoded if len(encoded) == 1 else [])
    texts = [key for key, form in forms.items() if form.is_text]
    keys = record_fields(forms, request, images=images, texts=texts, check=False)
    # The first records may lack a label or a caption that later ones have.
    absent = dict.fromkeys(RECORD_NAMES["label"], Form()) | {
        "caption": Form(BYTES, 1, is_text=True)
    }
    scan = Scan(shards, absent | forms, request.source)
    tfds.check_length(files, len(scan))
    if "label" not in keys and request.wants("label"):
        for key in RECORD_NAMES["label"]:
            if key not in forms and (place := scan.first_mismatch(key)):
                raise feature_mismatch(key, place)
    if request.fields is None and "caption" not in (*keys, *forms) and _has_text(scan, "caption"):
        keys["caption"] = "caption"

    columns = Features(scan, first, request).columns(keys)
    classes = tfds.class_names(files[0], keys["label"]) if "label" in keys else None
    if isinstance(columns.get("label"), TextColumn):
        columns["label"], classes = _named_labels(scan, keys["label"], other_splits, request.source)
    if not columns:
        raise DataError(f"{request.source} has no feature that can be a field. Check the path.")
    if scan.states.any() and "image" not in columns:  # only reading an image reports it
        row = np.flatnonzero(scan.states)[0]
        fault = shards.fault(scan.bounds[row], scan.states[row])
        raise DataError(f"Cannot read {fault}. Write or copy the file again.")
    notes = [] if "caption" in columns else caption_notes(texts, request)
    if isinstance(columns.get("caption"), TextColumn):  # writers have no null but the empty text
        is_empty_text = np.diff(scan.text(keys["caption"]).bounds) == 0
        count = int((is_empty_text & (scan.states == VALID)).sum())
        notes += missing_caption_notes(keys["caption"], count, request)
    used = {keys[field] for field in columns}
    unreadable = [key for key, form in forms.items() if form.kind == BYTES and not form.is_text]
    if request.fields is None and request.is_main:
        left = [key for key in unreadable if key in keys.values() and key not in used]
        notes += [unread_key(key, _problem(key, scan)) for key in left]
    large = [key for key, form in forms.items() if form.length and not form.is_indexed]
    skipped = {*used, *columns, *unreadable, *large}
    others = Metadata(partial(metadata.gather, shards, len(scan), skipped))
    origin = Origin(request.source, new_fields=new_fields(keys, request), warnings=tuple(notes))
    return Table(columns, origin, classes, metadata=others)


def _problem(key: str, scan: Scan) -> str:
    if place := scan.first_mismatch(key):
        return f"bytes, which are missing or differ in number in {place}"
    return "bytes that are neither one text nor one image"


def _has_text(scan: Scan, key: str) -> bool:
    return not scan.first_mismatch(key) and scan.text(key).buffer.size > 0


def _named_labels(
    scan: Scan, key: str, other_splits: FileSet, source: str
) -> tuple[Column, list[str] | None]:
    names, others = scan.text(key), set[str]()
    if (empty := np.diff(names.bounds) == 0).any():
        raise feature_mismatch(key, scan.shards.place(scan.bounds[np.argmax(empty)]))
    if len(other_splits):
        rest = Scan(Shards.of(other_splits), {key: scan.forms[key]}, source)
        if place := rest.first_mismatch(key):
            raise feature_mismatch(key, place)
        others.update(rest.text(key) if (rest.states == VALID).any() else ())
    labels, classes = number_names(names, others)
    return ArrayColumn(labels), classes
