"""The rows of many shards, with only one shard's in memory at a time.

The rules for layouts, splits and labels look at a source as a whole, and take a kilobyte a row. So
they are given a few examples of each group of samples, and whatever is in no group. The other
samples get the split and the label of their group. If the rules treat an example otherwise than
they did within its shard, the shards depend on each other, and the rules need all their files.
"""

from collections.abc import Iterator

import numpy as np

from pixfeed._formats.format import Request
from pixfeed._formats.images.index import pack_rows
from pixfeed._formats.images.layouts import archives
from pixfeed._formats.images.samples import Samples
from pixfeed._formats.images.shards.examples import Examples
from pixfeed._formats.images.shards.groups import Groups, groups_of, may_name_images
from pixfeed._formats.images.shards.members import (
    IndexedMembers,
    Located,
    Members,
    loose_members,
    samples_of,
)
from pixfeed._formats.images.shards.store import Shards
from pixfeed._formats.images.sidecars import find_sidecars
from pixfeed._formats.images.split import Split
from pixfeed._io.index import Arrays, Index, pack_strings, with_prefix
from pixfeed._io.packed import Strings
from pixfeed._io.spool import Spool
from pixfeed._util.errors import DataError


def rows_by_groups(shards: Shards) -> Arrays | None:
    """As `pack_rows` gives them, or None if the shards depend on each other.

    If the metadata can be gathered shard by shard too, each split also has "members": each row's
    number among the members of its shard.
    """
    loose, numbers = shards.archives.loose, range(len(shards))
    summaries = [groups_of(shards, number).summary for number in numbers]
    if not all(summary.is_separable for summary in summaries) or any(
        may_name_images(file.name, str(file), file.read(0, file.size)) for file in loose
    ):
        return None
    examples = Examples(shards)
    parts = [Members.of(shards, number, examples.files[number]) for number in numbers]
    parts += loose_members(shards.archives)
    try:
        samples, members = samples_of(shards, parts, examples.names_clash)
        samples.stands_for = examples.counts()
        index, found = pack_rows(
            samples, shards.request, members.pack, sum(p.clutter for p in parts)
        )
    except DataError:
        if any(summary.has_failed for summary in summaries):
            raise
        return None  # the omitted files may put it right
    if samples.layout == archives.NAME:  # a group may span shards, but such a class does not
        return None
    splits, layouts = list(found.splits.values()), {summary.layout for summary in summaries}
    if not layouts <= {samples.layout, None} or not _place_groups(examples, splits):
        return None
    spool, is_separate = Spool(), _sidecars_are_in_their_shards(samples, members, shards.request)
    for number in numbers:
        groups = groups_of(shards, number)
        for split, arrays in _rows_of(shards, number, groups, examples, members, splits):
            is_separate &= bool(np.isin(arrays["members"], groups.files[0]).all())
            spool.extend(with_prefix(f"{split}/", arrays))
    wanted = {k: v for k, v in spool.arrays().items() if is_separate or not k.endswith("members")}
    return {**wanted, "summary": index["summary"]}


def _sidecars_are_in_their_shards(
    samples: Samples, members: IndexedMembers, request: Request
) -> bool:
    shard_of, images = members.places["archive"].tolist(), samples.images["image"]
    pairs = (pair for files in find_sidecars(samples, request).values() for pair in files.items())
    return all(shard_of[file] == shard_of[images[row]] for row, file in pairs)


def _place_groups(examples: Examples, splits: list[Split]) -> bool:
    """Notes each group's split and row. False if an example has not come out as in its shard."""
    places: dict[int, tuple[int, int]] = {}
    for number, split in enumerate(splits):
        if (np.diff(split.images["image"]) <= 0).any():
            return False
        places |= {file: (number, row) for row, file in enumerate(split.images["image"].tolist())}
    for shard, groups, row, group in examples:
        files = examples.numbers(shard, groups.files[:, row]).tolist()
        if files[0] not in places:
            return False
        number, at = places[files[0]]
        if group.split < 0:
            group.split, group.row = number, at
        split, own = splits[number], dict(zip(groups.summary.fields, files, strict=True))
        labels, captions = split.labels, split.captions
        if (
            number != group.split
            or any(own.get(name) != each[at] for name, each in split.images.items())
            or not own.keys() <= {*split.images, *split.problems}
            or (labels is not None and not np.array_equal(labels[at], labels[group.row]))
            or (captions is not None and captions[at] != groups.captions[row])
        ):
            return False
    return True


def _rows_of(
    shards: Shards,
    shard: int,
    groups: Groups,
    examples: Examples,
    members: IndexedMembers,
    splits: list[Split],
) -> Iterator[tuple[int, Index]]:
    """A shard's part of each split: its chosen and its omitted rows, in their order."""
    index, by_hash = shards.index(shard), examples.groups(shard)
    all_omitted = np.flatnonzero(~np.isin(groups.files[0], examples.files[shard]))
    hashes, which = np.unique(groups.of_row[all_omitted], return_inverse=True)
    places = [(by_hash[each].split, by_hash[each].row) for each in hashes.tolist()]
    split_of_row, example_of_row = np.array(places, np.int64).reshape(-1, 2)[which].T
    for number, split in enumerate(splits):
        main = split.images["image"]
        chosen = np.arange(*main.searchsorted(examples.starts[shard : shard + 2]))
        omitted = all_omitted[split_of_row == number]
        if not len(chosen) + len(omitted):
            continue
        files = examples.files[shard][main[chosen] - examples.starts[shard]]
        files = np.concatenate([files, groups.files[0, omitted]]).astype(np.int32)
        order = files.argsort()
        arrays: Index = {"members": files[order]}
        for i, (field, each) in enumerate(split.images.items()):
            others = Located.of(index, shard, groups.of(field, omitted))
            located = Located.joined([members.locate(each[chosen]), others])
            arrays |= with_prefix(f"{i}/", located.take(order).pack())
        if split.labels is not None:
            rows = np.concatenate([chosen, example_of_row[split_of_row == number]])
            arrays["labels"] = split.labels[rows[order]]
        if split.captions is not None:
            captions = Strings.joined([split.captions.take(chosen), groups.captions.take(omitted)])
            arrays |= with_prefix("captions/", pack_strings(captions.take(order)))
        yield number, arrays
