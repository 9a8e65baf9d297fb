"""Lists a source, on a disk or behind URLs."""

from collections.abc import Mapping, Sequence
from typing import Any

from pixfeed._io.listing import Listing, list_files
from pixfeed._io.urls import Url, is_url, shown
from pixfeed._util.errors import DataError


def list_source(patterns: Sequence[str], storage_options: Mapping[str, Any]) -> Listing:
    patterns = [each[len("file://") :] if each.startswith("file://") else each for each in patterns]
    kinds = {Url.parse(each).scheme if is_url(each) else None: each for each in patterns}
    if len(kinds) > 1:
        first, second, *_ = map(shown, kinds.values())
        raise DataError(f"{first} and {second} are in different kinds of storage. Copy one over.")
    if None in kinds:
        return list_files(patterns)
    from pixfeed._io.remote.listing import list_urls

    return list_urls(patterns, storage_options)
