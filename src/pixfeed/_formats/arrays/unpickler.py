"""Reads the arrays out of a pickle, and runs nothing that it names.

Even NumPy's own constructors trust their arguments, so each allowed name gets a stand-in.
"""

import io
import pickle
import re
from collections.abc import Callable, Iterator, Sized
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.compressed import damaged
from pixfeed._util.errors import DataError
from pixfeed._util.limits import MAX_AXES, MAX_PICKLE_GROWTH

_UNUSABLE = np.zeros(())  # no field can be made of it, but messages still list its key
_SLACK = 1 << 18  # bytes added to a pickle's size, so that small ones have room
_PER_ARRAY = 256  # bytes for a header


def unpickle_arrays(data: bytes, name: str) -> dict[str, NDArray[Any]]:
    """The arrays and lists in a pickle, by key. `name` is for messages."""
    budget = _Budget(len(data), name)
    try:
        arrays = dict(_arrays(_Unpickler(data, name, budget).load(), budget))
    except DataError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise damaged(name, error) from error
    budget.spend(len(arrays) * max(map(len, arrays), default=0))  # all are stored equally wide
    return arrays


class _Budget:
    """A pickle can refer to one item many times, so its output is limited by its size."""

    def __init__(self, size: int, name: str) -> None:
        self._left, self._name = MAX_PICKLE_GROWTH * (size + _SLACK), name

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise DataError(
                f"{self._name} is a pickle that would grow to over {MAX_PICKLE_GROWTH} times its "
                "size. If you trust it, load it yourself and use np.savez."
            )


class _Dict(dict[str | bytes, object]):
    """Keeps only keys of text: to hash nested tuples can take for ever, or overflow the stack."""

    def __init__(self, pairs: Any = ()) -> None:
        for key, value in pairs:
            self[key] = value

    def __setitem__(self, key: object, value: object) -> None:
        if isinstance(key, str | bytes):
            super().__setitem__(key, value)
        elif isinstance(key, list | dict | _Array):
            raise ValueError("it has a key that no dict can have")


class _Dtype:
    def __init__(self, code: str | bytes, align: int, copy: int) -> None:
        _expect((align, copy) == (False, True))
        self.code = _text(code)
        self.state: tuple[Any, ...] = ()

    def build(self) -> np.dtype[Any]:
        code = _text(self.state[1]) + self.code
        if not re.fullmatch(r"[<>=|][biufSU][0-9]{1,6}", code):
            raise ValueError(f"it has an array of the unsupported type {self.code[:20]!r}")
        dtype = np.dtype(code)
        sizes = (dtype.itemsize, dtype.alignment) if dtype.kind in "SU" else (-1, -1)
        _expect((self.state[0], len(self.state)) in ((3, 8), (4, 9)))  # the latter has metadata
        _expect(self.state[2:7] == (None, None, None, *sizes) and self.state[7] in (0, 8))
        return dtype


class _Array:
    def __init__(self, state: tuple[Any, ...] = (), axes: Any = None) -> None:
        self.state, self.axes = state, axes

    def build(self, budget: _Budget) -> NDArray[Any]:
        version, shape, dtype, fortran, data = self.state
        _expect(version == 1 and fortran in (False, True) and isinstance(shape, tuple))
        _expect(len(shape) <= MAX_AXES and all(type(n) is int and n >= 0 for n in shape))
        if isinstance(data, list):  # of objects, usually names
            is_plain = dtype.code in ("O4", "O8") and shape == (len(data),)
            return _from_list(data, budget) if is_plain else _UNUSABLE
        budget.spend(_PER_ARRAY + len(data))
        array = np.frombuffer(data, dtype.build()).reshape(shape, order="F" if fortran else "C")
        return array if self.axes is None else array.transpose(self.axes)


def _expect(is_usual: bool) -> None:
    if not is_usual:
        raise ValueError("it has an array that is not as NumPy writes them")


def _reconstruct(kind: object, shape: object, code: object) -> _Array:
    _expect(callable(kind) and shape == (0,) and code in (b"b", "b"))
    return _Array()


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: str, axes: Any = None) -> _Array:
    _expect(order in (("C", "F") if axes is None else ("K",)))
    return _Array((1, shape, dtype, order == "F", data), axes)


def _encode(text: str, encoding: str) -> bytes:
    _expect(encoding == "latin1")
    return str.encode(text, encoding)


_STAND_INS: dict[str, Callable[..., object]] = {
    "numpy.ndarray": lambda: None,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": _reconstruct,
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype.build()).item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _encode,  # bytes, up to protocol 2
    "__builtin__.bytes": lambda: b"",
    "collections.OrderedDict": _Dict,
}


