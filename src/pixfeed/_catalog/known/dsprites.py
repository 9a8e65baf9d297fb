"""dSprites."""

from pathlib import Path

import numpy as np

from pixfeed._catalog.columns import BinaryColumn
from pixfeed._catalog.known.card import Card, checked_size
from pixfeed._catalog.known.download import Remote
from pixfeed._catalog.known.location import Location
from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._dataset.table import Table
from pixfeed._formats.open import open as open_source
from pixfeed._util.arguments import flag
from pixfeed._util.errors import DataError

SPRITES = 737_280
FILE_NAMES = "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz", "dsprites.npz"

CARD = Card(
    "dsprites",
    {"train": SPRITES},
    "Apache-2.0 (that of its repository)",
    "Matthey, Higgins, Hassabis and Lerchner (2017), dSprites: Disentanglement testing Sprites "
    "dataset",
)
_REMOTE = Remote(
    FILE_NAMES[0],
    ("https://github.com/deepmind/dsprites-dataset/raw/master/",),
    "md5:7da33b31b13a06f4b04a70402ce90c2e",
)
_SHAPES = "square", "ellipse", "heart"


def dsprites(root: Path | None, split: str, *, download: bool = True) -> Dataset:
    CARD.check_split(split)
    allowed = flag("download", download)
    location = Location(
        CARD.name, root, ("dSprites", "dsprites-dataset", "dsprites-dataset-master")
    )
    path = location.first(*FILE_NAMES) or location.download([_REMOTE], allowed)[0]
    data = read_sprites(path, ["image", "latents_classes", "latents_values"])
    if data.fields["latents_classes"].shape != (6,):
        raise DataError(f"'latents_classes' in {path} lacks the six factors. Download it again.")
    table = table_of(data)
    shapes = ArrayColumn(table.values("latents_classes")[:, 1].astype(np.int64))
    return CARD.describe(data, split, _SHAPES, table.columns | {"label": shapes})


def read_sprites(path: Path, fields: list[str]) -> Dataset:
    table = table_of(checked_size(open_source(path, image="imgs", fields=fields), 64, 1))
    image = BinaryColumn(table.columns["image"], str(path))
    return Dataset(Table(table.columns | {"image": image}, table.origin))
