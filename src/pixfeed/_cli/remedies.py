"""The library's remedies name arguments and methods. Here they are flags."""

import re

_FLAGS = "split|root|image|label|fields|masks|axes|label_offset|mode|crop|filter|limit"
_BARE = r"(?=[\s,)]|\.?$|\. )"  # no value follows
_REWRITES = {
    r"\bplain_convert=True": "--plain-convert",
    r"\bstorage_options=" + _BARE: "--storage",
    rf"(?<![^\s(])({_FLAGS})={_BARE}": r"--\1",
    rf"(?<![^\s(])({_FLAGS})=(?=[\"'\d-])": r"--\1 ",
    r"--label_offset": "--label-offset",
    rf"(?<= )(?<!--set )([a-z_]+)=(?:{_BARE}|(?=(?:True|False|None)\b))": r"--set \1=",
    r"\bdata\.resize\((\d+)\)": r"--resize \1",
    r"\bCall resize before \w+": "Add --resize",
    r"\bagainst its repr": "against `pixfeed info`",
    r"\bread (it|this one|these files) with pf\.open": r"give the path of \1 as SOURCE",
}


def with_flags(message: str) -> str:
    for pattern, replacement in _REWRITES.items():
        message = re.sub(pattern, replacement, message)
    return message
