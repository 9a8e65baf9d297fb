"""Rows that are computed when they are read, and stored nowhere."""

from collections.abc import Sequence
from typing import NamedTuple

from pixfeed._dataset.columns.column import Column, DenseColumn, FieldSpec, Rows
from pixfeed._kernels.rng import Rng
from pixfeed._util.digest import Part, digest


class Draws(NamedTuple):
    """The randomness of a generated dataset. Its columns share it, and so agree on each row."""

    key: int
    length: int

    def at(self, rows: Rows) -> Rng:
        """A row's draws depend only on the key, its number and how many calls came before."""
        return Rng(self.key, rows, {})


class GeneratedColumn(DenseColumn):
    """A row is a pure function of its draws, the field, `settings` and the `sources`."""

    def __init__(
        self,
        spec: FieldSpec,
        draws: Draws,
        settings: Part = None,
        sources: Sequence[Column] = (),
    ) -> None:
        super().__init__(spec)
        self._draws = draws
        self._settings = settings
        self._sources = tuple(sources)

    def __len__(self) -> int:
        return self._draws.length

    def fingerprint(self) -> str:
        sources = (source.fingerprint() for source in self._sources)
        return digest(self._draws, self.field.shape, self._settings, *sources)

    def source_version(self) -> str:
        return digest(*(source.source_version() for source in self._sources))
