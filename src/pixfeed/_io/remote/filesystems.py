"""Any file system of fsspec's, and a quicker way to read S3."""

import asyncio
import datetime
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from pixfeed._io.remote.client import Client, Found, needs_extra, plain_etag
from pixfeed._io.remote.connections import Connections, RangeReader
from pixfeed._io.remote.requests import IN_FLIGHT, permanent_error, timeout
from pixfeed._io.urls import S3_SCHEMES, Url
from pixfeed._util.errors import DataError
from pixfeed._util.lazy import lazy

_VERSIONS = ("ETag", "etag", "blob_id", "sha", "mtime", "LastModified", "modify", "created")
# With any other option, a signed URL may not be enough for a request.
_SIGNABLE = {"anon", "endpoint_url", "key", "profile", "region_name", "secret", "token", "use_ssl"}
_SIGNATURE_AGE = 300  # seconds
_MAX_SIGNATURES = 10_000


class FsspecClient(Client):
    def __init__(self, given: Url, options: Mapping[str, Any]) -> None:
        self._type = _system_type(given.scheme)
        self._query = f"?{given.query}" if given.query else ""
        login = f"{given.userinfo}@" if given.userinfo else ""
        in_url = self._type._get_kwargs_from_urls(
            f"{given.scheme}://{login}{given.path}{self._query}"
        )
        self._options = {**in_url, **_configured(self._type, options)}

    async def find(self, url: str) -> Found:
        return found_from(url, await self._call("info", self._path(url) + self._query))

    async def read(self, url: str, start: int, stop: int) -> tuple[bytes, Found | None]:
        path = self._path(url) + self._query
        return await self._call("cat_file", path, start=start, end=stop), None

    async def children(self, url: str) -> list[Found | str]:
        return self._below(url, await self._call("ls", self._path(url), detail=True))

    async def descendants(self, url: str) -> list[Found] | None:
        find = self._type._find if self._type.async_impl else self._type.find
        if find.__module__ in ("fsspec.spec", "fsspec.asyn"):  # it skips folders that fail
            return None
        listed = self._below(url, (await self._call("find", self._path(url), detail=True)).values())
        found = [each for each in listed if isinstance(each, Found)]
        return [f for f in found if f.size is not None] if len(found) == len(listed) else None

    @lazy
    def _system(self) -> Any:
        return self._type(asynchronous=True, skip_instance_cache=True, **self._options)

    def _path(self, url: str) -> str:
        return str(self._type._strip_protocol(url))

    def _below(self, url: str, listed: Any) -> list[Found | str]:
        prefix, found = self._path(url).strip("/"), list[Found | str]()
        for details in listed:
            name = details["name"].lstrip("/").removeprefix(prefix).removeprefix("/")
            is_marker = name.endswith("/") and details["type"] != "directory"  # of S3's console
            if name and not is_marker:
                child, kind = f"{url}/{name.rstrip('/')}", details["type"]
                # A link is listed with its own size, and a size may be left to `info`.
                is_complete = kind == "directory" or (
                    kind == "file" and details["size"] is not None
                )
                found.append(found_from(child, details) if is_complete else child)
        return found

    async def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        if self._type.async_impl:
            self._system.invalidate_cache()
            try:
                return await getattr(self._system, f"_{method}")(*arguments, **options)
            finally:
                self._system.invalidate_cache()  # or a listing would stay for the whole run

        def call() -> Any:
            system = self._type(**self._options)  # fsspec keeps one for each thread
            system.invalidate_cache()
            return getattr(system, method)(*arguments, **options)

        return await asyncio.to_thread(call)


class S3Client(FsspecClient):
    """Signs an object's URL once, and reads its ranges over plain HTTP.

    botocore spends more CPU on a request than decoding spends on an image, and s3fs hides the
    ETag of what it reads. If a signed URL is refused, it falls back to s3fs.
    """

    def __init__(self, given: Url, options: Mapping[str, Any]) -> None:
        super().__init__(given, options)
        options = _configured(self._type, options)
        if given.userinfo:
            key, _, secret = given.userinfo.partition(":")
            self._options |= {"key": unquote(key), "secret": unquote(secret)}
        named = {*options, *(options.get("client_kwargs") or ())} - {"client_kwargs"}
        self._signs, self._signing_works = named <= _SIGNABLE and not given.query, False
        self._signed: dict[str, tuple[str, float]] = {}
        self._reader = RangeReader(Connections({}))
        self._options["config_kwargs"] = {
            "connect_timeout": timeout(),
            "read_timeout": timeout(),
            "max_pool_connections": IN_FLIGHT,
            "retries": {"total_max_attempts": 1},
            "signature_version": "s3v4",
            **(options.get("config_kwargs") or {}),
        }

    async def read(self, url: str, start: int, stop: int) -> tuple[bytes, Found | None]:
        if self._signs:
            try:
                response = await self._reader.read(await self._sign(url), url, start, stop, {})
                self._signing_works = True
                return response[:2]
            except Exception as error:
                if not permanent_error(error, url):
                    raise
            self._signed.pop(url, None)
        data, _ = await super().read(url, start, stop)
        self._signs = self._signing_works  # if signing ever worked, a key has only expired
        return data, None

    @lazy
    def _system(self) -> Any:
        system = self._type(asynchronous=True, skip_instance_cache=True, **self._options)
        system.retries = 2  # so that one lost page does not start a long listing again
        return system

    async def _sign(self, url: str) -> str:
        address, made = self._signed.get(url, ("", 0.0))
        if not address or time.time() - made > _SIGNATURE_AGE:
            address = await self._system._url(self._path(url), expires=3 * _SIGNATURE_AGE)
            if len(self._signed) >= _MAX_SIGNATURES:
                self._signed.clear()
            self._signed[url] = address, time.time()
        return address


def _system_type(scheme: str) -> Any:
    try:
        import fsspec
    except ImportError:
        raise needs_extra(scheme) from None
    try:
        return fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        if scheme in S3_SCHEMES:
            raise needs_extra(scheme) from None
        raise DataError(f"Reading {scheme}:// URLs needs another package. {error}") from None
    except ValueError:
        raise DataError(f"fsspec knows no {scheme}:// URLs. Check the spelling.") from None


def _configured(system_type: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, merged with fsspec's configuration files and `FSSPEC_` variables."""
    from fsspec.config import apply_config

    return dict(apply_config(system_type, options))


def found_from(url: str, details: Mapping[str, Any]) -> Found:
    if details["type"] == "directory":
        return Found(url)
    if details.get("size") is None:
        raise DataError(f"The server does not tell the length of {url}. Download it first.")
    version = next((details[key] for key in _VERSIONS if details.get(key)), None)
    if isinstance(version, datetime.datetime | float):  # a listing may give either
        version = f"{version if isinstance(version, float) else version.timestamp():.6f}"
    return Found(url, int(details["size"]), version and plain_etag(str(version)))
