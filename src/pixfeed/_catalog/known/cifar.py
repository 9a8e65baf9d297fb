"""CIFAR-10 and CIFAR-100."""

from pathlib import Path
from typing import NamedTuple

from pixfeed._catalog.known.card import Card
from pixfeed._catalog.known.download import Remote
from pixfeed._catalog.known.location import Location
from pixfeed._dataset.dataset import Dataset
from pixfeed._formats.open import open as open_source
from pixfeed._util.arguments import flag
from pixfeed._util.errors import DataError

_BASE = "https://www.cs.toronto.edu/~kriz/"
_LICENSE = f"see {_BASE}"
_CITATION = "Krizhevsky (2009), Learning Multiple Layers of Features from Tiny Images"
ROWS = {"train": 50_000, "test": 10_000}
CIFAR10_CLASSES = (
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
)


class _Edition(NamedTuple):
    card: Card
    stem: str
    batches: dict[str, str]  # a glob for each split
    python: str  # the folders in the two archives
    binary: str
    remote: Remote  # the binary version, which needs no unpickling


_TEN = _Edition(
    Card("cifar10", ROWS, _LICENSE, _CITATION),
    "cifar-10",
    {"train": "data_batch_[0-9]", "test": "test_batch"},
    "cifar-10-batches-py",
    "cifar-10-batches-bin",
    Remote(
        "cifar-10-binary.tar.gz",
        (_BASE,),
        "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        170052171,
    ),
)
_HUNDRED = _Edition(
    Card("cifar100", ROWS, _LICENSE, _CITATION),
    "cifar-100",
    {"train": "train", "test": "test"},
    "cifar-100-python",
    "cifar-100-binary",
    Remote(
        "cifar-100-binary.tar.gz",
        (_BASE,),
        "sha256:58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        168513733,
    ),
)
CARDS = _TEN.card, _HUNDRED.card


def cifar10(root: Path | None, split: str, *, download: bool = True) -> Dataset:
    data = open_source(_files(_TEN, root, split, flag("download", download)), split)
    return _TEN.card.describe(data, split, data.classes or CIFAR10_CLASSES)


def cifar100(
    root: Path | None, split: str, *, coarse: bool = False, download: bool = True
) -> Dataset:
    label = "coarse_labels" if flag("coarse", coarse) else "fine_labels"
    files = _files(_HUNDRED, root, split, flag("download", download))
    return _HUNDRED.card.describe(open_source(files, split, label=label), split)


def find_cifar10(root: Path, split: str) -> list[Path]:
    """The split's batches or their archive, if they are there."""
    return _find(_TEN, _location(_TEN, root), split)


def _files(edition: _Edition, root: Path | None, split: str, download: bool) -> list[Path]:
    edition.card.check_split(split)
    location = _location(edition, root)
    return _find(edition, location, split) or location.download([edition.remote], download)


def _location(edition: _Edition, root: Path | None) -> Location:
    name, stem = edition.card.name, edition.stem
    return Location(name, root, (name.upper(), stem, stem.upper(), "datasets"))


def _find(edition: _Edition, location: Location, split: str) -> list[Path]:
    _, stem, batches, python, binary, remote = edition
    found = location.matches(
        *(f"{folder}{batches[split]}.bin" for folder in (f"{binary}/", "")),
        *(f"{folder}{batches[split]}" for folder in (f"{python}/", f"{python}-target/*/", "")),
        *(remote.name, f"{stem}-python.tar.gz"),
        *(f"{python}.tar.gz", f"{python}-target_archive"),  # as Keras renames it
    )
    paths = next(found, [])
    for number, path in enumerate(paths, 1):
        if path.stem.startswith("data_batch_") and path.stem != (name := f"data_batch_{number}"):
            raise DataError(
                f"{path.with_stem(name)} is missing, which would shift all later rows. Restore it "
                f"from {_BASE}."
            )
    return paths
