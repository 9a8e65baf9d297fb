"""The objects that one set of credentials reaches."""

import functools
import os
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from pixfeed._io.files import changed, is_clutter
from pixfeed._io.remote.client import Client, Found
from pixfeed._io.remote.connections import Connections
from pixfeed._io.remote.filesystems import FsspecClient, S3Client
from pixfeed._io.remote.http import HttpClient
from pixfeed._io.remote.hub import HubClient
from pixfeed._io.remote.requests import MissingError, for_all, session, with_retries
from pixfeed._io.urls import S3_SCHEMES, Url
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError

Result = TypeVar("Result")

_PAGES = 100  # a listing may take this many times as long as other requests
_MAX_DEPTH = 40  # folders


class Store:
    """It holds the credentials, and no connection: it can be pickled, and used after a fork."""

    def __init__(self, given: Url, options: Mapping[str, Any]) -> None:
        self._given = given
        self._options = dict(options)
        self._selector = given.selector
        self._clients: dict[int, Client] = {}  # by process
        self.spellings: dict[str, str] = {}
        # While a source is opened, these save round trips.
        self.heads: dict[str, bytes] = {}
        self.neighbours: dict[str, dict[str, Found | str] | None] = {}
        self.probes = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_clients": {}, "heads": {}, "neighbours": {}}

    def number(self, found: Found) -> int:
        """The object's version as an int64. If the server gives none, it is random and negative."""
        if found.version is None:
            return -1 - secrets.randbits(62)
        return int(digest(self._selector, found.version)[:15], 16)

    async def find(self, url: str) -> Found:
        return await self._request(lambda client: client.find(url), url)

    async def children(self, url: str) -> list[Found | str]:
        return await self._request(lambda client: client.children(url), url, _PAGES)

    async def known(self, entry: Found | str) -> Found:
        return await self.find(entry) if isinstance(entry, str) else entry

    async def descendants(self, url: str, depth: int = 0) -> list[Found | str]:
        """The files below a folder. Clutter is listed too, but its folders may not be entered."""
        listed = await self._request(lambda client: client.descendants(url), url, _PAGES)
        if listed is not None:
            return [*listed]
        if depth > _MAX_DEPTH:
            raise DataError(f"The folders in {url} lead round in a circle. Give a list of files.")

        async def below(entry: Found | str) -> list[Found | str]:
            if is_clutter(url_of(entry).rpartition("/")[2]):
                return [entry]
            found = await self.known(entry)
            return await self.descendants(found.url, depth + 1) if found.size is None else [found]

        return [each for part in await for_all(below, await self.children(url)) for each in part]

    async def read(
        self, url: str, size: int, version: int, start: int, stop: int
    ) -> tuple[bytes, bool]:
        """A range, and whether the response confirmed the version. If not, call `check`."""

        async def request(client: Client) -> tuple[bytes, bool]:
            data, found = await client.read(url, start, stop)
            if found or len(data) != stop - start:
                self._compare(found or await client.find(url), size, version)
            if len(data) != stop - start:
                raise ConnectionError("the answer is cut off")
            return data, found is not None

        try:
            return await self._request(request, url)
        except MissingError:
            raise changed(url) from None

    async def check(self, url: str, size: int, version: int) -> None:
        self._compare(await self.find(url), size, version)

    def _compare(self, found: Found, size: int, version: int) -> None:
        if found.size != size or (version >= 0 and self.number(found) != version):
            raise changed(found.url)

    async def _request(
        self, request: Callable[[Client], Awaitable[Result]], url: str, parts: int = 1
    ) -> Result:
        return await with_retries(lambda: request(self._client()), url, parts)

    def _client(self) -> Client:
        if (process := os.getpid()) not in self._clients:
            given, options = self._given, self._options
            if given.is_http:
                connections = _shared(functools.partial(Connections, options), options)
                self._clients[process] = HttpClient(connections, given, self.spellings)
            elif given.scheme == "hf" and not given.path.startswith("buckets/"):
                connections = _shared(functools.partial(Connections, {}), {})
                self._clients[process] = HubClient(connections, given, options)
            else:
                make = S3Client if given.scheme in S3_SCHEMES else FsspecClient
                place = given.scheme, given.path.partition("/")[0], given.userinfo, given.query
                client = _shared(functools.partial(make, given, options), options, place)
                self._clients[process] = client
        return self._clients[process]


def url_of(entry: Found | str) -> str:
    return entry if isinstance(entry, str) else entry.url


def _shared(make: Callable[[], Result], *settings: object) -> Result:
    """Stores with the same settings share a client, since connections are slow to make."""
    prefixes = "AWS_", "FSSPEC_", "PIXFEED_REMOTE_"
    environment = sorted(pair for pair in os.environ.items() if pair[0].startswith(prefixes))
    key, clients = repr((settings, environment)), session().clients
    if key not in clients:
        clients[key] = make(), settings  # keeps them alive: the key may hold their addresses
    return clients[key][0]  # type: ignore[no-any-return]
