"""All splits of a source, for the commands that take them together."""

import dataclasses
from typing import NamedTuple

from pixfeed._cli.source import Opened, Source
from pixfeed._cli.terminal import complain
from pixfeed._util.errors import DataError, SplitNeededError

_USUAL_ORDER = {"train": 0, "valid": 1, "test": 2}


class Unopened(NamedTuple):
    source: Source
    error: DataError


def open_splits(source: Source) -> dict[str | None, Opened | Unopened]:
    """The chosen split, or else each one. A source without splits has the one key None.

    A recipe is one pipeline, so it has only the split that it would take in Python.
    """
    from pixfeed._catalog.summaries import SUMMARIES

    if source.function == "load" and source.split is None:
        names = list(SUMMARIES[source.words[0]].splits)
    else:
        first = _attempt(source)
        if not (isinstance(first, Unopened) and isinstance(first.error, SplitNeededError)):
            return {source.split: first}
        names = sorted(filter(None, first.error.splits), key=lambda n: (_USUAL_ORDER.get(n, 3), n))
        if None in first.error.splits:
            complain("Warning", "Data outside the splits is left out. Give its path to see it.")
    return {name: _attempt(dataclasses.replace(source, split=name)) for name in names}


def _attempt(source: Source) -> Opened | Unopened:
    try:
        return source.open()
    except DataError as error:
        return Unopened(source, error)
