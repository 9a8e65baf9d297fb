"""Finds the objects that URLs and patterns name, in the order that a local copy would have."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pixfeed._io.files import is_clutter
from pixfeed._io.listing import Listing, expand_braces
from pixfeed._io.remote.client import Found
from pixfeed._io.remote.files import RemoteFileSet
from pixfeed._io.remote.http import escaped, unescaped
from pixfeed._io.remote.requests import DeniedError, MissingError, for_all, run
from pixfeed._io.remote.store import Store, url_of
from pixfeed._io.urls import Url
from pixfeed._util.errors import DataError
from pixfeed._util.progress import progress

_WILDCARD = re.compile(r"[*?\[]")


def list_urls(patterns: Sequence[str], options: Mapping[str, Any]) -> Listing:
    """As `list_files`. The URLs have one scheme."""
    stores: dict[Url, Store] = {}
    wanted: list[tuple[Store, str]] = []
    selectors: dict[str, str] = {}
    for given in map(Url.parse, patterns):
        if selectors.setdefault(given.path, given.selector) != given.selector:
            raise DataError(
                f"{given} is given with two queries, but files are told apart by their paths. Open "
                "each by itself, or download them under names of their own."
            )
        place = replace(given, path=given.path.partition("/")[0])
        store = stores.setdefault(place, Store(given, options))
        for url in expand_braces(str(given)):
            if given.is_http:  # a signature covers the URL as it is spelled
                store.spellings[unescaped(url)] = escaped(url, "%:@!$&'()*+,;=")
            wanted.append((store, unescaped(url) if given.is_http else url))
    with progress(f"Listing {wanted[0][1]}"):
        matches = run(for_all(lambda pair: _matches(*pair), wanted))
        tops = [(s, top) for (s, _), found in zip(wanted, matches, strict=True) for top in found]
        contents = run(for_all(lambda pair: _contents(*pair), tops))

    folders = [top.url.split("/")[: None if top.size is None else -1] for _, top in tops]
    root = "/".join(os.path.commonprefix(folders))  # noqa: RUF071 (these are lists)
    entries, file_stores = [], []
    for (store, _), (files, _) in zip(tops, contents, strict=True):
        entries += [(f.url[len(root) + 1 :], f.size or 0, store.number(f)) for f in files]
        file_stores += [store] * len(files)
    if not entries:
        raise DataError(f"The folder {wanted[0][1]} is empty. Give the folder that holds the data.")
    is_folder = len(patterns) == len(tops) == 1 and tops[0][1] == Found(wanted[0][1].rstrip("/"))
    clutter = sum(count for _, count in contents)
    return Listing(RemoteFileSet.build(root, entries, file_stores), clutter, is_folder)


async def _matches(store: Store, url: str) -> list[Found]:
    parts = url.split("/")
    fixed = next((i for i in range(3, len(parts)) if _WILDCARD.search(parts[i])), None)
    if fixed is None:
        found = await store.find(url)
        return [found._replace(url=url.rstrip("/"))]
    if "*" not in url:  # brackets may be part of a name
        with contextlib.suppress(MissingError, DeniedError):
            return [(await store.find(url))._replace(url=url.rstrip("/"))]
    if matches := await _glob(store, "/".join(parts[:fixed]), list(filter(None, parts[fixed:]))):
        return sorted(matches)
    hint = " HTTP can list only index pages: name the files, as in shard-{000..127}.tar."
    raise DataError(f"{url} matches no file. Check the URL.{hint * url.startswith('http')}")


async def _glob(store: Store, folder: str, parts: list[str]) -> list[Found]:
    """Lists one level at a time, to skip the rest of the bucket."""
    try:
        listed = await (store.descendants(folder) if "**" in parts else store.children(folder))
    except MissingError:
        return []
    chosen = []
    for entry in listed:
        names = url_of(entry)[len(folder) + 1 :].split("/")
        is_match = _is_match(names, parts if "**" in parts else parts[:1])
        if is_match and not any(map(is_clutter, set(names) - set(parts))):
            chosen.append(entry)
    found = await for_all(store.known, chosen)
    if "**" in parts or len(parts) == 1:
        return found
    folders = [each.url for each in found if each.size is None]
    below = await for_all(lambda url: _glob(store, url, parts[1:]), folders)
    return [each for part in below for each in part]


def _is_match(names: list[str], parts: list[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        return len(parts) == 1 or any(_is_match(names[i:], parts[1:]) for i in range(len(names)))
    return fnmatch.fnmatchcase(names[0], parts[0]) and _is_match(names[1:], parts[1:])


async def _contents(store: Store, top: Found) -> tuple[list[Found], int]:
    """The files at or below a match, sorted, and how much clutter was left out."""
    if top.size is not None:
        return [top], 0
    files, clutter = [], set()
    for entry in await store.descendants(top.url):
        names = url_of(entry)[len(top.url) + 1 :].split("/")
        depth = next((i for i, name in enumerate(names) if is_clutter(name)), None)
        if depth is not None:
            clutter.add(tuple(names[: depth + 1]))
        elif isinstance(entry, Found):
            files.append(entry)
    return sorted(files), len(clutter)
