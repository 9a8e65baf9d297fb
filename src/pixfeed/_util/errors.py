"""Errors and warnings about data. A senseless argument gets Python's ValueError or TypeError."""

import errno
import inspect
import json
import re
import string
import warnings
from collections.abc import Callable
from typing import NamedTuple, Self

# Controls, lone surrogates (the bytes of an undecodable name), line breaks, and reordering marks.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def escaped(text: object) -> str:
    """The text as one line, with every character that a terminal would obey as an escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def in_units(size: float) -> str:
    for unit in "B", "kB", "MB", "GB":
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"


class Option(NamedTuple):
    """An argument that a remedy names. The command line spells it as a flag."""

    name: str
    value: object = ...  # the ellipsis where no value is suggested
    python: str = ""  # its spelling, if that is not `name=value`

    def __str__(self) -> str:
        if self.python or self.value is ...:
            return self.python or f"{self.name}="
        is_text = isinstance(self.value, str)
        return (
            f"{self.name}={json.dumps(self.value, ensure_ascii=False) if is_text else self.value}"
        )


class Message(str):
    """The text of an error or a warning, which keeps the options of its remedy as data.

    `problem` is any text. `remedy` is a constant template. `{}` takes the next of `values`: text,
    an Option, or another Message or exception. `{split}` is that option, with its value if
    `options` has one.

    >>> print(Message("The labels run 1..3.", "If they start at {}, give {label_offset}.", 1,
    ...               label_offset=-1))
    The labels run 1..3. If they start at 1, give label_offset=-1.
    """

    parts: list[str | Option]

    def __new__(
        cls, problem: object, remedy: str = "", /, *values: object, **options: object
    ) -> Self:
        parts, remaining = _parts_of(problem), iter(values)
        parts += [" "] if str(problem) and remedy else []
        for text, name, _, _ in string.Formatter().parse(remedy):
            parts.append(text)
            if name is not None:
                parts += (
                    [Option(name, options.get(name, ...))] if name else _parts_of(next(remaining))
                )
        message = super().__new__(cls, _joined(parts, str))
        message.parts = parts
        return message

    def spelled(self, spell: Callable[[Option], str]) -> str:
        """The text with each option as `spell` writes it."""
        return _joined(self.parts, spell)


def _parts_of(value: object) -> list[str | Option]:
    if isinstance(value, BaseException) and len(value.args) == 1:
        value = value.args[0] if isinstance(value.args[0], Message) else value
    if isinstance(value, Message):
        return list(value.parts)
    return [value if isinstance(value, Option) else str(value)]


def _joined(parts: list[str | Option], spell: Callable[[Option], str]) -> str:
    return escaped("".join(p if isinstance(p, str) else spell(p) for p in parts))


class DataError(Exception):
    """The data is missing, damaged or ambiguous. The message names the place and the remedy.

    >>> try:
    ...     pf.open("no/such/folder")
    ... except pf.DataError as error:
    ...     print(error)
    no/such/folder does not exist. Check the path...
    """

    __module__ = "pixfeed"

    def __str__(self) -> str:
        return escaped(super().__str__())  # it quotes names from the data


class BadRowError(DataError):
    """One row's own bytes are bad, so another row may replace it.

    A failure to reach the bytes is a plain DataError: it might not recur in another run.
    """


class DamagedFileError(DataError):
    """A file was reached, but is cut off or damaged. Every run and every rank finds the same."""


def damage_or_failure(cause: Exception) -> type[DataError]:
    """The class of a parser's error. A disk that fails to deliver the bytes may yet recover."""
    is_damage = getattr(cause, "errno", None) in (None, errno.EINVAL)  # of a seek out of the file
    return DamagedFileError if is_damage else DataError


class SplitNeededError(DataError):
    """The source has several splits, and none was chosen."""

    def __init__(self, message: str, splits: tuple[str | None, ...] = ()) -> None:
        super().__init__(message)
        self.splits = splits  # None stands for data outside them


class NoFieldError(DataError):
    """The source lacks a field that `fields` names."""


class DataWarning(UserWarning):
    """The class of every warning about data, so that you can silence them or make them errors.

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", pf.DataWarning)
    ...     data = pf.open(np.zeros((4, 8, 8, 3), np.uint8))
    """

    __module__ = "pixfeed"


def warn(message: str) -> None:
    """Warns about data, at the user's line that called into pixfeed."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("pixfeed."):
        frame, level = frame.f_back, level + 1
    warnings.warn(DataWarning(Message(message)), stacklevel=level)


class WarnOnce:
    """`warn`, but once for each text."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warn(message)
