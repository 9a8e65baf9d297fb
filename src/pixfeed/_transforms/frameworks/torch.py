"""PyTorch."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pixfeed._transforms.frameworks.handoff import Handoff, is_numeric, shareable
from pixfeed._util.dtypes import is_bfloat16


def to_torch(device: Any) -> Handoff:
    if device is None:
        return ToTorch()
    try:
        device = torch.device(device)
        if device.type == "cpu":
            return ToTorch()
        if device.type != "cuda":
            return ToDevice(torch.empty(0, device=device).device)
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:
        raise ValueError(f"PyTorch cannot use device={device!r}: {error}") from error
    if (device.index or 0) >= (found := torch.cuda.device_count()):
        raise ValueError(
            f"PyTorch cannot use device={str(device)!r}: it finds {found} GPU(s). Choose another "
            "device, or leave it out."
        )
    return ToCuda(device)


class ToTorch(Handoff):
    """Tensors that share the arrays' memory."""

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch | _tensors(batch)


class ToDevice(ToTorch):
    """The consumer's thread makes the copies, since MPS can crash when several threads use it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def receive(self, batch: dict[str, Any]) -> None:
        for name, value in batch.items():
            if isinstance(value, torch.Tensor):
                batch[name] = value.to(self._device)


class ToCuda(Handoff):
    """Batches are made in pinned memory, and copied on a side stream by the thread that made them.

    That thread waits for its copies. So a buffer cannot be reused while one still reads it, and
    the consumer's stream has nothing to wait for.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream: torch.cuda.Stream | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stream": None}

    def attach(self) -> None:
        # Not before now, since a job may choose its device late; and not on the loader's threads,
        # since each thread has its own current device.
        if self._device.index is None:
            self._device = torch.device("cuda", torch.cuda.current_device())
        if self._stream is None:
            self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]

    def memory(self, size: int) -> memoryview:
        with torch.cuda.device(self._device):  # or else every rank would get a context on GPU 0
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy().data

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        tensors = _tensors(batch)
        distinct = {_identity(tensor): tensor for tensor in tensors.values()}
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            # `pin_memory` copies only what is not pinned yet: small fields, and a user's arrays.
            pinned = {key: tensor.pin_memory() for key, tensor in distinct.items()}
            try:
                sent = {key: t.to(self._device, non_blocking=True) for key, t in pinned.items()}
            finally:
                copied = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
                copied.record(self._stream)
                copied.synchronize()  # sleeps, without the GIL
        return batch | {name: sent[_identity(tensor)] for name, tensor in tensors.items()}

    def receive(self, batch: dict[str, Any]) -> None:
        """Keeps the side stream from reusing a freed tensor that the consumer's work yet reads."""
        stream = torch.cuda.current_stream(self._device)
        for value in batch.values():
            if isinstance(value, torch.Tensor) and value.is_cuda:
                value.record_stream(stream)


def _identity(tensor: torch.Tensor) -> object:
    """`target` may be the very memory of `noise`, which need not be sent twice."""
    return tensor.data_ptr(), tensor.shape, tensor.dtype


def _tensors(batch: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name: _tensor(value) for name, value in batch.items() if is_numeric(value)}


def _tensor(values: NDArray[Any]) -> torch.Tensor:
    if is_bfloat16(values.dtype):  # from_numpy does not know ml_dtypes
        return _tensor(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(shareable(values))