class _Unpickler(pickle._Unpickler):
    """The unpickler in C allocates whatever a length or a memo index claims; this one does not."""

    def __init__(self, data: bytes, name: str, budget: _Budget) -> None:
        super().__init__(io.BytesIO(data), encoding="bytes")
        self._name = name
        self._budget = budget

    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module}.{name}".replace("numpy._core.", "numpy.core."))
        if stand_in is None:
            raise self._would_run(f"{module[:80]}.{name[:80]}")

        def call(*arguments: object) -> object:
            lengths = [len(each) for each in arguments if isinstance(each, Sized)]
            self._budget.spend(64 * (len(arguments) + sum(lengths)))  # each may be a dict's item
            return stand_in(*arguments)

        return call

    def get_extension(self, code: int) -> None:
        raise self._would_run(f"extension {code}")  # Python's cache of them bypasses `find_class`

    def _would_run(self, what: str) -> DataError:
        return DataError(
            f"{self._name} is a pickle that would run {what}, and only arrays, lists and dicts are "
            "unpickled. If you trust it, load it yourself and use np.savez."
        )

    def _load_bytearray(self: Any) -> None:
        self.append(self.read(int.from_bytes(self.read(8), "little")))

    def _load_state(self: Any) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if not isinstance(state, tuple) or not isinstance(target, _Array | _Dtype):
            raise ValueError("it sets the attributes of something that is no array")
        _expect(not target.state)
        target.state = state

    def _load_dict(self: Any) -> None:
        items = self.pop_mark()
        self.append(_Dict(zip(items[::2], items[1::2], strict=True)))

    def _load_set_items(self: Any) -> None:
        self.pop_mark()
        if self.stack[-1] is not None:
            raise ValueError("it adds to something that is no set")

    def _load_frozenset(self: Any) -> None:
        self.pop_mark()
        self.append(None)

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        pickle.BYTEARRAY8[0]: _load_bytearray,
        pickle.BUILD[0]: _load_state,
        pickle.DICT[0]: _load_dict,
        pickle.EMPTY_DICT[0]: lambda self: self.append(_Dict()),
        # None stands for a set, which holds no arrays and would hash its items.
        pickle.EMPTY_SET[0]: lambda self: self.append(None),
        pickle.ADDITEMS[0]: _load_set_items,
        pickle.FROZENSET[0]: _load_frozenset,
    }


def _arrays(content: object, budget: _Budget) -> Iterator[tuple[str, NDArray[Any]]]:
    """Keys as np.savez would give them, and "outer/inner" for one level of nesting."""
    for outer, value in _items(content, "", budget) or [("arr_0", content)]:
        for key, item in _items(value, f"{outer}/", budget) or [(outer, value)]:
            if isinstance(item, _Array):
                yield key, item.build(budget)
            elif isinstance(item, list | tuple):
                yield key, _from_list(item, budget)


def _items(value: object, prefix: str, budget: _Budget) -> list[tuple[str, object]]:
    if isinstance(value, tuple):
        budget.spend(8 * len(value))
        if any(isinstance(item, _Array) for item in value):
            value = {f"arr_{i}": item for i, item in enumerate(value)}
    if not isinstance(value, dict):
        return []
    budget.spend(sum(_PER_ARRAY + len(prefix) + len(key) for key in value))
    # The keys are stored as NumPy strings, which drop trailing zeros.
    return [((prefix + _text(key)).rstrip("\0"), item) for key, item in value.items()]


def _from_list(items: list[Any] | tuple[Any, ...], budget: _Budget) -> NDArray[Any]:
    """Text, numbers or equal rows of numbers as an array; anything else is unusable."""
    budget.spend(16 * len(items))
    if items and all(isinstance(item, str | bytes) for item in items):
        budget.spend(len(items) * max(map(len, items)))
        return np.array([_text(item).encode("utf-8", "replace") for item in items])
    if all(isinstance(item, int | float) for item in items):
        numbers = np.array(items)
        return _UNUSABLE if numbers.dtype.hasobject else numbers
    rows = []
    for item in items:
        if isinstance(item, _Array):
            rows.append(item.build(budget))
        elif isinstance(item, list) and all(isinstance(x, int | float) for x in item):
            rows.append(_from_list(item, budget))
        else:
            return _UNUSABLE
        if rows[-1] is _UNUSABLE or rows[-1].shape != rows[0].shape:
            return _UNUSABLE
        if len(rows) == 1:  # fail before building the other rows
            budget.spend(len(items) * rows[0].nbytes)
    budget.spend(len(rows) * max(row.nbytes for row in rows))
    return np.stack(rows)


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode("utf-8", "replace")
