"""Finds the format of files from their content, reads them, and warns of what is left over."""

import dataclasses
import posixpath
import re
from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.table import Table
from pixfeed._dataset.video_clips import with_video_metadata
from pixfeed._formats import arrays, images, records
from pixfeed._formats.arrays import npy
from pixfeed._formats.format import Format, Request
from pixfeed._formats.images import archive, folder, layouts
from pixfeed._formats.images.keyed import is_table
from pixfeed._formats.images.layouts import ffhq, img2dataset, torchvision
from pixfeed._formats.images.listed import read_listed
from pixfeed._formats.images.samples import (
    SIDECAR_SUFFIXES,
    has_image_suffix,
    row_suffixes,
    stem,
    video_suffixes,
)
from pixfeed._formats.images.shards.store import is_indexed
from pixfeed._formats.records import parquet
from pixfeed._formats.splits import split_mentioned
from pixfeed._formats.unsupported import is_disguised, refuse_by_name
from pixfeed._formats.unused import (
    ARCHIVE_SUFFIXES,
    Note,
    first_images,
    holds_latents,
    is_trainer_cache,
    one_warning,
    some_of,
    unused_files,
)
from pixfeed._io.compressed import head
from pixfeed._io.files import File, FileSet
from pixfeed._util.arguments import one_of
from pixfeed._util.errors import DamagedFileError, DataError, Message, warn

_FORMATS: tuple[Format, ...] = (*arrays.FORMATS, *records.FORMATS, *images.FORMATS)
_TEXT = (*SIDECAR_SUFFIXES, ".jsonl", ".csv", ".tsv", ".md")
_LFS_POINTER = b"version https://git-lfs."
_ILLUSTRATION = re.compile(
    r"(?i)(^|/)((assets|docs?|figures?)/.*|(preview|teaser|banner|logo|overview|mosaic)\w*\.\w+)$"
)
_IN_KOHYA_FOLDER = re.compile(r"(^|/)[1-9][0-9]*_[^/]+/[^/]+$")
# These are zips, but not of a dataset's images.
_DOCUMENTS = ".xlsx", ".docx", ".pptx", ".ods", ".odt", ".kra", ".ora", ".pt", ".pth", ".ckpt"
# What formats look for beside their own files.
_COMPANION = re.compile(r"(?i)label|meta|features\.json|state\.json|dataset_dict\.json|lock\.mdb")

# Where nothing else tells: the share of the bytes from which images are the data, and below which
# they are not. In between, the user must choose.
_IMAGES_ARE_DATA, _IMAGES_ARE_NOT = 0.25, 0.01
_PROBED_CACHES = 16
_EMPTY_TAR = 10240  # bytes


class Choice(NamedTuple):
    format: Format
    files: Sequence[int]  # those that it is to be given
    logs: Sequence[int] = ()  # the others that are known to belong to these


def read_files(files: FileSet, request: Request) -> Table:
    """The data in these files. All that a user should know about it goes into one warning."""
    if request.layout is not None:
        one_of("layout", request.layout, layouts.NAMES)
    if request.layout == torchvision.NAME:
        plain = dataclasses.replace(request, layout="plain", fields=("image",))
        return torchvision.with_classes(read_files(files, plain))
    listed = None if request.is_main else read_listed(files, request.field, request)
    table = _read(files, choose_format(files, request), request) if listed is None else listed
    if table.origin.warnings:
        warn(one_warning(request.source, table.origin.warnings))
    return with_video_metadata(table)


def _read(files: FileSet, choice: Choice, request: Request) -> Table:
    format, chosen, logs = choice
    if request.layout not in (None, "plain") and format not in images.FORMATS:
        problem = f"{request.source} is {format.NAME}, and only image files have layouts."
        raise DataError(Message(problem, "Leave {layout} out."))
    left: list[int] = []
    if format is folder:
        table = folder.read(files, request)
    else:
        left = sorted(set(range(len(files))) - {*chosen, *logs})
        if format is archive:
            tables = [number for number in left if is_table(files.names[number])]
            left = sorted(set(left) - set(tables))
            table = archive.read(files.take(list(chosen)), request, files.take(tables))
        else:
            table = format.read(files.take(list(chosen)), request)
    notes = (
        []
        if request.layout == "plain"
        else _notes(
            [files.names[number] for number in left if files.sizes[number]], format, files.root
        )
    )
    said = [note.message for note in notes if not (note.is_about_fields and request.fields)]
    origin = table.origin._replace(
        ignored=table.origin.ignored + len(left) + len(logs),
        format=format.NAME,
        warnings=(*table.origin.warnings, *said),
    )
    if origin.layout in (ffhq.NAME, img2dataset.NAME) and origin.names is not None:
        origin = origin._replace(former_labels=partial(ffhq.numbers, origin.names))
    return table.replace(origin=origin)


