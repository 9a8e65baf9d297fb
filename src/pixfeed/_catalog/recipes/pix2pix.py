"""The pairs of "Image-to-Image Translation with Conditional Adversarial Networks" (2017)."""

from pathlib import Path

from pixfeed._catalog.columns import HalfColumn
from pixfeed._catalog.recipes import originals
from pixfeed._dataset.columns.text import TextColumn
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._formats.open import open as open_source
from pixfeed._image.resizing import Resizing
from pixfeed._io.packed import Strings
from pixfeed._transforms.base import Transform
from pixfeed._transforms.crop import RandomCrop
from pixfeed._util.arguments import whole_number


def _custom(
    root: Path | None,
    split: str,
    *,
    size: int = 256,
    load_size: int | None = None,
    random_flip: bool = True,
) -> originals.Built:
    side, transforms = resize_and_crop(size, load_size, random_flip, split)
    folder = originals.split_folder(originals.required_root(root, "train/ and val/"), split)
    table, resizing = table_of(open_with_paths(folder)), Resizing.of(side, "stretch", "bicubic")
    image, path = table.columns["image"], table.columns["path"]
    halves = {name: HalfColumn(image, resizing, right=name == "B") for name in "AB"}
    data = Dataset(table.replace(columns=halves | {"A_paths": path, "B_paths": path}))
    return data, {"batch_size": 1, "transforms": transforms, "channels_first": True}


def open_with_paths(folder: Path) -> Dataset:
    """The original's scripts name their results after the field `path`."""
    data = open_source(folder, layout="plain", fields=["image"], plain_convert=True)
    table, paths = table_of(data), TextColumn(Strings.of(data.names[:].tolist()))
    return Dataset(table.replace(columns=table.columns | {"path": paths}))


def resize_and_crop(
    size: int, load_size: int | None, random_flip: bool, split: str
) -> tuple[int, list[Transform]]:
    """The side that images are stretched to, and the transforms that follow."""
    size = whole_number("size", size, 1)
    side = size * 286 // 256 if load_size is None else whole_number("load_size", load_size, size)
    transforms: list[Transform] = [*originals.flips(random_flip, split), originals.to_floats()]
    if split != "train":
        return size, transforms
    return side, [RandomCrop(size), *transforms]


RECIPES = {"custom": _custom}
