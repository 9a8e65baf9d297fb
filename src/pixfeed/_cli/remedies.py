"""The library's remedies name arguments and methods. Here they are flags."""

import re

_FLAGS = "split|root|image|label|fields|masks|axes|label_offset|mode|crop|filter|limit"
_REWRITES = {
    rf"(?<![^\s(])({_FLAGS})=(?=[\s,)]|\.?$|\. )": r"--\1",
    rf"(?<![^\s(])({_FLAGS})=(?=[\"'\d-])": r"--\1 ",
    r"--label_offset|\blabel_offset\b": "--label-offset",
    r"\bplain_convert=True": "--plain-convert",
    r"\bdata\.resize\((\d+)\)": r"--resize \1",
    r"\bCall resize before cache": "Add --resize",
}


def with_flags(message: str) -> str:
    for pattern, replacement in _REWRITES.items():
        message = re.sub(pattern, replacement, message)
    return message
