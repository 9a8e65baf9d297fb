"""Which rows of a store each view of a source uses, so that the others can be pruned.

A `.used` file beside the shards has the digests of a view's rows. It also saves hashing them again.
"""

import contextlib
import functools
import os
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.encode.digests import RowDigests, row_digests
from pixfeed._dataset.encode.texts import several_captions
from pixfeed._dataset.table import Origin, Table
from pixfeed._io.cache_folder import CannotStoreError, cache_folder, stored
from pixfeed._io.keyed_store import KeyedStore, Keys, positions, remove_with_note
from pixfeed._io.locks import lock_path
from pixfeed._transforms.spec import Kind, Rows
from pixfeed._util.digest import digest, evenly_spaced
from pixfeed._util.errors import warn

_SAMPLED_ROWS = 8
_NO_KEYS = np.zeros((0, 2), np.uint64)


class User(NamedTuple):
    """A source, and the options that it was opened with. Pruning must open it in the same way."""

    source: str
    options: str

    @classmethod
    def of(cls, origin: Origin, is_mapped: bool = False) -> "User":
        source = os.path.abspath(origin.source) if os.path.exists(origin.source) else origin.source
        if is_mapped or origin.options is None:  # no command gives these rows again
            return cls("", "")
        return cls(source, origin.options)


class Use(NamedTuple):
    user: User
    digests: RowDigests


class Unused(NamedTuple):
    """The rows of a store that a source had, and no longer has."""

    name: str  # of the store, as an entry of the cache
    rows: int
    size: int


def use_name(user: User, column: Column, version: str, rows: Rows) -> str:
    """That of the file which has the keys of these rows."""
    identity = digest(*user, column.fingerprint(), version, rows)
    if column.runs_user_code:  # other rows, or an edited function, may have the same key
        sample = rows[evenly_spaced(len(rows), _SAMPLED_ROWS)]
        identity = digest(identity, row_digests(column, sample).prepared)
    return f"{identity}.used"


def used_keys(path: Path, user: User, column: Column, rows: Rows) -> Keys:
    """The keys of these rows. It records in `path` who uses them."""
    make = functools.cache(lambda: Use(user, row_digests(column, rows)))
    if (use := _read(path)) is None:
        with contextlib.suppress(CannotStoreError):  # a read-only cache may have all rows
            stored(str(path), lambda o: _write(o, path, make()), is_valid=lambda p: bool(_read(p)))
            lock_path(path).unlink(missing_ok=True)
        use = _read(path) or make()
    return use.digests.prepared


def prune_unused(tables: Sequence[Table], dry_run: bool) -> Iterator[Unused]:
    """Drops what was encoded of rows that have left a source, unless another source uses them.

    `tables` are its splits.
    """
    user, others = User.of(tables[0].origin), set()
    present = np.concatenate([_NO_KEYS, *(keys for table in tables for keys in _originals(table))])
    for folder in sorted({path.parent for path in cache_folder().glob("latents/*/*.used")}):
        store, stale = KeyedStore(folder, {}), {}
        kept, gone = [_NO_KEYS], [_NO_KEYS]
        for path in folder.glob("*.used"):
            if (use := _read(path)) is None:
                continue
            stays = positions(use.digests.originals, present) >= 0
            if use.user.source == user.source and use.user != user:
                others.add(use.user.options or "no options")
            # A use that shares no row with the source was made of something else, such as clips.
            if user.source and use.user == user and stays.any() and not stays.all():
                stale[path] = RowDigests(*(keys[stays] for keys in use.digests))
                gone.append(use.digests.prepared[~stays])
            kept.append(stale.get(path, use.digests).prepared)
        keys = np.concatenate(gone)
        keys = np.unique(keys[positions(keys, np.concatenate(kept)) < 0], axis=0)
        found = [(s, np.flatnonzero(positions(s.keys, keys) >= 0)) for s in store.shards()]
        rows, size = sum(len(at) for _, at in found), sum(s.bytes_of(at) for s, at in found)
        if stale and not dry_run:
            store.drop(keys)
            _replace(stale, folder, user)
        if rows:
            yield Unused(f"latents/{folder.name}", rows, size)
    for options in sorted(others):
        warn(f"What was encoded of it with {options} stays. To prune that, give those with --set.")


def _replace(stale: dict[Path, RowDigests], folder: Path, user: User) -> None:
    """One use for all that remains of several."""
    originals, prepared = map(np.concatenate, zip(*stale.values(), strict=True))
    first = positions(prepared, prepared) == np.arange(len(prepared))
    use = Use(user, RowDigests(originals[first], prepared[first]))
    new = folder / f"{uuid.uuid4().hex}.used"
    stored(str(new), lambda out: _write(out, new, use))
    for path in *stale, lock_path(new):
        remove_with_note(path)


def _originals(table: Table) -> Iterator[Keys]:
    rows = np.unique(table.selection.all_rows())
    for column in table.columns.values():
        if column.spec.kind != Kind.LATENT:
            yield row_digests(column, rows).originals
        if column.spec.dtype.hasobject and len(captions := several_captions(column, rows)[1]):
            yield row_digests(captions, np.arange(len(captions), dtype=np.int64)).originals


def _read(path: Path) -> Use | None:
    """None if it is absent or damaged."""
    try:
        with path.open("rb") as stream, np.load(stream) as arrays:
            digests = RowDigests(arrays["originals"], arrays["prepared"])
            use = Use(User(*arrays["user"].tolist()), digests)
            return use if arrays["checksum"].item() == _checksum(path, use) else None
    except (OSError, ValueError, TypeError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
        return None


def _write(out: Any, path: Path, use: Use) -> None:
    np.savez(out, user=use.user, checksum=_checksum(path, use), **use.digests._asdict())


def _checksum(path: Path, use: Use) -> str:
    """The zip's own fits a file of any name, and np.load may stop before it is checked."""
    return digest(path.name, use.user, use.digests, use.digests.prepared.shape)
