"""Text from bytes, however an editor or a spreadsheet saved it."""

import codecs
import re
import unicodedata
from collections.abc import Callable

from pixfeed._util.errors import DataError

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_PADDING = re.compile(r'(?<=[^\0])\0{1,255}(?=[",;|\t\n])')  # of a cell of fixed width
_SIGNS = "\xa0«»°±§©®·\xd7µ£¥€™№…•\u2013—\u2018\u2019“”„"
_WIDE = "\u3000-\u303f\uff01-\uff5e\u2010-\u33ff"  # punctuation, kana and units


def decode_text(data: bytes, name: str) -> str:
    """The text, with "\\n" between lines. `name` is the file's, for messages."""
    stated = None if data.isascii() else next((e for m, e in _MARKS if data.startswith(m)), None)
    try:
        text = data.decode(stated or _unmarked_encoding(data))
    except UnicodeDecodeError as error:
        legacy = None if stated else _from_code_page(data)
        if legacy is None:
            line = data.count(b"\n", 0, error.start) + 1
            raise DataError(
                f"The encoding of {name} is unclear (see line {line}). Save it as UTF-8."
            ) from error
        text = legacy
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" not in text:
        return text
    kept = _PADDING.sub("", text.rstrip("\0") or text)
    if "\0" in kept:  # as a crash leaves them where data was lost
        line = kept.count("\n", 0, kept.index("\0")) + 1
        raise DataError(f"Line {line} of {name} has zero bytes in place of text. Write it again.")
    return kept


def tidy(text: str) -> str:
    """One spelling of text that looks the same: no outer space, accents composed."""
    if text.isascii():
        return text.strip()
    text = text.encode("utf-8", "replace").decode()  # JSON can hold half of a surrogate pair
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def fold_path(path: str) -> str:
    """One spelling of a path, however it was typed."""
    return re.sub(r"\\+", "/", tidy(path)).casefold()


def _unmarked_encoding(data: bytes) -> str:
    """UTF-16 shows in the zero that stands beside each ASCII character."""
    if 0 not in data:
        return "utf-8"
    even, odd = data[:4096:2].count(0), data[1:4096:2].count(0)
    if len(data) % 2 == 0 and abs(even - odd) > max(1, min(len(data), 4096) // 8):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _from_code_page(data: bytes) -> str | None:
    """The text in the one Windows code page that makes it look like that page's script."""
    readings = {}
    for encoding, is_plausible in _CODE_PAGES.items():
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if is_plausible(text):
            readings[encoding] = text
    # Korean bytes always spell Chinese too, but a longer Chinese text never spells Korean.
    if len(set(re.findall("[가-힣]", readings.get("euc_kr", "")))) >= 16:
        return readings["euc_kr"]
    return next(iter(readings.values())) if len(readings) == 1 else None


def _is_western(text: str) -> bool:
    """Accented letters come few at a time, and mostly within words."""
    if re.search(f"[^\0-\x7f{_SIGNS}¡¿ªº²³¼½¾\xb4À-ÿŒœŠšŸŽž]|[À-ÿ]{{4}}|[a-z][³¼¾][a-z]", text):
        return False
    if re.search("[ÂÃ][\xa0-\xbf]|â€", text):  # UTF-8 with some damage
        return False
    runs = re.findall("[A-Za-z]?[\x80-\xff]{2,}[A-Za-z]?", text.replace("\xa0", " "))
    return all(re.search("[A-Za-z]|°|^(été|çà)$", run) for run in runs)


def _is_cyrillic(text: str) -> bool:
    words = re.findall("[\u0400-\u04ff]+", text)
    return (
        not re.search(
            f"[^\0-\x7f{_SIGNS}\u0400-\u04ff]|[a-z][\u0400-\u04ff]|[\u0400-\u04ff][a-z]", text
        )
        and any(len(word) > 2 and word[1:].islower() for word in words)
        and all(word.islower() or word.istitle() or word.isupper() for word in words)
    )


def _is_japanese(text: str) -> bool:
    return bool(re.search("[ぁ-ヶ]", text)) and not re.search(f"[^\0-\x7f{_WIDE}一-鿿]", text)


def _is_chinese(text: str) -> bool:
    """Most characters are of the common half of GB 2312."""
    firsts = [each.encode("gb2312")[0] for each in re.findall("[一-鿿]", text)]
    common = sum(first < 0xD8 for first in firsts)
    return common > 0.8 * len(firsts) and not re.search(f"[ぁ-ヶ]|[^\0-\x7f{_WIDE}·一-鿿]", text)


def _is_korean(text: str) -> bool:
    return bool(re.search("[가-힣]", text)) and not re.search(f"[^\0-\x7f{_WIDE}·가-힣]", text)


_CODE_PAGES: dict[str, Callable[[str], bool]] = {
    "cp1252": _is_western,
    "cp1251": _is_cyrillic,
    "cp932": _is_japanese,
    "gb2312": _is_chinese,
    "euc_kr": _is_korean,
}
