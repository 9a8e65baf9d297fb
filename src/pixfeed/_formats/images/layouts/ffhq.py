"""Folders that only part numbered images into thousands, as FFHQ's: 01000/01234.png."""

import re

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._formats.format import Request
from pixfeed._formats.images.samples import Samples
from pixfeed._formats.labels import number_names
from pixfeed._io.packed import Strings

NAME = "ffhq"

_KEY = re.compile(r"(?:.*/)?([0-9]{5})/(?:img)?([0-9]{5,8})")
_SIZE = 1000


def arrange(samples: Samples, request: Request) -> str | None:
    """The evidence is that each image's number gives that of its folder."""
    files, is_forced = samples.images["image"], request.layout == NAME
    if not (is_forced or all(map(_is_in_its_shard, samples.keys))):
        return None
    shards = {samples.folders[file] for file in files}
    if not is_forced and len(shards) < 2:
        return None
    for file in files:
        samples.folders[file] = samples.folders[file].rpartition("/")[0]
    return f"Folders such as {min(shards)} only part the images, and are no classes."


def _is_in_its_shard(key: str) -> bool:
    found = _KEY.fullmatch(key)
    if not found:
        return False
    shard = int(found[2]) // _SIZE
    return int(found[1]) == (shard if "/img" in key else shard * _SIZE)  # StyleGAN's tool, or FFHQ


def numbers(names: Strings) -> ArrayColumn:
    """The number of each image's folder, which earlier versions took for its label."""
    folders = (name.rpartition("/")[0].rpartition("/")[2] for name in names)
    return ArrayColumn(number_names(folders)[0])
