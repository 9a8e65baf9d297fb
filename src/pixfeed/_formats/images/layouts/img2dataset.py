"""img2dataset's `files` output, whose numbered folders are shards."""

import re

from pixfeed._formats.format import Request
from pixfeed._formats.images.samples import Samples

NAME = "img2dataset"

_SHARD = re.compile(r"(?:.*/)?([0-9]{5,})")
_LOG = re.compile(rf"{_SHARD.pattern}(\.parquet|_stats\.json)")


def arrange(samples: Samples, request: Request) -> str | None:
    """The evidence is a shard's log, or keys that start with the number of their shard."""
    files, paths = samples.images["image"], samples.paths
    if not _SHARD.fullmatch(samples.folders[files[0]]):
        return None
    shards = {samples.folders[file] for file in files}
    if not all(map(_SHARD.fullmatch, shards)):
        return None
    logs = {file for file in samples.others if _LOG.fullmatch(paths[file])}
    has_keys = bool(samples.others) and all(map(_is_key, samples.keys))
    if not (logs or has_keys or request.layout == NAME):
        return None
    samples.account_for(logs)
    samples.folders = [
        each.rpartition("/")[0] if each in shards else each for each in samples.folders
    ]
    return f"Folders such as {min(shards)} are img2dataset's shards, and no classes."


def _is_key(key: str) -> bool:
    *_, shard, name = key.split("/")
    return name.isdecimal() and name.startswith(shard) and len(name) > len(shard)
