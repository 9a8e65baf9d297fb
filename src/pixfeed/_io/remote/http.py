"""Objects and index pages on an HTTP server."""

import html
import re
from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import quote, unquote, unquote_to_bytes, urljoin, urlsplit

from pixfeed._io.remote.client import Client, Found
from pixfeed._io.remote.connections import Connections, RangeReader
from pixfeed._io.remote.requests import StatusError
from pixfeed._io.urls import Url

_LINK = re.compile(r"""(?i)<a\s[^>]*?href=["']?([^"'>]+)""")


class HttpClient(Client):
    """`spellings` has the URLs as they were given, with the escapes that a signature covers."""

    def __init__(self, connections: Connections, given: Url, spellings: Mapping[str, str]) -> None:
        self._connections = connections
        self._reader = RangeReader(connections)
        self._spellings = spellings
        self._query = "?" + quote(given.query, "%/?:@!$&'()*+,;=[]") if given.query else ""
        self._headers = {}
        if given.userinfo:
            login = unquote_to_bytes(given.userinfo) + b":" * (":" not in given.userinfo)
            self._headers["Authorization"] = f"Basic {b64encode(login).decode()}"

    async def find(self, url: str) -> Found:
        return (await self.read(url, 0, 1))[1]  # a URL that is signed for GET allows no HEAD

    async def read(self, url: str, start: int, stop: int) -> tuple[bytes, Found]:
        return (await self._reader.read(self._address(url), url, start, stop, self._headers))[:2]

    async def children(self, url: str) -> list[Found | str]:
        """The links of an index page that lead one level down."""
        response, _ = await self._connections.get(self._address(f"{url}/"), self._headers)
        async with response:
            if response.status != 200:
                raise StatusError(response)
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