def _notes(names: list[str], format: Format, root: str) -> list[Note]:
    """On the files that lie beside those of a format."""
    loose = [name for name in names if has_image_suffix(name) and not _ILLUSTRATION.search(name)]
    others = [name for name in names if not has_image_suffix(name)]
    others = [name for name in others if format is archive or not _COMPANION.search(name)]
    notes = unused_files(others, folder=root)
    if loose:
        problem = f"Images that are not read, as the data is {format.NAME}: {some_of(loose)}."
        notes.append(Note(Message(problem, "{layout} reads them instead.", layout="plain")))
    return notes


def choose_format(files: FileSet, request: Request) -> Choice:
    is_image, loose = row_suffixes(files.names, request), Choice(folder, range(len(files)))
    if len(files) == 1:
        files.fetch_heads(np.zeros(1, np.int64))
        is_image[0] = is_image[0] and _format_of(files[0]) is None
    if is_image.all() or (request.layout == "plain" and is_image.any()):
        return loose
    names = list(files.names)
    has_files = is_image.any() or any(name.lower().endswith(ARCHIVE_SUFFIXES) for name in names)
    text = (*_TEXT, "metadata.parquet", *_DOCUMENTS) if has_files else _TEXT
    is_text = np.array([name.lower().endswith(text) for name in names]) & (len(files) > 1)
    is_video = video_suffixes(files.names)
    if is_video.any() and (is_video | is_text).all():
        return loose
    image_bytes = files.sizes[is_image].sum()
    if is_image.any() and (
        image_bytes >= _IMAGES_ARE_DATA * files.sizes[~is_text].sum()
        or _images_have_companions(files, names, is_image)
    ):
        _check_unpacked(files, is_image, request)
        return loose

    found: dict[Format, list[int]] = {}
    unknown: list[int] = []
    unsure = np.flatnonzero(~is_image & ~is_text)
    assumed = _known_formats(files, names, unsure.tolist())
    files.fetch_heads(np.setdiff1d(unsure, list(assumed)))
    for number in unsure.tolist():
        format = assumed.get(number) or _format_of(files[number])
        (found.setdefault(format, []) if format else unknown).append(number)
    named = np.flatnonzero(is_image).tolist()
    if not all(_ILLUSTRATION.search(names[number]) for number in named) or (named and not found):
        found[folder] = named + found.get(folder, [])
    sizes = {each: files.sizes[numbers].sum() for each, numbers in found.items()}
    if folder in found and sizes[folder] >= _IMAGES_ARE_DATA * sum(sizes.values()):
        _check_unpacked(files, is_image, request)
        return loose
    if folder in found and sizes[folder] < _IMAGES_ARE_NOT * sum(sizes.values()):
        del found[folder]
    failed = _failed_shards(files, names, unknown)
    unknown = [number for number in unknown if number not in failed]
    if request.skip_damaged and archive in found:  # it names those that it leaves out
        found[archive] += [n for n in unknown if names[n].lower().endswith(ARCHIVE_SUFFIXES)]
        unknown = [n for n in unknown if not names[n].lower().endswith(ARCHIVE_SUFFIXES)]
    logs = failed + _drop_companions(found, names, failed)

    if not found:
        if is_video.any():
            return loose
        if any(head(files[number]).startswith(_LFS_POINTER) for number in unknown[:100]):
            raise DataError(f"{request.source} holds Git LFS pointers, not data. Run: git lfs pull")
        refuse_by_name(files.take(sorted(unknown, key=lambda n: -files.sizes[n])[:100]))
        problem = "holds nothing that pixfeed can read" if files.sizes.any() else "is empty"
        formats = ", ".join(each.NAME for each in _FORMATS)
        raise DataError(f"{request.source} {problem}. Give one of these: {formats}.")
    if len(found) > 1:
        examples = " and ".join(names[numbers[0]] for numbers in found.values())
        raise DataError(
            f"{request.source} mixes formats ({examples}). Give the file, subfolder or glob that "
            "you want."
        )
    [(chosen, numbers)] = found.items()
    if chosen is folder:
        return loose
    plain = {names[number] for number in numbers}  # torchvision keeps both x and x.gz
    logs += (packed := [number for number in numbers if _unpacked_name(names[number]) in plain])
    kept = set(numbers) - set(packed)
    return Choice(chosen, sorted([*kept, *_empty_shards(files, numbers, unknown)]), logs)


def _images_have_companions(files: FileSet, names: list[str], is_image: NDArray[np.bool_]) -> bool:
    """Whether captions, a table or a trainer's caches show that the images are the data."""
    stems = {stem(name) for name, yes in zip(names, is_image.tolist(), strict=True) if yes}
    stems -= {each for each in stems if _ILLUSTRATION.search(f"{each}.png")}
    others = np.flatnonzero(~is_image).tolist()
    if any(stem(names[n]) in stems and names[n].endswith((".txt", ".caption")) for n in others):
        return True
    kinds = {posixpath.basename(names[number]).lower() for number in others}
    has_archives = any(name.endswith(ARCHIVE_SUFFIXES) for name in kinds)
    if not has_archives and stems and all(map(_IN_KOHYA_FOLDER.search, stems)):
        return True
    bare = set(map(posixpath.basename, stems))
    data = [n for n in others if not names[n].lower().endswith((*_TEXT, *_DOCUMENTS))]
    if len(stems) > 1 and all(names[n].endswith(".safetensors") for n in data):
        return True  # the weights that were trained on them
    owners = {number: _named_after(posixpath.basename(names[number]), bare) for number in data}
    owned = [number for number in data if owners[number]]
    for number in owned[:_PROBED_CACHES]:
        if is_trainer_cache(names[number]) or holds_latents(head(files[number])):
            return True
    # One or two arrays may each have a preview: train.npy and train.png.
    rows = {owner for owner in owners.values() if owner and not split_mentioned(owner)}
    if len(rows) > 1 and 2 * len(owned) > len(data):
        return True
    has_table = not kinds.isdisjoint(("metadata.csv", "metadata.jsonl", "metadata.parquet"))
    return has_table and len(stems) > 1 and not has_archives


