"""The options that every generated dataset has."""

from pixfeed._dataset.columns.generated import Draws
from pixfeed._kernels.rng import derive_key
from pixfeed._util.arguments import one_of, seed_number, whole_number

SPLITS = "train", "valid", "test"
_MOST_ROWS = 10**18


def draws_for(name: str, split: str, rows: int | None, seed: int, usual: int) -> Draws:
    """Each dataset, split and seed has a key of its own. `usual` stands in for `rows`."""
    key = derive_key(seed_number(seed), f"{name}/{one_of('split', split, SPLITS)}")
    return Draws(key, whole_number("rows", usual if rows is None else rows, 1, _MOST_ROWS))


def usual_rows(split: str, train: int) -> int:
    return train if split == "train" else 10_000
