"""Which rows of a store each view of a source uses, so that the others can be pruned.

A `.used` file beside the shards has the digests of a view's rows. It also saves hashing them again.
"""

import contextlib
import functools
import os
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.encode.digests import RowDigests, row_digests
from pixfeed._dataset.encode.texts import several_captions
from pixfeed._dataset.table import Table
from pixfeed._io.cache_folder import CannotStoreError, cache_folder, stored
from pixfeed._io.keyed_store import KeyedStore, Keys, positions, remove_with_note
from pixfeed._transforms.spec import Kind, Rows
from pixfeed._util.digest import digest

_NO_KEYS = np.zeros((0, 2), np.uint64)


class Use(NamedTuple):
    source: str
    digests: RowDigests


class Unused(NamedTuple):
    """The rows of a store that a source had, and no longer has."""

    name: str  # of the store, as an entry of the cache
    rows: int
    size: int


def used_keys(store: KeyedStore, source: str, column: Column, version: str, rows: Rows) -> Keys:
    """The keys of these rows. It records that `source` uses them."""
    source = _absolute(source)
    path = store.path / f"{digest(source, column.fingerprint(), version, rows)}.used"
    make = functools.cache(lambda: Use(source, row_digests(column, rows)))
    if (use := _read(path)) is None:
        with contextlib.suppress(CannotStoreError):  # a read-only cache may have all rows
            stored(str(path), lambda out: _write(out, make()), is_valid=lambda p: bool(_read(p)))
            path.with_suffix(".used.lock").unlink(missing_ok=True)
        use = _read(path) or make()
    return use.digests.prepared


def prune_unused(source: str, tables: Iterable[Table], dry_run: bool) -> Iterator[Unused]:
    """Drops what was encoded of rows that have left `source`, unless another source uses them."""
    source = _absolute(source)
    present = np.concatenate([_NO_KEYS, *(keys for table in tables for keys in _originals(table))])
    for folder in sorted({path.parent for path in cache_folder().glob("latents/*/*.used")}):
        store, stale = KeyedStore(folder, {}), {}
        kept, gone = [_NO_KEYS], [_NO_KEYS]
        for path in folder.glob("*.used"):
            if (use := _read(path)) is None:
                continue
            stays = positions(use.digests.originals, present) >= 0
            # A use that shares no row with the source was made of something else, such as a map.
            if use.source == source and stays.any() and not stays.all():
                stale[path] = RowDigests(*(keys[stays] for keys in use.digests))
                gone.append(use.digests.prepared[~stays])
            kept.append(stale.get(path, use.digests).prepared)
        keys = np.concatenate(gone)
        keys = np.unique(keys[positions(keys, np.concatenate(kept)) < 0], axis=0)
        found = [(s, np.flatnonzero(positions(s.keys, keys) >= 0)) for s in store.shards()]
        rows, size = sum(len(at) for _, at in found), sum(s.bytes_of(at) for s, at in found)
        if stale and not dry_run:
            store.drop(keys)
            _replace(stale, folder, source)
        if rows:
            yield Unused(f"latents/{folder.name}", rows, size)


def _replace(stale: dict[Path, RowDigests], folder: Path, source: str) -> None:
    """One use for all that remains of several."""
    originals, prepared = map(np.concatenate, zip(*stale.values(), strict=True))
    first = positions(prepared, prepared) == np.arange(len(prepared))
    use = Use(source, RowDigests(originals[first], prepared[first]))
    new = stored(str(folder / f"{uuid.uuid4().hex}.used"), lambda out: _write(out, use))
    for path in *stale, new.with_suffix(".used.lock"):
        remove_with_note(path)


def _originals(table: Table) -> Iterator[Keys]:
    rows = np.unique(table.selection.all_rows())
    for column in table.columns.values():
        if column.spec.kind != Kind.LATENT:
            yield row_digests(column, rows).originals
        if column.spec.dtype.hasobject and len(captions := several_captions(column, rows)[1]):
            yield row_digests(captions, np.arange(len(captions), dtype=np.int64)).originals


def _absolute(source: str) -> str:
    return os.path.abspath(source) if os.path.exists(source) else source


def _read(path: Path) -> Use | None:
    """None if it is absent or damaged. The archive has checksums."""
    try:
        with path.open("rb") as stream, np.load(stream) as arrays:
            return Use(str(arrays["source"]), RowDigests(arrays["originals"], arrays["prepared"]))
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
        return None


def _write(out: object, use: Use) -> None:
    np.savez(out, source=use.source, **use.digests._asdict())  # type: ignore[arg-type]
