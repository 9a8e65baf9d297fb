"""A lazy alias of `vectors.py`, so that Numba is imported only when a kernel is compiled."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(importlib.import_module("pixfeed._kernels.vectors"), name)
