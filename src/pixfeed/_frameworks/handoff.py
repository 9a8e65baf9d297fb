"""Turns a batch of NumPy arrays into a framework's own."""

from collections.abc import Callable
from typing import Any

from pixfeed._arguments import one_of

Handoff = Callable[[dict[str, Any]], dict[str, Any]]


def handoff(to: str, device: object) -> Handoff:
    if one_of("to", to, ("numpy", "torch")) == "numpy":
        if device is not None:
            raise ValueError(f'NumPy arrays cannot go to device={device!r}. Add to="torch".')
        return dict
    try:
        from pixfeed._frameworks.torch import ToTorch
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError('to="torch" needs PyTorch: pip install torch') from error
    return ToTorch(device)
