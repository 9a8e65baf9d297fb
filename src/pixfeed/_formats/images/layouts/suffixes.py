"""Partners whose names differ by a constant suffix: x.jpg and x-masklabel.png."""

import re
from collections import defaultdict

from pixfeed._formats.format import Request
from pixfeed._formats.images.layouts.partners import (
    MAIN_NAMES,
    ROLES,
    captioned_stems,
    doubt,
    join_partners,
    main_name,
)
from pixfeed._formats.images.samples import Samples, stem

NAME = "suffixes"

_WORD = re.compile(r"[-_]([A-Za-z]+)$", re.MULTILINE)
_ONETRAINER = {"masklabel": "mask", "condlabel": "conditioning"}
_RENAMED = _ONETRAINER | {"mask": "mask", "seg": "segmentation"}


def arrange(samples: Samples, request: Request) -> str | None:
    """The evidence is a word that names a role, or captions that only one of each pair has."""
    if not _WORD.search("\n".join(samples.keys)) or len(set(samples.keys)) < len(samples.keys):
        return None
    by_word: dict[str, dict[str, int]] = defaultdict(dict)
    for key, file in zip(samples.keys, samples.images["image"], strict=True):
        if (found := _WORD.search(key)) and found.end() == len(key):
            by_word[found[1]][key[: found.start()]] = file
    if not by_word:  # a name has a line break
        return None
    chosen = _partner_words(samples, by_word, request.layout == NAME)
    taken = {file for word in chosen for file in by_word[word].values()}
    if not taken:
        return None
    files = {_RENAMED.get(word.lower(), word): by_word[word] for word in chosen}
    rest = zip(samples.keys, samples.images["image"], strict=True)
    if bare := {key: file for key, file in rest if file not in taken}:
        files[""] = bare
    fields = join_partners(samples, files, main_name(files, MAIN_NAMES, request))
    return f"Images whose names differ by {' or '.join(map(repr, chosen))} are one row: {fields}."


def _partner_words(
    samples: Samples, by_word: dict[str, dict[str, int]], is_forced: bool
) -> list[str]:
    keys, captioned = set(samples.keys), captioned_stems(samples)

    def has_captions(word: str) -> bool:
        return any(stem(samples.paths[file]) in captioned for file in by_word[word].values())

    # x_input.png and x_target.png: every file has a word, and all words have the same keys.
    first = next(iter(by_word.values())).keys()
    is_complete = len(first) * len(by_word) == len(keys) and len(by_word) > 1
    if is_complete and all(files.keys() == first for files in by_word.values()):
        are_roles = all(word.lower() in ROLES for word in by_word)
        is_evident = are_roles and not all(map(has_captions, by_word))
        return sorted(by_word) if is_forced or is_evident else []

    # x.png and x_mask.png: every file with the word has a partner without it.
    matched = [word for word in by_word if by_word[word].keys() <= keys or word in _ONETRAINER]
    bare = len(keys) - sum(len(by_word[word]) for word in matched)
    chosen = []
    for word in sorted(matched):
        files, is_role = by_word[word], word.lower() in ROLES
        if is_forced or word in _ONETRAINER:
            chosen.append(word)
        elif has_captions(word):
            continue
        elif (is_role and 2 * len(files) >= bare) or (len(files) == bare and captioned >= {*files}):
            chosen.append(word)
        elif is_role or len(files) == bare > 1:
            example = samples.paths[next(iter(files.values()))]
            samples.notes.append(doubt(f"Images such as {example}", NAME))
    return chosen