def _named_after(name: str, stems: set[str]) -> str | None:
    """The longest stem that a name such as x.npz or x_sdxl.npz starts with."""
    starts = (name[: each.start()] for each in reversed(list(re.finditer(r"[-_.]", name))))
    return next((start for start in starts if start in stems), None)


def _check_unpacked(files: FileSet, is_image: NDArray[np.bool_], request: Request) -> None:
    """An archive beside the images is left out, which is only right if it has been unpacked."""
    large = files.sizes >= _IMAGES_ARE_NOT * files.sizes[is_image].sum()
    for file in files.take(np.flatnonzero(large & ~is_image)):
        is_other_split = request.split and split_mentioned(file.name) not in (None, request.split)
        if is_other_split or not file.name.lower().endswith(ARCHIVE_SUFFIXES):
            continue
        inside = first_images(head(file, 1 << 16))
        if inside and set(inside).isdisjoint(map(posixpath.basename, files.names)):
            raise DataError(
                f"{request.source} has loose images, and others in {file}, such as {inside[0]}. "
                "Unpack it, or give the file, subfolder or glob that you want."
            )


def _failed_shards(files: FileSet, names: list[str], unknown: list[int]) -> list[int]:
    """The tars without members that img2dataset leaves where every download failed."""
    logged = {name.removesuffix("_stats.json") for name in names if name.endswith("_stats.json")}
    small = [n for n in unknown if stem(names[n]) in logged and files.sizes[n] == _EMPTY_TAR]
    return [number for number in small if not any(files[number].read(0, _EMPTY_TAR))]


def _drop_companions(
    found: dict[Format, list[int]], names: list[str], failed: list[int]
) -> list[int]:
    """Takes out the files that only accompany those of another format, and returns them."""
    dropped: list[int] = []
    if len(found) > 1 and all("label" in names[number] for number in found.get(npy, ())):
        dropped += found.pop(npy, [])  # the other format finds its labels by itself
    stems = {stem(names[n]) for each in found if each is not parquet for n in found[each]}
    stems |= {stem(names[number]) for number in failed}
    if all(stem(names[number]) in stems for number in found.get(parquet, ())):
        dropped += found.pop(parquet, [])  # img2dataset's log of each shard
    return dropped


def _unpacked_name(name: str) -> str | None:
    rest, _, suffix = name.rpartition(".")
    return {"gz": rest, "bz2": rest, "xz": rest, "tgz": f"{rest}.tar"}.get(suffix)


def _known_formats(files: FileSet, names: list[str], numbers: list[int]) -> dict[int, Format]:
    """Those that need no request: of shards that have an index, and of img2dataset's logs."""
    packed = [number for number in numbers if names[number].lower().endswith((".tar", ".zip"))]
    logs = {f"{stem(names[number])}.parquet" for number in packed}
    known: dict[int, Format] = {number: parquet for number in numbers if names[number] in logs}
    return known | {number: archive for number in packed if is_indexed(files[number])}


def _format_of(file: File) -> Format | None:
    try:
        start = head(file)
        found = next((each for each in _FORMATS if each.recognises(start, file)), None)
        return None if found in images.FORMATS and is_disguised(file, start) else found
    except DamagedFileError:
        if file.name.lower().endswith(ARCHIVE_SUFFIXES):
            return archive  # which reports it, or leaves it out
        raise


def _empty_shards(files: FileSet, known: list[int], unknown: list[int]) -> list[int]:
    """Those unknown files that are named like the data. To skip one would lose rows in silence."""
    families = {_family(files.names[number]): number for number in known}
    alike = [number for number in unknown if _family(files.names[number]) in families]
    for number in alike:
        if files.sizes[number]:
            other = files.names[families[_family(files.names[number])]]
            problem = (
                f"{files[number]} is named like {other}, but does not start like it. If it is "
                "damaged, download or copy it again; if it is not data, leave it out with a glob."
            )
            remedy = "{skip_damaged} leaves it out too." * other.lower().endswith(ARCHIVE_SUFFIXES)
            raise DataError(Message(problem, remedy, skip_damaged=True))
    return alike


def _family(name: str) -> str:
    path = PurePosixPath(name.removesuffix(".gz"))
    return re.sub(r"\d+", "#", path.suffix or path.name)
