"""Range requests over HTTP.

fsspec's own reads hide the status and the headers, so they notice neither an ignored Range nor a
changed file. Only its options and its session are used.
"""

import asyncio
import functools
import re
import urllib.request
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urljoin

from pixfeed._io.remote.client import Found, needs_extra, plain_etag
from pixfeed._io.remote.requests import StatusError, timeout
from pixfeed._util.errors import DataError

_MAX_WITHOUT_RANGE = 4 << 20  # bytes up to which a server may ignore Range
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+)")
_REDIRECTS = 301, 302, 303, 307, 308
_MAX_HOPS = 10
_MAX_REMEMBERED = 20_000
_LOGIN = "auth", "authorization", "cookie", "cookies", "get_client"  # as options or headers


class Target(NamedTuple):
    """Where an address leads."""

    address: str
    linked_etag: str | None = None  # the Hub's name for the content, sent with its redirect


class Connections:
    """A pool of connections, with the options of fsspec's HTTPFileSystem."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        try:
            import aiohttp
            import yarl
            from fsspec.implementations.http import HTTPFileSystem
        except ImportError:
            raise needs_extra("http") from None
        system = functools.partial(HTTPFileSystem, asynchronous=True, skip_instance_cache=True)
        self._system, self._anonymous = system(**options), system(**_without_login(options))
        self._encoded_url = functools.lru_cache(1024)(functools.partial(yarl.URL, encoded=True))
        self._timeout = aiohttp.ClientTimeout

    async def get(
        self, address: str, headers: dict[str, str], target: Target | None = None
    ) -> tuple[Any, Target]:
        """The response, whose body is yet to be read, and where it came from.

        aiohttp would requote a redirect's address, and so break its signature.
        """
        target = target or Target(address)
        for _ in range(_MAX_HOPS):
            response = await self._request(address, target.address, headers)
            linked_etag = response.headers.get("X-Linked-ETag") or target.linked_etag
            location = response.headers.get("Location")
            follows = self._system.kwargs.get("allow_redirects", True)
            if not (response.status in _REDIRECTS and location and follows):
                return response, Target(target.address, linked_etag)
            response.release()
            location = quote(location, "%/?:@!$&'()*+,;=[]#{}|", errors="surrogateescape")
            target = Target(urljoin(target.address, location), linked_etag)
        raise StatusError(response)

    async def _request(self, given: str, address: str, headers: dict[str, str]) -> Any:
        url, seconds, system = self._encoded_url(address), timeout(), self._system
        if address != given and url.origin() != self._encoded_url(given).origin():
            system, headers = self._anonymous, _without_login(headers)
        options = {
            "timeout": self._timeout(sock_connect=seconds, sock_read=seconds),
            "proxy": _proxy(url.scheme, url.host),
            **system.kwargs,
            **({"params": None} if address != given else {}),
            "allow_redirects": False,
            "auto_decompress": False,  # ranges count the bytes as they are stored
        }
        options["headers"] = {**options.get("headers", {}), **headers}
        options["headers"]["Accept-Encoding"] = "identity"
        return await (await system.set_session()).get(url, **options)


class RangeReader:
    """Remembers where each address redirects to, until that target is refused, as on expiry."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._targets: dict[str, Target] = {}
        self._resolving = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def read(
        self, address: str, url: str, start: int, stop: int, headers: dict[str, str]
    ) -> tuple[bytes, Found, Target]:
        """A range of the object at `address`, which is known as `url`."""
        headers = {**headers, "Range": f"bytes={start}-{stop - 1}"}
        response, target = await self._get(address, headers)
        async with response:
            found, first = _parse_response(response, url)
            if found.size is None or response.status == 416:
                return b"", found, target
            if response.status == 200:
                return (await response.read())[start:stop], found, target
            wanted = min(stop, found.size) - start
            if first != start or response.content_length not in (None, wanted):
                raise ConnectionError("another range than the one asked for")
            return await response.read(), found, target

    async def _get(self, address: str, headers: dict[str, str]) -> tuple[Any, Target]:
        targets = self._targets
        while True:
            # Of many requests for one object, the first finds its target for all.
            async with self._resolving.setdefault(address, asyncio.Lock()):
                if (known := targets.get(address)) is None:
                    response, target = await self._connections.get(address, headers)
                    if len(targets) >= _MAX_REMEMBERED:
                        targets.clear()
                    if response.status < 300:
                        targets[address] = target
                    return response, target
            response, target = await self._connections.get(address, headers, known)
            if known.address == address or response.status not in (400, 401, 403, 404, 410):
                return response, target
            response.release()
            if targets.get(address) is known:
                del targets[address]


def _without_login(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options or headers that another host may see."""
    return {
        name: _without_login(dict(value or {})) if name in ("headers", "client_kwargs") else value
        for name, value in options.items()
        if name.lower() not in _LOGIN
    }


def _parse_response(response: Any, url: str) -> tuple[Found, int]:
    """The object that a range response describes, and the offset at which its body starts."""
    status, headers = response.status, response.headers
    if status not in (200, 206, 416):
        raise StatusError(response)
    if response.content_type == "text/html" and response.url.path.endswith("/"):
        return Found(url), 0
    version = plain_etag(headers.get("ETag", "")) or headers.get("Last-Modified")
    stated = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
    if status == 416:
        return Found(url, int(stated[2]) if stated else 0, version), 0
    size = response.content_length if status == 200 else stated and int(stated[2])
    if size is None:
        raise DataError(f"The server does not tell the length of {url}. Download it first.")
    if status == 200 and size > _MAX_WITHOUT_RANGE:
        raise DataError(
            f"The server of {url} ignores Range, so it would send all {size:,} bytes for each "
            "row. Download the file first, or use a server that takes range requests."
        )
    return Found(url, size, version), int(stated[1] or 0) if stated else 0


@functools.cache
def _proxy(scheme: str, host: str) -> str | None:
    return None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)
