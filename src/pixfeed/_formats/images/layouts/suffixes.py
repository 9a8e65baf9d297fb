"""Partners whose names differ by a constant suffix: x.jpg and x-masklabel.png."""

import functools
import re
from collections import Counter, defaultdict

from pixfeed._formats.format import Request
from pixfeed._formats.images.layouts.partners import (
    MAIN_NAMES,
    ROLES,
    captioned_stems,
    described_images,
    doubt,
    is_given,
    join_partners,
    main_name,
)
from pixfeed._formats.images.samples import Samples, stem
from pixfeed._util.errors import DataError, Message

NAME = "suffixes"

_WORD = re.compile(r"(?:[-_]|(?<=[0-9])(?=x[2-8]$))((?:depth|normal)_map|[A-Za-z]+|x[2-8])$")
_ANY_WORD = re.compile(r"\n(?:(?<=[A-Za-z]\n)|(?<=x[2-8]\n))")  # quick, as it starts with a literal
_ONETRAINER = {"masklabel": "mask", "condlabel": "conditioning"}
_COPIES = re.compile(r"(?i)flip\w*|mirror\w*|rot|rotated|crop|cropped|copy|aug|augmented")
_RENAMED = _ONETRAINER | {"mask": "mask", "seg": "segmentation"}


def arrange(samples: Samples, request: Request) -> str | None:
    """The evidence is a word that names a role, or captions that only one of each pair has."""
    if not _ANY_WORD.search("\n".join([*samples.keys, ""])):
        return None
    by_word: dict[str, dict[str, int]] = defaultdict(dict)
    for key, file in zip(samples.keys, samples.images["image"], strict=True):
        if (found := _WORD.search(key)) and found.end() == len(key):
            by_word[found[1]][key[: found.start()]] = file
    if not by_word:
        return None
    chosen = _partner_words(samples, by_word, request.layout == NAME)
    taken = {file for word in chosen for file in by_word[word].values()}
    if not taken:
        return None
    if (twice := Counter(samples.keys).most_common(1)[0])[1] > 1:
        problem = f"Several images in {request.source} are named {twice[0]}, but for their suffix."
        remedy = "Rename one, so that partners can be matched, or keep all as rows with {layout}."
        raise DataError(Message(problem, remedy, layout="imagefolder"))
    files = {_RENAMED.get(word.lower(), word): by_word[word] for word in chosen}
    rest = zip(samples.keys, samples.images["image"], strict=True)
    if bare := {key: file for key, file in rest if file not in taken}:
        files[""] = bare
    captioned = _captioned_words(samples, files)
    usual = (*MAIN_NAMES, captioned[0].lower()) if len(captioned) == 1 else MAIN_NAMES
    fields = join_partners(samples, files, main_name(files, usual, request))
    return f"Images whose names differ by {' or '.join(map(repr, chosen))} are one row: {fields}."


def _captioned_words(samples: Samples, by_word: dict[str, dict[str, int]]) -> list[str]:
    """Those that may name the main image, and whose images all have a caption file."""
    stems = captioned_stems(samples)
    return [
        word
        for word, files in by_word.items()
        if not is_given(word) and all(stem(samples.paths[file]) in stems for file in files.values())
    ]


def _partner_words(
    samples: Samples, by_word: dict[str, dict[str, int]], is_forced: bool
) -> list[str]:
    keys, described = set(samples.keys), functools.cache(lambda: described_images(samples))

    def are_described(word: str) -> bool:
        return not described().isdisjoint(by_word[word].values())

    def note_doubt(word: str) -> None:
        example = samples.paths[next(iter(by_word[word].values()))]
        samples.notes.append(doubt(f"Images such as {example}", NAME))

    # x_input.png and x_target.png: every file has a word, and all words have the same keys.
    first = next(iter(by_word.values())).keys()
    is_complete = len(first) * len(by_word) == len(keys) and len(by_word) > 1
    if is_complete and all(files.keys() == first for files in by_word.values()):
        unknown = [word for word in by_word if word.lower() not in ROLES]
        mains = [word for word in by_word if not is_given(word)]
        is_opposite = any(word != main and word in main for word in by_word for main in mains)
        has_one_main = len(first) > 1 and len(mains) == 1 and not is_opposite  # as nomask is
        if len(first) > 1 and not any(map(_COPIES.fullmatch, by_word)):
            has_one_main |= len(_captioned_words(samples, by_word)) == 1
        if is_forced or ((not unknown or has_one_main) and not all(map(are_described, by_word))):
            return sorted(by_word)
        are_alike = len(unknown) < len(by_word) or first <= captioned_stems(samples)
        if len(first) > 1 and are_alike and not all(map(are_described, by_word)):
            note_doubt(min(by_word))
        return []

    # x.png and x_mask.png: every file with the word has a partner without it.
    matched = [w for w in by_word if by_word[w].keys() <= keys or w.lower() in _ONETRAINER]
    bare = len(keys) - sum(len(by_word[word]) for word in matched)
    chosen = []
    for word in sorted(matched):
        files, is_role = by_word[word], word.lower() in ROLES
        if is_forced or word.lower() in _ONETRAINER:
            chosen.append(word)
        elif not (is_role or len(files) == bare) or _COPIES.fullmatch(word) or are_described(word):
            continue
        elif 2 * len(files) >= bare if is_role else files.keys() <= captioned_stems(samples):
            chosen.append(word)
        elif is_role or bare > 1:
            note_doubt(word)
    return chosen
