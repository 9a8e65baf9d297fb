"""Matches the names of partners that differ by a constant suffix: 0001 and 0001x4."""

import itertools
import os
import re
from collections.abc import Sequence

# Where a suffix may start: at a separator before a letter, or at a letter after a digit.
_START = re.compile(r"[-_. ]+(?=[A-Za-z])|(?<=[0-9])(?=[A-Za-z])")
_MAX_SUFFIXES = 4


def spelled_like(stems: Sequence[str], others: Sequence[str]) -> list[str]:
    """The stems with the suffix of the others in place of their own, if only then they match."""
    known = set(others)
    if stems and others and known.isdisjoint(stems):
        pairs = itertools.product(_suffixes(stems), _suffixes(others))
        for own, theirs in sorted(pairs, key=lambda pair: len(pair[0]) + len(pair[1])):
            changed = [stem.removesuffix(own) + theirs for stem in stems]
            if 2 * len(known.intersection(changed)) > min(len(stems), len(known)):
                return changed
    return list(stems)


def _suffixes(stems: Sequence[str]) -> list[str]:
    """Those that all stems have, and the empty one."""
    shared = len(os.path.commonprefix([stem[::-1] for stem in stems]))  # noqa: RUF071
    name = stems[0].rpartition("/")[2]
    found = [name[each.start() :] for each in _START.finditer(name) if each.start()]
    return ["", *[suffix for suffix in found if len(suffix) <= shared][-_MAX_SUFFIXES:]]
