"""img2dataset's `files` output, whose numbered folders are shards."""

import re

from pixfeed._formats.format import Request
from pixfeed._formats.images.samples import Samples

NAME = "img2dataset"

_SHARD = re.compile(r"(?:.*/)?[0-9]+")
_KEY = re.compile(r"(?:.*/)?([0-9]{5,})/\1([0-9]+)")
_KEY_DIGITS = 4  # after the shard's, unless the size of shards was changed


def arrange(samples: Samples, request: Request) -> str | None:
    """The evidence is a shard's log, or keys that start with the number of their shard."""
    files, paths = samples.images["image"], samples.paths
    is_sharded = _SHARD.fullmatch(samples.folders[files[0]]) is not None
    logs = _logs(samples) if is_sharded or samples.archives else set()
    samples.account_for(logs)
    shards = {samples.folders[file] for file in files} if is_sharded else set()
    if not shards or not all(map(_SHARD.fullmatch, shards)):
        return None
    has_sidecars = any(paths[file].endswith((".json", ".txt")) for file in samples.others)
    keys = map(_KEY.fullmatch, samples.keys)
    has_keys = all(key and (has_sidecars or len(key[2]) == _KEY_DIGITS) for key in keys)
    if not (logs or has_keys or request.layout == NAME):
        return None
    samples.folders = [
        each.rpartition("/")[0] if each in shards else each for each in samples.folders
    ]
    return f"Folders such as {min(shards)} are img2dataset's shards, and no classes."


def _logs(samples: Samples) -> set[int]:
    """Each shard's counts, and its table of all downloads, the failed ones too."""
    suffixes = "_stats.json", ".parquet"
    names = {f: samples.paths[f] for f in samples.others if samples.paths[f].endswith(suffixes)}
    if not names:
        return set()
    shards = {file: re.sub(r"(_stats\.json|\.parquet)$", "", name) for file, name in names.items()}
    known = {shards[file] for file, name in names.items() if name.endswith(".json")}
    known |= {folder for folder in set(samples.folders) if re.search("[0-9]{5}$", folder)}
    return {file for file, shard in shards.items() if shard in known and _SHARD.fullmatch(shard)}
