"""Range requests over HTTP.

fsspec's own reads hide the status and the headers, so they notice neither an ignored Range nor a
changed file. Only its options and its session are used.
"""

import functools
import html
import re
import urllib.request
from base64 import b64encode
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes, urljoin, urlsplit

from pixfeed._io.remote.client import Client, Found, needs_extra, plain_etag
from pixfeed._io.remote.requests import StatusError, timeout
from pixfeed._io.urls import Url
from pixfeed._util.errors import DataError

_MAX_WITHOUT_RANGE = 4 << 20  # bytes up to which a server may ignore Range
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+)")
_LINK = re.compile(r"""(?i)<a\s[^>]*?href=["']?([^"'>]+)""")


class Connections:
    """A pool of connections, with the options of fsspec's HTTPFileSystem."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        try:
            import aiohttp
            import yarl
            from fsspec.implementations.http import HTTPFileSystem
        except ImportError:
            raise needs_extra("http") from None
        self._system = HTTPFileSystem(asynchronous=True, skip_instance_cache=True, **options)
        self._encoded_url = functools.lru_cache(1024)(functools.partial(yarl.URL, encoded=True))
        self._timeout = aiohttp.ClientTimeout

    async def get(self, address: str, headers: dict[str, str]) -> Any:
        """The response, whose body is yet to be read."""
        url, seconds = self._encoded_url(address), timeout()
        options = {
            "timeout": self._timeout(sock_connect=seconds, sock_read=seconds),
            "proxy": _proxy(url.scheme, url.host),
            **self._system.kwargs,
            "auto_decompress": False,  # ranges count the bytes as they are stored
        }
        options["headers"] = {**options.get("headers", {}), **headers}
        options["headers"]["Accept-Encoding"] = "identity"
        return await (await self._system.set_session()).get(url, **options)

    async def read(
        self, address: str, url: str, start: int, stop: int, headers: dict[str, str]
    ) -> tuple[bytes, Found]:
        """A range of the object at `address`, which is known as `url`."""
        headers = {**headers, "Range": f"bytes={start}-{stop - 1}"}
        async with await self.get(address, headers) as response:
            found, first = _parse_response(response, url)
            if found.size is None or response.status == 416:
                return b"", found
            if response.status == 200:
                return (await response.read())[start:stop], found
            wanted = min(stop, found.size) - start
            if first != start or response.content_length not in (None, wanted):
                raise ConnectionError("another range than the one asked for")
            return await response.read(), found


class HttpClient(Client):
    """`spellings` has the URLs as they were given, with the escapes that a signature covers."""

    def __init__(self, connections: Connections, given: Url, spellings: Mapping[str, str]) -> None:
        self._connections = connections
        self._spellings = spellings
        self._query = "?" + quote(given.query, "%/?:@!$&'()*+,;=[]") if given.query else ""
        self._headers = {}
        if given.userinfo:
            login = unquote_to_bytes(given.userinfo) + b":" * (":" not in given.userinfo)
            self._headers["Authorization"] = f"Basic {b64encode(login).decode()}"

    async def find(self, url: str) -> Found:
        return (await self.read(url, 0, 1))[1]  # a URL that is signed for GET allows no HEAD

    async def read(self, url: str, start: int, stop: int) -> tuple[bytes, Found]:
        return await self._connections.read(self._address(url), url, start, stop, self._headers)

    async def children(self, url: str) -> list[Found | str]:
        """The links of an index page that lead one level down."""
        async with await self._connections.get(self._address(f"{url}/"), self._headers) as response:
            if response.status != 200:
                raise StatusError(response.status)
            page = (await response.read()).decode("utf-8", "replace")
        folder, found = escaped(f"{url}/"), dict[str, Found | str]()
        for link in _LINK.findall(page):
            target = urlsplit(urljoin(folder, html.unescape(link)))._replace(query="", fragment="")
            child = unescaped(target.geturl())
            if (bare := child.removesuffix("/")).rpartition("/")[0] == url:
                found[bare] = Found(bare) if child != bare else bare
        return list(found.values())

    def _address(self, url: str) -> str:
        return (self._spellings.get(url) or escaped(url)) + self._query


def escaped(url: str, safe: str = "") -> str:
    scheme, _, rest = url.partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host}{slash}{quote(path, '/' + safe, errors='surrogateescape')}"


def unescaped(url: str) -> str:
    return unquote(url, errors="surrogateescape")


def _parse_response(response: Any, url: str) -> tuple[Found, int]:
    """The object that a range response describes, and the offset at which its body starts."""
    status, headers = response.status, response.headers
    if status not in (200, 206, 416):
        raise StatusError(status)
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
