"""What is wrong or suspicious in scanned data. Rows are numbered as in their dataset."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.dataset import table_of
from pixfeed._tools.inspect.reading import main_field
from pixfeed._tools.inspect.scan import Scan
from pixfeed._tools.inspect.summary import UNLABELLED, has_classes
from pixfeed._transforms.spec import Rows

_ODD_FACTOR = 4


class Flaw(NamedTuple):
    field: str
    problem: str
    rows: Rows  # none, if it concerns the field as a whole


def duplicates(scan: Scan) -> list[Rows]:
    """The groups of rows whose main field has equal values, in the order of their first rows."""
    rows = np.flatnonzero(scan.main.readable)
    return [rows[group] for group in _repeats(scan.main.digests[rows])]


def shared_rows(scans: Mapping[str, Scan]) -> list[dict[str, Rows]]:
    """Likewise, for values that occur in more than one split."""
    names, found = list(scans), [each.main for each in scans.values()]
    splits = np.repeat(np.arange(len(found)), [each.readable.sum() for each in found])
    rows = np.concatenate([np.flatnonzero(each.readable) for each in found])
    return [
        {names[split]: rows[group[splits[group] == split]] for split in np.unique(splits[group])}
        for group in _repeats(np.concatenate([each.digests[each.readable] for each in found]))
        if splits[group[0]] != splits[group[-1]]
    ]


def odd_sizes(scan: Scan) -> Rows:
    """Where most images share a size, all others. Else those with a side far from the median."""
    rows = np.flatnonzero(scan.main.readable)
    sizes = scan.main.sizes[rows]
    if not sizes.size:
        return rows[:0]
    median = np.median(sizes, axis=0)
    is_odd = (sizes != median).any(1)
    if 2 * is_odd.sum() >= len(rows):
        is_odd = ((sizes * _ODD_FACTOR < median) | (sizes > median * _ODD_FACTOR)).any(1)
    return rows[np.flatnonzero(is_odd)]


def value_flaws(scan: Scan) -> Iterator[Flaw]:
    """Those of all fields but the label."""
    main = scan.main
    for field, its in scan.fields.items():
        if field != "label" and its.flawed.any():
            is_text = scan.data.fields[field].dtype.hasobject
            yield Flaw(field, "blank" if is_text else "NaN or infinite", np.flatnonzero(its.flawed))
        if its.sizes.size and main.sizes.size:
            both = its.readable & main.readable
            differs = both & (its.sizes != main.sizes).any(1)
            if 0 < differs.sum() < both.sum():  # if all differ, it is meant: as in super-resolution
                problem = f"another size than {main_field(scan.data)!r}"
                yield Flaw(field, problem, np.flatnonzero(differs))


def label_flaws(scan: Scan, duplicated: list[Rows]) -> Iterator[Flaw]:
    if (its := scan.fields.get("label")) is None:
        return
    known = np.flatnonzero(its.readable)
    found = {"NaN or infinite": np.flatnonzero(its.flawed)}
    groups = (group[its.readable[group]] for group in duplicated)
    torn = [group for group in groups if (its.digests[group] != its.digests[group[:1]]).any()]
    found["duplicates have different labels"] = np.concatenate([known[:0], *torn])
    if has_classes(scan.data) and len(known):
        labels = table_of(scan.data).read(known, ["label"])["label"]
        found[f"unlabelled ({UNLABELLED})"] = known[labels == UNLABELLED]
        found["negative"] = known[labels < UNLABELLED]
        for problem in _unused_classes(np.unique(labels[labels >= 0]), scan.data.classes):
            yield Flaw("label", problem, known[:0])
    yield from (Flaw("label", problem, rows) for problem, rows in found.items() if len(rows))


def _unused_classes(used: NDArray[np.int64], classes: list[str] | None) -> Iterator[str]:
    if classes is None:
        if len(used) > 1 and used[0] == 1:
            yield "the labels start at 1; label_offset=-1 shifts them"
    elif len(used) and len(unused := np.setdiff1d(np.arange(len(classes)), used)):
        examples = ", ".join(classes[label] for label in unused[:5]) + ", ..." * (len(unused) > 5)
        yield f"no row has {len(unused):,} of the {len(classes):,} classes: {examples}"


def _repeats(digests: NDArray[np.void]) -> list[Rows]:
    """The places of each value that occurs more than once."""
    order = digests.argsort(kind="stable")
    ordered = digests[order]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1], True])
    repeated = np.flatnonzero(np.diff(starts) > 1)
    return sorted((order[starts[i] : starts[i + 1]] for i in repeated), key=lambda group: group[0])
