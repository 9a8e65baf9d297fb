"""Checks of users' arguments. Each returns the value in its plain form, or raises with a remedy."""

import difflib
import inspect
import math
import numbers
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

Name = TypeVar("Name", bound=str)


class UnknownColumnError(KeyError, ValueError):
    """It is what a dict would raise, and what any other senseless argument raises."""

    __str__ = ValueError.__str__  # KeyError's puts the message in quotes


def whole_number(name: str, value: object, low: int = 0, high: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    number = int(value)
    if not low <= number <= high:
        bound = f"at least {low}" if number < low else f"at most {high}"
        raise ValueError(f"{name} must be {bound}, not {number}.")
    return number


def real_number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be a finite number, not {value}.")
    if not low <= number <= high:
        bound = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {bound}, not {value}.")
    return number


def flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_names(**names: object) -> None:
    for argument, name in names.items():
        if name is not None and not isinstance(name, str):
            raise TypeError(f"{argument} must be the name of one field, not {name!r}.")


def seed_number(value: object) -> int:
    return whole_number("seed", value, 0, 2**64 - 1)


def one_of(name: str, value: Name, choices: Collection[str]) -> Name:
    if isinstance(value, str) and value in choices:
        return value
    hint = _suggestion(str(value), choices)
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.{hint}")


def check_column(name: str, known: Collection[str]) -> None:
    if name not in known:
        listed = ", ".join(map(repr, dict.fromkeys(known)))
        raise UnknownColumnError(
            f"There is no column {name!r}, only {listed}.{_suggestion(name, known)}"
        )


def keyword_options(function: Callable[..., object]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]


def check_options(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise TypeError(
                f"{owner} has no option {name!r}; it has {', '.join(known) or 'none'}."
                f"{_suggestion(name, known)}"
            )


def _suggestion(value: str, choices: Collection[str]) -> str:
    lowered = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(value.lower(), lowered, n=1)
    return f" Did you mean {lowered[nearest[0]]!r}?" if nearest else ""
