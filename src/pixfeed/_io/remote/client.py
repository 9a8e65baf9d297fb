"""The interface to one kind of remote storage."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from pixfeed._io.urls import S3_SCHEMES
from pixfeed._util.errors import DataError


class Found(NamedTuple):
    """An object, or a folder if it has no size. `version` is its ETag or its time, if known."""

    url: str
    size: int | None = None
    version: str | None = None


class Client(ABC):
    """Runs on the session's event loop. A `url` has no credentials and no escapes.

    Each call is one attempt, and may raise anything.
    """

    @abstractmethod
    async def find(self, url: str) -> Found: ...

    @abstractmethod
    async def read(self, url: str, start: int, stop: int) -> tuple[bytes, Found | None]:
        """These bytes, and the object's size and version if the response has them."""

    @abstractmethod
    async def children(self, url: str) -> list[Found | str]:
        """What a folder holds. A bare URL is a file of which nothing is known yet."""

    async def descendants(self, url: str) -> list[Found] | None:
        """All files below a folder, if the server lists them at once."""
        return None


def plain_etag(etag: str) -> str:
    return etag.removeprefix("W/").strip('"')


def needs_extra(scheme: str) -> DataError:
    """Names the package to install, as `extras.needs` does."""
    package = "s3fs" if scheme in S3_SCHEMES else "'fsspec[http]'"
    return DataError(f"Reading {scheme}:// URLs needs a package. Run: pip install {package}")
