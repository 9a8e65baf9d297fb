"""Reads the arrays out of a pickle, and runs nothing that it names.

Even NumPy's own constructors trust their arguments, so each allowed name gets a stand-in.
"""

import io
import pickle
import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pixfeed._errors import DataError
from pixfeed._storage.compressed import damaged

_UNUSABLE = np.zeros(())  # no field can be made of it, but messages still list its key


def unpickle_arrays(data: bytes, name: str) -> dict[str, NDArray[Any]]:
    """The arrays and lists in a pickle, by key. `name` is for messages."""
    try:
        return dict(_arrays(_Unpickler(data, name).load(), len(data)))
    except DataError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise damaged(name, error) from error


class _Dtype:
    def __init__(self, code: str | bytes, *_flags: object) -> None:
        self.code, self.order = _text(code), "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = _text(state[1])

    def build(self) -> np.dtype[Any]:
        if not re.fullmatch(r"[<>=|][biufSU][0-9]{1,6}", self.order + self.code):
            raise ValueError(f"it has an array of the unsupported type {self.code!r}")
        return np.dtype(self.order + self.code)


class _Array:
    def __init__(self, state: tuple[Any, ...] = ()) -> None:
        self.state = state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state[-4:]

    def build(self) -> NDArray[Any]:
        shape, dtype, fortran, data = self.state
        if isinstance(data, list):  # of objects, usually names
            return _from_list(data, len(data)) if len(shape) == 1 else _UNUSABLE
        return np.frombuffer(data, dtype.build()).reshape(shape, order="F" if fortran else "C")


def _from_buffer(
    data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: str, axes: Any = None
) -> Any:
    array = _Array((shape, dtype, order == "F", data))
    return array if axes is None else array.build().transpose(axes)


_STAND_INS: dict[str, Callable[..., object]] = {
    "numpy.ndarray": lambda: None,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype.build()).item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _encoding: str.encode(text, "latin-1"),  # bytes, in protocol 2
    "__builtin__.bytes": lambda: b"",
    "collections.OrderedDict": lambda pairs=(): dict(pairs),
}


class _Unpickler(pickle._Unpickler):
    """The unpickler in C allocates whatever a length or a memo index claims; this one does not."""

    def __init__(self, data: bytes, name: str) -> None:
        super().__init__(io.BytesIO(data), encoding="bytes")
        self._name = name

    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module}.{name}".replace("numpy._core.", "numpy.core."))
        if stand_in is None:
            raise DataError(
                f"{self._name} is a pickle that would run {module}.{name}, and only arrays, lists "
                "and dicts are unpickled. If you trust it, load it yourself and use np.savez."
            )
        return lambda *arguments: stand_in(*arguments)  # a pickle can set attributes on this

    def _load_bytearray(self: Any) -> None:
        self.append(self.read(int.from_bytes(self.read(8), "little")))

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        pickle.BYTEARRAY8[0]: _load_bytearray,
    }


def _arrays(content: object, size: int) -> Iterator[tuple[str, NDArray[Any]]]:
    """Keys as np.savez would give them, and "outer/inner" for one level of nesting."""
    top = _items(content) or [("arr_0", content)]
    for outer, value in top:
        for key, item in [(f"{outer}/{k}", v) for k, v in _items(value)] or [(outer, value)]:
            if isinstance(item, _Array | list | tuple | np.ndarray):
                yield (
                    key,
                    _from_list(item, size) if isinstance(item, list | tuple) else _built(item),
                )


def _items(value: object) -> list[tuple[str, object]]:
    if isinstance(value, dict):
        return [(_text(key), item) for key, item in value.items() if isinstance(key, str | bytes)]
    if isinstance(value, tuple) and any(isinstance(item, _Array) for item in value):
        return [(f"arr_{i}", item) for i, item in enumerate(value)]
    return []


def _from_list(items: list[Any] | tuple[Any, ...], size: int) -> NDArray[Any]:
    """Text, numbers or equal rows of numbers as an array; anything else is unusable.

    A pickle can refer to one item many times, so the result is held in proportion to its `size`.
    """
    limit = 16 * size + (1 << 24)
    if items and all(isinstance(item, str | bytes) for item in items):
        if len(items) * max(map(len, items)) > 16 * limit:
            raise ValueError("its text is implausibly long")
        return np.array([_text(item).encode("utf-8", "replace") for item in items])
    if all(isinstance(item, int | float) for item in items):
        numbers = np.array(items)
        return _UNUSABLE if numbers.dtype.hasobject else numbers
    rows = []
    for item in items:
        is_vector = isinstance(item, list) and all(isinstance(x, int | float) for x in item)
        if not is_vector and not isinstance(item, _Array | np.ndarray):
            return _UNUSABLE
        rows.append(np.array(item) if is_vector else _built(item))
        if rows[-1].shape != rows[0].shape or rows[-1].dtype.hasobject:
            return _UNUSABLE
        if len(items) * rows[-1].nbytes > limit:
            raise ValueError("its lists are implausibly long")
    return np.stack(rows)


def _built(array: Any) -> NDArray[Any]:
    return array.build() if isinstance(array, _Array) else np.asarray(array)


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode("utf-8", "replace")
