"""Attributes that are computed at their first use, on any thread."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

Value = TypeVar("Value")

_computing: dict[tuple[int, str], threading.RLock] = {}
if hasattr(os, "register_at_fork"):  # a child has none of the threads that hold these locks
    os.register_at_fork(after_in_child=_computing.clear)


class lazy(Generic[Value]):
    """A thread-safe cached property: one thread computes the value, and the others wait for it.

    `functools.cached_property` has one lock for all instances in Python 3.11, which a fork can
    leave locked. Later versions have no lock, so several threads would compute the value.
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
