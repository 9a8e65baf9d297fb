"""Splits and classes from the folders that images lie in."""

from collections import Counter, defaultdict
from collections.abc import Collection

from pixfeed._formats.splits import split_mentioned, split_named

Folder = tuple[str, ...]
SplitFolder = tuple[str | None, Folder]  # a split, and a folder in it

# What datasets call a folder that is no class, in a split that has no labels.
_NO_CLASS = {"data", "image", "images", "img", "imgs", "unknown", "unlabeled", "unlabelled"}
_OTHER_SPLITS = {"eval", "evaluation", "extra", "holdout", "unlabeled", "unlabelled"}


def take_splits(
    places: Collection[SplitFolder], no_splits: Collection[str]
) -> dict[SplitFolder, SplitFolder]:
    """Moves each folder to its split, and drops the level that names the split.

    A folder comes with the split that its archive's name stands for, if any. In the names
    of `no_splits`, a word such as "train" means something else.
    """
    outers = {outer for outer, _ in places}
    moved = {}
    for outer in outers:
        inner = _take_splits([folder for each, folder in places if each == outer], no_splits)
        found = {split for split, _ in inner.values()}
        overruled = outer is not None and len(outers) > 1 and len(found) == 1 and found != {outer}
        for folder, (split, rest) in inner.items():
            moved[outer, folder] = (outer, folder) if split is None or overruled else (split, rest)
    return moved


def _take_splits(
    folders: Collection[Folder], no_splits: Collection[str]
) -> dict[Folder, SplitFolder]:
    branch = _first_branch(folders)
    depths = range(max(map(len, folders)))
    levels = [(depth, _splits_at(folders, depth, branch)) for depth in depths]
    levels = [(depth, splits) for depth, splits in levels if splits.keys().isdisjoint(no_splits)]
    depth, splits = max(levels, key=lambda level: len(set(level[1].values())), default=(0, {}))
    counts = Counter(splits.values())  # val/ and dev/ are not one split, so neither is "valid"
    splits = {name: split if counts[split] == 1 else f"{name}/" for name, split in splits.items()}
    if not splits:
        return {folder: (None, folder) for folder in folders}
    return {
        folder: (splits[folder[depth]], folder[:depth] + folder[depth + 1 :])
        if depth < len(folder)
        else (None, folder)
        for folder in folders
    }


def nested_splits(folders: Collection[Folder]) -> tuple[Folder, Folder] | None:
    """Two sibling split folders that `take_splits` left, as other images lie outside them."""
    seen: dict[Folder, str] = {}
    for folder in sorted(folders):
        for depth, name in enumerate(folder):
            if depth and split_named(name):
                other = seen.setdefault(folder[:depth], name)
                if split_named(other) != split_named(name):
                    return (*folder[:depth], other), folder[: depth + 1]
    return None


def name_classes(places: Collection[SplitFolder]) -> dict[SplitFolder, str | None]:
    """The class of each split's folders: None beside class folders, absent if there are none."""
    splits: dict[str | None, list[Folder]] = defaultdict(list)
    for split, folder in places:
        splits[split].append(folder)
    depths = {split: _first_branch(folders) for split, folders in splits.items()}
    # A split of one class does not branch where its classes are, but the other splits do.
    heights = {split: max(map(len, folders)) for split, folders in splits.items()}
    branching = {split: depth for split, depth in depths.items() if depth is not None}
    branching = {
        split: depth
        for split, depth in branching.items()
        if not any(heights[other] == heights[split] and d < depth for other, d in branching.items())
    }
    classes = {
        (split, folder): folder[branching[split]] if branching[split] < len(folder) else None
        for split, folder in places
        if split in branching
    }
    known, usual = set(classes.values()), set(branching.values())
    prefixes = {
        split: splits[split][0][: depths[split]] for split in splits if split not in branching
    }
    if not usual and (named := [prefix for prefix in prefixes.values() if prefix]):
        usual = {depth} if (depth := _first_branch(named)) is not None else set()
    for split, prefix in prefixes.items():
        guesses = [name for name in prefix if name in known]
        guesses += [name for depth in sorted(usual) for name in prefix[depth : depth + 1]]
        if guesses and (guesses[0] in known or not _is_wrapper(guesses[0], split)):
            classes |= {(split, folder): guesses[0] for folder in splits[split]}
    return classes


def _is_wrapper(name: str, split: str | None) -> bool:
    return split is None or name.lower() in _NO_CLASS or split_mentioned(name) == split


def _first_branch(folders: Collection[Folder]) -> int | None:
    """The depth of the first folder level at which these paths differ."""
    for depth in range(max(map(len, folders))):
        if len({folder[depth : depth + 1] for folder in folders}) > 1:
            return depth
    return None


def _splits_at(folders: Collection[Folder], depth: int, branch: int | None) -> dict[str, str]:
    """The split of each name at this level, if it is a level of splits."""
    names = {folder[depth] for folder in folders if depth < len(folder)}
    named = {name: split for name in names if (split := split_named(name))}
    if branch is not None and depth > branch:  # as in cat/train, cat/test
        whole = len(named) == len(names) and all(depth < len(folder) for folder in folders)
        return named if whole else {}
    if len(named) == len(names):
        return named
    mentioned = {name: name for name in names if name.lower() in _OTHER_SPLITS}
    mentioned |= {name: split for name in names if (split := split_mentioned(name))}
    counts = Counter(mentioned.values())
    # As in train2017, val2017; or trainA, trainB, testA, testB; or train, train_masks.
    if (len(counts) > 1 and 2 * len(mentioned) >= len(names)) or (named and names <= {*mentioned}):
        alone = {name: split for name, split in mentioned.items() if counts[split] == 1}
        return {name: name for name in names} | alone | named
    # "train" is also a class, of CIFAR-100 for one. Among others it takes more to be a split.
    inside = [f for f in folders if depth < len(f) and f[depth] in named]
    if len(set(named.values())) > 1 or (len(inside) > 1 and len(names) <= 3):
        return {name: named.get(name, name) for name in names}
    return {}
