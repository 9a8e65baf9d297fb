"""Rows that are computed when they are read, and stored nowhere."""

from collections.abc import Sequence
from typing import NamedTuple

from pixfeed._columns.column import Column, Field, Kind, Rows
from pixfeed._digest import Part, digest
from pixfeed._random.draws import Rng


class Draws(NamedTuple):
    """The randomness of a generated dataset. Its columns share it, and so agree on each row."""

    key: int
    length: int

    def at(self, rows: Rows) -> Rng:
        """A row's draws depend only on the key, its number and how many calls came before."""
        return Rng(self.key, rows, {})


class GeneratedColumn(Column):
    """A row is a pure function of its draws, the field, `settings` and the `sources`."""

    def __init__(
        self,
        field: Field,
        kind: Kind,
        draws: Draws,
        settings: Part = None,
        sources: Sequence[Column] = (),
    ) -> None:
        self.field, self.kind = field, kind
        self._draws = draws
        self._settings = settings
        self._sources = tuple(sources)

    def __len__(self) -> int:
        return self._draws.length

    def fingerprint(self) -> str:
        sources = (source.fingerprint() for source in self._sources)
        return digest(self._draws, self.field.shape, self._settings, *sources)

    def stamp(self) -> str:
        return digest(*(source.stamp() for source in self._sources))
