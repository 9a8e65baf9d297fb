"""Copies the indexes of a source's shards into a folder, for other machines."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pixfeed._formats.detect import choose_format
from pixfeed._formats.format import USUAL_MASKS, Request
from pixfeed._formats.images import archive
from pixfeed._formats.images.shards.shipped import ship
from pixfeed._formats.images.shards.store import Shards
from pixfeed._image.decoding import Decoding
from pixfeed._io.sources import list_source
from pixfeed._io.urls import shown
from pixfeed._util.errors import DataError


class Shipment(NamedTuple):
    shards: int
    size: int  # of their indexes, in bytes


def ship_indexes(paths: Sequence[str], folder: Path, options: Mapping[str, Any]) -> Shipment:
    """`options` are those of `pf.open` that concern the indexing. Damaged shards get no index."""
    request = Request(
        shown(paths[0]), None, None, None, None, USUAL_MASKS, None, Decoding(), **options
    )
    files = list_source(paths, request.storage_options).files
    format, chosen, _ = choose_format(files, request)
    if format is not archive:
        raise DataError(
            f"{request.source} is {format.NAME}, and only the indexes of tars and zips can be "
            "shipped. Leave --to out."
        )
    shards, sizes = Shards(files.take(list(chosen)), files.take([]), request), []
    shards.prepare()
    folder.mkdir(parents=True, exist_ok=True)
    for number, shard in enumerate(shards.archives.given):
        if not (index := shards.index(number)).summary["damage"]:
            sizes.append(ship(shard, index, folder))
    return Shipment(len(sizes), sum(sizes))
