"""Tells which kind of cache a source is. The form of its latents is the user's to say."""

import dataclasses
import re

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.table import Table
from pixfeed._formats.arrays import npy, npz, safetensors
from pixfeed._formats.detect import read_files
from pixfeed._formats.format import Request
from pixfeed._formats.latents.arrays import UNNAMED, Listing
from pixfeed._formats.latents.column import TrainerLatentColumn
from pixfeed._formats.latents.companions import EMPTY_CONTEXT
from pixfeed._formats.latents.files import MAIN_KEYS, MIRRORED, is_sized, main_keys, read_per_file
from pixfeed._formats.splits import choose_split, split_mentioned
from pixfeed._formats.unused import one_warning
from pixfeed._io.files import File, FileSet
from pixfeed._io.listing import natural_key
from pixfeed._io.packed import Strings
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import DataError, Message, warn

_ARRAYS = ".npy", ".npz", ".safetensors"
_COMPANION = re.compile(
    rf"_te(_outputs)?\.\w+$|labels/[^/]+\.npy$|(^|/){re.escape(EMPTY_CONTEXT)}$"
)
_REPA_LATENTS, _REPA_PIXELS = "vae-sd/", "images/"


def read_latents(files: FileSet, request: Request) -> Table:
    names = list(files.names)
    if any(name.startswith(_REPA_LATENTS) for name in names):
        return _read_repa(files, request)
    numbers = _latent_files(names)
    if not numbers or npy.is_moments(names[numbers[0]]):
        return as_latents(read_files(files, for_arrays(request, 4)), request)
    listing = _listing(files[numbers[0]])
    key = next(iter(main_keys(listing, request)), None)
    shape = listing[key][0] if key else max((s for s, _ in listing.values()), key=len, default=())
    if not _is_one_row(names[numbers[0]], shape, len(numbers), request):
        key = None if names[numbers[0]].endswith(".npy") else key
        shards = files.take([n for n, name in enumerate(names) if not name.endswith("_stats.pt")])
        asked = dataclasses.replace(for_arrays(request, len(shape)), image=request.image or key)
        return as_latents(read_files(shards, asked), request)
    elsewhere = _other_splits([names[number] for number in numbers], request)
    numbers = [n for n in numbers if not names[n].startswith(elsewhere)]
    latents = files.take([n for n in numbers if "/" in names[n] or request.split is None])
    table = read_per_file(
        latents, files, [n for n in names if not n.startswith(elsewhere)], request
    )
    if table.origin.warnings:
        warn(one_warning(request.source, table.origin.warnings))
    return table


def for_arrays(request: Request, axes: int) -> Request:
    """Trainers keep their channels first. The mirrors are a field at first."""
    usual = "NCTHW" if axes == 5 else "NCHW"
    mirrors = (key + end for key in (request.image, *MAIN_KEYS) if key for end in MIRRORED)
    fields = request.fields and (*request.fields, *mirrors)
    return dataclasses.replace(request, axes=request.axes or usual, fields=fields)


def as_latents(table: Table, request: Request) -> Table:
    """For a table that has read the latents, and any mirrors, as images."""
    assert request.latents is not None
    columns = dict(table.columns)
    if columns["image"].spec.kind == Kind.LATENT:  # EDM2's files, which say their form
        if request.latents != "mean-std":
            problem = f"{request.source} holds means and deviations."
            raise DataError(Message(problem, "Give {latents}.", latents="mean-std"))
        return table
    if columns["image"].spec.dtype == np.uint8:
        problem = f"{request.source} holds images, and no latents that were cached of them."
        raise DataError(Message(problem, "Give the folder of the cache, or leave {latents} out."))
    mirrors: list[Column] = [columns["image"]]
    for name in [name for name in columns if name.endswith(MIRRORED)]:
        if columns[name].spec[:2] == mirrors[0].spec[:2] and len(mirrors) == 1:
            mirrors.append(columns.pop(name))
    columns["image"] = TrainerLatentColumn(mirrors, request.latents, request.source)
    return table.replace(columns=columns)


def _latent_files(names: list[str]) -> list[int]:
    """In natural order, and without the files that accompany them."""
    arrays = {name for name in names if name.endswith(_ARRAYS) and not _COMPANION.search(name)}
    arrays -= {
        n for n in arrays if (it := re.fullmatch(r"(.+)_\d+\.npy", n)) and f"{it[1]}.npy" in arrays
    }
    numbers = [number for number, name in enumerate(names) if name in arrays]
    return sorted(numbers, key=lambda number: natural_key(names[number]))


def _listing(file: File) -> Listing:
    if file.name.endswith(".npy"):
        arrays = {UNNAMED: npy.array_in(file)}
    else:
        arrays = (npz if file.name.endswith(".npz") else safetensors).arrays_in(file)
    return {key: (each.shape, each.dtype.name) for key, each in arrays.items()}


def _is_one_row(name: str, shape: tuple[int, ...], count: int, request: Request) -> bool:
    if request.axes is not None:
        return "N" not in request.axes.upper()
    is_batch_of_one = len(shape) == 4 and shape[0] == 1 and count > 1 and name.endswith(".npy")
    return is_sized(name) or len(shape) == 3 or is_batch_of_one


def _other_splits(names: list[str], request: Request) -> tuple[str, ...]:
    """The top folders that hold other splits than the requested one, each with its slash."""
    tops = {name.partition("/")[0] if "/" in name else "" for name in names}
    splits = {top: None if top[:1].isdigit() else split_mentioned(top) for top in tops}
    if request.split is None and None in splits.values():
        return ()
    chosen = choose_split(set(splits.values()), request)
    return tuple(f"{top}/" for top, split in splits.items() if split != chosen)


def _read_repa(files: FileSet, request: Request) -> Table:
    """Its teacher needs each latent's image, which becomes the field "pixels"."""
    table = read_latents(_below(files, _REPA_LATENTS), request)
    images = _below(files, _REPA_PIXELS)
    if not (len(images) and request.wants("pixels")):
        return table
    pixels = read_files(images, dataclasses.replace(request, fields=("image",), latents=None))
    ours, theirs = (
        [re.findall(r"\d+", name)[-1:] for name in each.origin.names or ()]
        for each in (table, pixels)
    )
    if ours != theirs or not ours:
        problem = f"The images and the latents of {request.source} are not numbered alike."
        raise DataError(Message(problem, "Encode them again, or open only {}.", _REPA_LATENTS))
    return table.replace(columns=table.columns | {"pixels": pixels.columns["image"]})


def _below(files: FileSet, folder: str) -> FileSet:
    inside = files.take([n for n, name in enumerate(files.names) if name.startswith(folder)])
    names = Strings.of(name.removeprefix(folder) for name in inside.names)
    return dataclasses.replace(inside, root=f"{files.root}/{folder.rstrip('/')}", names=names)
