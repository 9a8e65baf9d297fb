"""What one built-in tells a later one about a field, so that a wrong order is never silent.

A mark on a Pending is about its values: Flip keeps it, and a user's transform, which may change
them, drops it. A mark on a kind equals that kind, and stays for good.
"""

from pixfeed._transforms.draft import Draft
from pixfeed._transforms.pending import Pending


class Cut(Pending):
    """Bytes whose low bits BitDepth has cleared."""

    __slots__ = ()


class Dequantized(Pending):
    """Floats in the unit of bytes, in [0, 256)."""

    __slots__ = ()


class Noised(str):
    """The kind of a field that a noising transform read or added."""

    __slots__ = ()


class Rounded(str):
    """The kind of a field that Cast has made half precision."""

    __slots__ = ()


def is_dequantized(value: object) -> bool:
    return isinstance(value, Dequantized) and value.scale is None


def refuse_rounded(draft: Draft, name: str, asker: str) -> None:
    if isinstance(draft.kinds.get(name), Rounded):
        raise ValueError(
            f"{asker} computes in float32, but pf.Cast has already rounded {name!r}. Put pf.Cast "
            "last in the list."
        )
