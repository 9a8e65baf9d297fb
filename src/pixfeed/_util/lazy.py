"""Attributes that are computed at their first use, on any thread."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

Value = TypeVar("Value")

_computing: dict[tuple[int, str], threading.RLock] = {}
if hasattr(os, "register_at_fork"):  # the threads that hold them are not in the child
    os.register_at_fork(after_in_child=_computing.clear)


class lazy(Generic[Value]):
    """A cached property of which all threads get the same value, and only one computes it.

    Python 3.11's has one lock for all instances, which a fork can leave locked. Later ones have
    none, so every thread would make the same table, or its own map of a file.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, _owner: type | None = None) -> Value:
        if instance is None:
            return cast(Value, self)
        known, key = vars(instance), (id(instance), self._name)
        with _computing.setdefault(key, threading.RLock()):
            try:
                if self._name not in known:
                    known.setdefault(self._name, self._compute(instance))
            finally:
                _computing.pop(key, None)
        return cast(Value, known[self._name])
