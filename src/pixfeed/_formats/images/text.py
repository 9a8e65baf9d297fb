"""Text from bytes, however an editor or a spreadsheet saved it."""

import codecs
import re
import unicodedata
from collections.abc import Callable, Iterable

from pixfeed._util.errors import DataError, Message, warn
from pixfeed._util.lazy import lazy

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CANDIDATES: tuple[str, ...]
_CANDIDATES = "utf-8", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "cp932", "gb18030", "cp949"
_CANDIDATES += ("big5hkscs",)
_SAMPLE_BYTES = 200_000  # as many as chardet looks at
_PADDING = re.compile(r'(?<=[^\0])\0{1,255}(?=[",;|\t\n])')  # of a cell of fixed width


class TextDecoder:
    """Decodes the text files of one dataset. Those that are not UTF-8 share one encoding.

    `contents` gives all of the files. It is called only if that encoding must be guessed.
    """

    def __init__(self, encoding: str | None, contents: Callable[[], Iterable[bytes]]) -> None:
        self._encoding, self._contents = encoding, contents
        self.has_guessed = False
        self.warning: Message | None = None  # set once a code page has been guessed

    def decode(self, data: bytes, name: str) -> str:
        """The text, with "\\n" between lines. `name` is the file's, for messages."""
        encoding = _evident_encoding(data)
        if self._encoding and not _marked_encoding(data):
            # A dataset may mix UTF-8 with a code page, but UTF-16 can pass for UTF-8.
            is_utf8 = encoding and "a".encode(self._encoding) == b"a" and not _invalid_bytes(data)
            encoding = "utf-8" if is_utf8 else self._encoding
        if encoding is None:
            encoding, self.has_guessed = self._guess, True
            if not encoding.startswith("utf") and not self.warning:
                self.warning = Message(
                    f"{name} is not UTF-8, and was read as {encoding}, which is a guess.",
                    "Confirm it with {encoding}, or name another encoding.",
                    encoding=encoding,
                )
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            problem = f"The encoding of {name} is not {encoding} (see line {line})."
            raise DataError(Message(problem, "Save it as UTF-8, or give {encoding}.")) from error
        return _without_padding(text.replace("\r\n", "\n").replace("\r", "\n"), name)

    @lazy
    def _guess(self) -> str:
        import chardet

        sample = bytearray()
        for data in self._contents():
            if len(sample) < _SAMPLE_BYTES and not _evident_encoding(data):
                # Lines of ASCII say nothing, and could fill the sample.
                lines = [data] if 0 in data else [s for s in data.splitlines() if not s.isascii()]
                sample += b"  ".join(lines) + b"  "
        if not sample:
            return "utf-8"
        found = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_CANDIDATES)
        scores = {codecs.lookup(it["encoding"] or "utf-8").name: it["confidence"] for it in found}
        # A few accents score low in every code page, and the Western one is by far the commonest.
        return max(scores, key=lambda name: scores[name] * (2 if name == "cp1252" else 1))


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """The text of a file that stands alone."""
    decoder = TextDecoder(encoding, lambda: [data])
    text = decoder.decode(data, name)
    if decoder.warning:
        warn(decoder.warning)
    return text


def tidy(text: str) -> str:
    """One spelling of text that looks the same: no outer space, accents composed."""
    if text.isascii():
        return text.strip()
    text = text.encode("utf-8", "replace").decode()  # JSON can hold half of a surrogate pair
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def fold_path(path: str) -> str:
    """One spelling of a path, however it was typed."""
    return re.sub(r"\\+", "/", tidy(path)).casefold()


def _marked_encoding(data: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None)


def _evident_encoding(data: bytes) -> str | None:
    """That of a byte order mark, or UTF-8, which other text hardly ever is."""
    if data.isascii():
        return None if 0 in data else "utf-8"
    if marked := _marked_encoding(data):
        return marked
    invalid = _invalid_bytes(data)
    valid = len(data) - invalid - len(data.decode("ascii", "ignore"))
    # With a stray byte it is damaged UTF-8, which a code page would turn into nonsense.
    return "utf-8" if 0 not in data and 4 * invalid <= valid else None


def _invalid_bytes(data: bytes) -> int:
    return len(data) - len(data.decode("utf-8", "ignore").encode())


def _without_padding(text: str, name: str) -> str:
    if "\0" not in text:
        return text
    kept = _PADDING.sub("", text.rstrip("\0") or text)
    if "\0" in kept:  # as a crash leaves them where data was lost
        line = kept.count("\n", 0, kept.index("\0")) + 1
        problem = f"Line {line} of {name} has zero bytes in place of text."
        raise DataError(Message(problem, "Write it again, or if it is UTF-16 give {encoding}."))
    return kept
