"""Downsampled ImageNet, which is two datasets: likelihoods on them cannot be compared."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from pixfeed._catalog.known.card import Card, checked_size
from pixfeed._catalog.known.location import Location
from pixfeed._dataset.dataset import Dataset
from pixfeed._formats.images.table import read_list
from pixfeed._formats.open import open as open_source
from pixfeed._io.compressed import BLOCK, damaged, store_expansion
from pixfeed._io.files import File
from pixfeed._io.listing import natural_key
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError
from pixfeed._util.progress import progress

ROWS = {
    "oord": {"train": 1_281_149, "valid": 49_999},
    "chrabaszcz": {"train": 1_281_167, "valid": 50_000},
}

_URL = "https://image-net.org"
_LICENSE = f"ImageNet's terms; see {_URL}"
_CITATIONS = {
    "oord": "van den Oord, Kalchbrenner and Kavukcuoglu (2016), Pixel Recurrent Neural Networks",
    "chrabaszcz": "Chrabaszcz, Loshchilov and Hutter (2017), A Downsampled Variant of ImageNet as "
    "an Alternative to the CIFAR datasets",
}
CARDS = {
    (edition, side): Card(f"imagenet{side}-{edition}", ROWS[edition], _LICENSE, citation)
    for edition, citation in _CITATIONS.items()
    for side in (32, 64)
}
_BATCH = re.compile(r"(train_data_batch_\d+|val_data)(\.npz)?")


def oord(side: int, root: Path | None, split: str) -> Dataset:
    """Tars of PNGs, with no labels."""
    card = _card("oord", side, split)
    if not (paths := _oord_files(side, root, split)):
        _refuse_other_edition(card.name, "chrabaszcz", _chrabaszcz_files, side, root)
        raise _location("oord", side, root).missing_error(f"{split}_{side}x{side}.tar", _URL)
    return card.describe(checked_size(open_source(paths, fields=["image"]), side), split)


def chrabaszcz(side: int, root: Path | None, split: str) -> Dataset:
    """Batches of arrays, whose labels are stored from 1."""
    card, location = _card("chrabaszcz", side, split), _location("chrabaszcz", side, root)
    paths = _chrabaszcz_files(side, root, split)
    parts = ("_part1", "_part2") if (side, split) == (64, "train") else ("",)
    zips = [f"Imagenet{side}_{split.removesuffix('id')}{part}_npz.zip" for part in parts]
    if not paths:
        _refuse_other_edition(card.name, "oord", _oord_files, side, root)
        raise location.missing_error(" and ".join(zips), _URL)
    found_names = " ".join(
        path.name if path.suffix == ".zip" else path.parent.name for path in paths
    )
    missing = [name for name, part in zip(zips, parts, strict=True) if part not in found_names]
    if len(missing) == 1:
        raise location.missing_error(missing[0], _URL, "The other part is only half of the split")

    batches = _unpacked(paths) if paths[0].suffix == ".zip" else paths
    batches = sorted(batches, key=lambda path: natural_key(path.name))
    for number, path in enumerate(batches if split == "train" else (), 1):
        if path.stem != f"train_data_batch_{number}":
            raise DataError(
                f"Expected train_data_batch_{number}, but the next batch is {path}. Restore the "
                "missing batch, or remove the second copy."
            )
    data = open_source(batches, fields=["image", "label"], label_offset=-1)
    return card.describe(checked_size(data, side), split, _classes(location))


def _card(edition: str, side: int, split: str) -> Card:
    card = CARDS[edition, side]
    card.check_split(split)
    return card


def _location(edition: str, side: int, root: Path | None) -> Location:
    folders = f"imagenet{side}", f"Imagenet{side}", f"ImageNet{side}", "downsampled_imagenet"
    return Location(f"imagenet{side}-{edition}", root, folders)


def _oord_files(side: int, root: Path | None, split: str) -> list[Path]:
    stem = f"{split}_{side}x{side}"
    return next(_location("oord", side, root).matches(f"{stem}.tar", f"{stem}/"), [])


def _chrabaszcz_files(side: int, root: Path | None, split: str) -> list[Path]:
    stem = f"Imagenet{side}_{split.removesuffix('id')}"
    batch = "train_data_batch_*[0-9]" if split == "train" else "val_data"
    folders = f"{stem}*/", f"{stem}*/{stem}*/", ""
    patterns = [f"{folder}{batch}{end}" for folder in folders for end in (".npz", "")]
    zips = f"{stem}*_npz.zip", f"{stem}*.zip"
    return next(_location("chrabaszcz", side, root).matches(*patterns, *zips), [])


def _refuse_other_edition(
    name: str,
    other: str,
    find: Callable[[int, Path | None, str], list[Path]],
    side: int,
    root: Path | None,
) -> None:
    if root and (paths := find(side, root, "train") or find(side, root, "valid")):
        raise DataError(
            f"{root} lacks the files of {name}; {paths[0]} belongs to the other edition of "
            f"downsampled ImageNet, whose images differ. Load 'imagenet{side}-{other}' if you "
            "mean that one, or give another root."
        )


def _classes(location: Location) -> list[str] | None:
    """The batches have no class names, but ImageNet's map_clsloc.txt may be next to them."""
    if (path := location.first("map_clsloc.txt")) is None:
        return None
    file = File.at(path)
    rows = read_list(file.read(0, BLOCK), str(file), ["synset", "label", "name"]).rows
    if [row[1:-1] for row in rows] != [[str(label)] for label in range(1, 1001)]:
        raise DataError(
            f"{path} does not name the labels 1 to 1000 in order. Replace or remove it."
        )
    return [name for _, _, name in rows]


def _unpacked(archives: list[Path]) -> list[Path]:
    """The batches of these zips, expanded into one folder of the cache."""
    files = [File.at(path) for path in archives]
    key, paths = digest(*(file.source_version() for file in files)), []
    for file in files:
        try:
            with file.open() as stream, zipfile.ZipFile(stream) as archive:
                members = [(name, name.rpartition("/")[2]) for name in archive.namelist()]
                members = [(name, base) for name, base in members if _BATCH.fullmatch(base)]
                for name, base in members:
                    blocks = _blocks(archive, name, f"{name} in {file}")
                    paths.append(Path(store_expansion(f"{key}/{base}", str(file), blocks).path))
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise damaged(str(file), error) from error
        if not members:
            raise DataError(f"{file} holds no batches of ImageNet. Download it again.")
    return paths


def _blocks(archive: zipfile.ZipFile, name: str, description: str) -> Iterator[bytes]:
    size = archive.getinfo(name).file_size
    with archive.open(name) as member, progress(f"Expanding {description}", size) as advance:
        while block := member.read(BLOCK):
            yield block
            advance(len(block))
