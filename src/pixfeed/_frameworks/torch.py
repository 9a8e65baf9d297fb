"""PyTorch."""

from typing import Any

import numpy as np
import torch


class ToTorch:
    """Wraps arrays of numbers as tensors that share their memory; the rest stays as it is."""

    def __init__(self, device: Any) -> None:
        try:
            # Resolved here, because "cuda" means the current device of the thread that asks.
            self._device = None if device is None else torch.empty(0, device=device).device
        except (RuntimeError, TypeError, AssertionError) as error:
            raise ValueError(f"PyTorch cannot use device={device!r}: {error}") from error

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {name: self._tensor(value) for name, value in batch.items()}

    def _tensor(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype.type.__name__ == "bfloat16":  # from_numpy does not know ml_dtypes
            return self._tensor(value.view(np.int16)).view(torch.bfloat16)
        if value.dtype.kind not in "biufc":
            return value
        # A user's transform may return a view that torch cannot share.
        if not (value.flags.carray and value.dtype.isnative) or min(value.strides, default=0) < 0:
            value = np.array(value, value.dtype.newbyteorder("="), order="C")
        tensor = torch.from_numpy(value)
        return tensor if self._device is None else tensor.to(self._device)
