"""Names for ImageNet's classes, in the order of their WordNet ids."""

import importlib.util
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pixfeed._formats.images.text import decode_text
from pixfeed._io.files import File
from pixfeed._util.errors import DataError

CLASSES = 1000

Names = str | os.PathLike[str] | Sequence[str] | Mapping[int, str] | Mapping[str, str]

_LONGEST_FILE = 1 << 22  # bytes
_WITH_ID = re.compile(r"(n\d{8})\s+(?:\d+\s+)?(.+)")  # map_clsloc.txt has a number in between


def imagenet_names(given: Names | None) -> list[str] | None:
    """The names in a list, a dict or a text file. By default timm's, if that is installed."""
    if given is None:
        return _names_of_timm()
    if isinstance(given, str | os.PathLike):
        return _names_in(Path(os.path.expanduser(given)))
    if isinstance(given, Mapping):
        given = _in_order(given)
    if not isinstance(given, Sequence) or not all(isinstance(name, str) for name in given):
        raise TypeError(f"classes must be a path or a list or dict of names, not {given!r:.60}.")
    if len(given) != CLASSES:
        raise ValueError(f"classes has {len(given):,} names. Give all {CLASSES:,} of ImageNet.")
    return list(given)


def _in_order(named: Mapping[Any, str]) -> list[str]:
    """Of a dict by WordNet id, or by label. JSON has made the labels text."""
    by_key = {str(key): name for key, name in named.items()}
    if all(re.fullmatch(r"n\d{8}", key) for key in by_key):
        return [by_key[key] for key in sorted(by_key)]
    for label in (label for label in range(len(named)) if str(label) not in by_key):
        raise ValueError(
            f"classes has no name for the label {label}. Give the dict the keys 0 to "
            f"{CLASSES - 1}, or WordNet ids."
        )
    return [by_key[str(label)] for label in range(len(named))]


def _names_in(path: Path) -> list[str]:
    lines = _lines(path)
    if len(lines) != CLASSES:
        raise DataError(
            f"{path} has {len(lines):,} lines. Give a text file with one for each of ImageNet's "
            f"{CLASSES:,} classes, such as LOC_synset_mapping.txt."
        )
    named = _by_id(lines)
    if 0 < len(named) < CLASSES:
        raise DataError(
            f"{path} has {len(named):,} distinct WordNet ids. Start each of its {CLASSES:,} lines "
            "with a different id, or none of them."
        )
    return [named[key] for key in sorted(named)] or lines


def _names_of_timm() -> list[str] | None:
    """Reads timm's data files directly, because importing it would load torch."""
    spec = importlib.util.find_spec("timm")
    if spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).parent / "data" / "_info"
    paths = folder / "imagenet_synsets.txt", folder / "imagenet_synset_to_lemma.txt"
    if not all(path.is_file() for path in paths):  # older versions have none
        return None
    named = _by_id(_lines(paths[1]))
    names = [named[key] for key in sorted(_lines(paths[0])) if key in named]
    return names if len(names) == CLASSES else None


def _lines(path: Path) -> list[str]:
    text = decode_text(File.at(path).read(0, _LONGEST_FILE), str(path))
    return [line.strip() for line in text.split("\n") if line.strip()]


def _by_id(lines: list[str]) -> dict[str, str]:
    return {match[1]: match[2] for line in lines if (match := _WITH_ID.fullmatch(line))}
