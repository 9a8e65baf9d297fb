"""`vectors.py` as kernels name it. That needs Numba, so it is imported at the first compilation."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(importlib.import_module("pixfeed._kernels.vectors"), name)
