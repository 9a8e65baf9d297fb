"""What all generated datasets share: their random draws, and the base class of their columns."""

from collections.abc import Sequence
from typing import NamedTuple

from pixfeed._dataset.columns.column import Column, DenseColumn
from pixfeed._kernels.rng import Rng, derive_key
from pixfeed._transforms.spec import FieldSpec, Rows
from pixfeed._util.arguments import one_of, seed_number, whole_number
from pixfeed._util.digest import Part, digest

SPLITS = "train", "valid", "test"
_MAX_ROWS = 10**18


class Draws(NamedTuple):
    """The randomness of a generated dataset. Its columns share it, so they agree on each row."""

    key: int
    length: int

    def at(self, rows: Rows) -> Rng:
        """A row's draws depend only on the key, its number and how many calls came before."""
        return Rng(self.key, rows, {})


def draws_for(name: str, split: str, rows: int | None, seed: int, default: int) -> Draws:
    """Each dataset, split and seed has its own key. `default` is used if `rows` is None."""
    key = derive_key(seed_number(seed), f"{name}/{one_of('split', split, SPLITS)}")
    return Draws(key, whole_number("rows", default if rows is None else rows, 1, _MAX_ROWS))


def default_rows(split: str, train: int) -> int:
    return train if split == "train" else 10_000


class GeneratedColumn(DenseColumn):
    """Computes rows as they are read, from the draws, `settings` and `sources` alone."""

    worth_caching = False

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
        return digest(self._draws, self.spec.shape, self._settings, *sources)

    def source_version(self) -> str:
        return digest(*(source.source_version() for source in self._sources))
