"""Flickr-Faces-HQ."""

from pathlib import Path

from pixfeed._catalog.known.card import Card
from pixfeed._catalog.known.location import Location
from pixfeed._catalog.known.numbered import open_numbered, select_split
from pixfeed._dataset.dataset import Dataset
from pixfeed._util.arguments import whole_number

_URL = "https://github.com/NVlabs/ffhq-dataset"
CARD = Card(
    "ffhq",
    {"train": 60_000, "valid": 10_000, "all": 70_000},
    "CC BY-NC-SA 4.0, and each image's own; not to be used for face recognition",
    "Karras, Laine and Aila (2019), A Style-Based Generator Architecture for Generative "
    "Adversarial Networks",
)
_EDITIONS = {1024: "images1024x1024", 128: "thumbnails128x128"}
_NUMBERS = {"train": (0, 60_000), "valid": (60_000, 70_000), "all": (0, 2**62)}


def ffhq(root: Path | None, split: str, *, size: int | None = None) -> Dataset:
    CARD.check_split(split)
    if size is not None and whole_number("size", size) not in _EDITIONS:
        raise ValueError(f"size must be 1024 or 128, not {size}. For others, call data.resize.")
    location = Location(CARD.name, root, ("FFHQ", "ffhq-dataset"))
    stems = [stem for side, stem in _EDITIONS.items() if size in (None, side)]
    path = next(filter(None, (location.first(f"{stem}/", f"{stem}.zip") for stem in stems)), None)
    if path is None and (size is None or location.root.name in stems):
        # The root may be the folder of images itself: flat, or with a subfolder for each 1,000.
        first = location.first("00000.png", "00000/")
        path = first and first.parent
    if path is None:
        raise location.missing_error(f"the folder {' or '.join(stems)}", _URL)
    data, numbers = open_numbered(path)
    start, stop = _NUMBERS[split]
    chosen = (start <= numbers) & (numbers < stop)
    return CARD.describe(select_split(data, numbers, chosen, split), split)
