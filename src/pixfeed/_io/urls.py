"""Splits URLs into the part that is safe to show and the parts that may hold credentials."""

import re
from dataclasses import dataclass, field
from typing import Self

S3_SCHEMES = ("s3", "s3a")

_START = re.compile(r"(?:[A-Za-z][\w+.-]*::)*([A-Za-z][\w+.-]+)://")
# A URL in a sentence ends before any punctuation, and each link of a chain counts by itself.
_IN_TEXT = re.compile(r"""[A-Za-z][\w+.-]{1,30}://(?:(?!::[\w+.-]+://)\S)*[^\s.,:;)'"]""")
_COLLAPSED = re.compile(r"(?i)(?:^|/)(https?|s3a?|gc?s|az|abfss?|s?ftp|hf):/[^/]")
_USERINFO = re.compile(r"[^/?]*@")
# Secret keys have slashes, and few people escape them.
_RAW_USERINFO = re.compile(r"(?!arn:)[^/:\[?]*:[^@]*@(?:[^/?]*@)?")
_PORT = re.compile(r"[^/:]*:\d+(?:[/?]|$)")
_QUERY = re.compile(r"\?(?=[\w.-]+=)")  # outside HTTP, any other question mark is a wildcard
_SIGNING = re.compile(
    r"(?i)x-(amz|goog|oss)-.*|.*(sig|token|secret|password|credential|auth|expires|policy).*"
    r"|(api|access)[-_]?key|.*(key|access|key-pair-)id|s[eprtv]|sk\w+|sip|spr|srt|ss"
)


def is_url(text: str) -> bool:
    return _START.match(text) is not None


def collapsed_scheme(path: str) -> str | None:
    """The scheme of a URL that has been through `pathlib`, which drops one of its slashes."""
    match = _COLLAPSED.search(path)
    return match[1] if match else None


def shown(source: str) -> str:
    """A path, or a URL without its credentials."""
    return str(Url.parse(source)) if is_url(source) else source


def without_credentials(text: str) -> str:
    """The text without the credentials of any URL in it. "?..." replaces a query."""

    def show(found: re.Match[str]) -> str:
        url = Url.parse(found[0])
        return f"{url}?..." if url.query else str(url)

    return _IN_TEXT.sub(show, text)


@dataclass(frozen=True)
class Url:
    scheme: str
    path: str  # from the host or the bucket on
    userinfo: str = field(default="", repr=False)
    query: str = field(default="", repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        start = _START.match(text)
        assert start
        scheme, rest = start[1].lower(), text[start.end() :]
        if "::" in start[0] or re.search(r"::[\w+.-]+://", rest):
            raise ValueError(
                "pixfeed opens archives and caches rows by itself, so it takes no chained URL. "
                "Give the part after the last '::'."
            )
        has_port = scheme not in S3_SCHEMES and _PORT.match(rest)
        user = (not has_port and _RAW_USERINFO.match(rest)) or _USERINFO.match(rest)
        if scheme in ("abfs", "abfss", "az") or not user:  # Azure writes container@account
            userinfo = ""
        else:
            userinfo, rest = user[0][:-1], rest[user.end() :]
        if scheme in ("http", "https"):
            path, _, query = rest.partition("#")[0].partition("?")
        else:
            path, query, *_ = *_QUERY.split(rest, 1), ""
        return cls(scheme, path, userinfo, query)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}"

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def selector(self) -> str:
        """The query without any signature: `download?id=1` and `download?id=2` are two objects."""
        pairs = self.query.split("&")
        return "&".join(pair for pair in pairs if not _SIGNING.fullmatch(pair.partition("=")[0]))
