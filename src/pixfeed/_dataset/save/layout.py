"""What the writer and the reader of a saved dataset agree on. See docs/reference/saving.md."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pixfeed._util.digest import digest

VERSION = 1
MANIFEST, INDEX = "pixfeed.json", "index.safetensors"
MARK = {"format": "pixfeed"}  # in the manifest, and in the metadata of each file

_SHARD = re.compile(r"(shard|captions-\d+)-\d+\.safetensors")


def is_own_file(name: str) -> bool:
    return name in (MANIFEST, INDEX) or _SHARD.fullmatch(name) is not None


def checksum(manifest: Mapping[str, Any]) -> str:
    """Of all else in the manifest, which has the index's, which has those of all rows."""
    return digest(json.dumps({key: value for key, value in manifest.items() if key != "checksum"}))
