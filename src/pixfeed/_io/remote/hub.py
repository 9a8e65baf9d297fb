"""Repositories on the Hugging Face Hub, whose requests are rate-limited.

Its file system lists each folder once. It does not read, since it would read ahead, and ask the
Hub again for each range.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

from pixfeed._io.remote.client import Found, plain_etag
from pixfeed._io.remote.connections import Connections, RangeReader
from pixfeed._io.remote.filesystems import FsspecClient, found_from
from pixfeed._io.urls import Url
from pixfeed._util.lazy import lazy


class HubClient(FsspecClient):
    """It serves one call of `pf.open`, so the next call lists afresh."""

    def __init__(self, connections: Connections, given: Url, options: Mapping[str, Any]) -> None:
        super().__init__(given, options)
        self._reader = RangeReader(connections)
        self._listing = asyncio.Lock()
        self._files: dict[str, tuple[str, dict[str, Any]]] = {}  # each one's address and details

    async def read(self, url: str, start: int, stop: int) -> tuple[bytes, Found]:
        if url not in self._files:
            path = self._path(url)
            self._files[url] = await self._call("url", path), await self._call("info", path)
        address, details = self._files[url]
        data, found, target = await self._reader.read(address, url, start, stop, self._headers)
        # The Hub names a large file by its SHA-256, and a small one by its hash in git.
        listed = (details.get("lfs") or {}).get("sha256") or details["blob_id"]
        served = plain_etag(target.linked_etag) if target.linked_etag else found.version
        version = found_from(url, details).version if served == listed else served
        return data, found._replace(version=version)

    @lazy
    def _system(self) -> Any:
        return self._type(skip_instance_cache=True, **self._options)

    @lazy
    def _headers(self) -> dict[str, str]:
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        return dict(build_hf_headers(token=self._system.token))

    async def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        async with self._listing:  # or the files of one folder would each list it
            return await asyncio.to_thread(getattr(self._system, method), *arguments, **options)
