"""kohya's fine-tuning folders, `10_name class`: the repeats, then the default caption."""

import re

from pixfeed._formats.format import Request
from pixfeed._formats.images.layouts.partners import captioned_stems
from pixfeed._formats.images.samples import Samples, has_image_suffix
from pixfeed._formats.splits import split_named
from pixfeed._formats.unused import is_trainer_cache
from pixfeed._util.errors import Message

NAME = "kohya"

_FOLDER = re.compile(r"([0-9]{1,3}|1000)_(.*)")  # a larger number is more likely a year
_TYPICAL = re.compile(r"[1-9][0-9]*_(?!to_\d).*[^\W\d_].*")  # but 18_to_25 is an age
_REGULARISATION = re.compile(
    r"(?i)(^|/)(reg|reg[-_ ]\w+|regulari[sz]ation[^/]*|class_(images|data\w*))/"
)
_TRAINING = re.compile(r"(?i)(^|/)(img|train_data)/")
_RUN_OUTPUT = re.compile(r"(?i)(^|/)(models?|logs?|outputs?)/")
_MANY = 5  # so many different numbers count classes, and not repeats


def arrange(samples: Samples, request: Request) -> str | None:
    files, folders = samples.images["image"], samples.folders
    names = {
        each: (each or samples.root).rpartition("/")[2] for each in {folders[f] for f in files}
    }
    found = {folder: match for folder, name in names.items() if (match := _FOLDER.fullmatch(name))}
    if not found:
        return None
    samples.no_splits |= {match[0] for match in found.values() if " " in match[0]}  # 2_test tube
    if request.layout != NAME and not _is_evident(samples, found):
        if len(found) == len(names):
            reason = f"The number in a name such as {min(names.values())!r} is not read as repeats."
            samples.decisions.append(Message(reason, "{layout} does that.", layout=NAME))
        return None
    # kohya skips them too. They may be the samples of a training run.
    samples.leave_out({file for file in files if folders[file] not in found})
    outputs = {f for f in samples.others if _RUN_OUTPUT.search(samples.paths[f])}
    outputs = {f for f in outputs if folders[f] not in found}
    samples.account_for({f for f in outputs if not has_image_suffix(samples.paths[f])})
    rows = [folders[file] for file in samples.images["image"]]
    samples.no_splits |= {match[0] for match in found.values()}
    samples.default_captions = [found[folder][2].strip() for folder in rows]
    samples.metadata["repeats"] = [int(found[folder][1]) for folder in rows]
    if regularisation := set(filter(_REGULARISATION.search, found)):
        samples.metadata["is_reg"] = [folder in regularisation for folder in rows]
    return (
        f"Folders such as {found[rows[0]][0]!r} are kohya's: the number is the column repeats, and "
        "the text is the caption of images that have none."
    )


def named_folder(path: str) -> tuple[int, str] | None:
    """The repeats and the default caption, if the folder is named as kohya's are."""
    match = _FOLDER.fullmatch(path.rstrip("/").rpartition("/")[2])
    return (int(match[1]), match[2].strip()) if match else None


def _is_evident(samples: Samples, found: dict[str, re.Match[str]]) -> bool:
    """Classes may be numbered in the same way, as 1_cat and 2_dog."""
    captioned = captioned_stems(samples)
    folders = [samples.folders[file] for file in samples.images["image"]]
    states = set(zip(folders, (key in captioned for key in samples.keys), strict=True))
    with_captions = {folder for folder, has_caption in states if has_caption}
    others = set(folders) - found.keys()
    if others and all(has_caption for _, has_caption in states):
        return False  # nothing is missing, so no row should be left out
    if any(map(_REGULARISATION.search, found)):
        return True
    if all(map(_TRAINING.search, found)):
        others = set(filter(_TRAINING.search, others))  # the rest is what the run has made
    if len(others) > len(found):
        return False
    old_caches = {f"{key}.npz" for key in samples.keys}
    if any(is_trainer_cache(p := samples.paths[f]) or p in old_caches for f in samples.others):
        return True
    if with_captions & found.keys():
        return not _count_from(found, 0) and not (_count_from(found, 1) and _are_padded(found))
    if "" in found:  # the folder was opened by itself
        return " " in found[""][0] and _are_repeats(found)
    splits = {split_named(part) for folder in found for part in folder.split("/")} - {None}
    return others <= {""} and len(splits) < 2 and _are_repeats(found)


def _are_repeats(found: dict[str, re.Match[str]]) -> bool:
    """By the names alone."""
    numbers, matches = _numbers(found), found.values()
    if not all(_TYPICAL.fullmatch(match[0]) for match in matches):
        return False
    if all(" " in match[2] for match in matches):  # a name, and then a class
        return not (_count_from(found, 1) and len(numbers) >= _MANY)
    are_amounts = len(numbers) > 1 and len({match[2] for match in matches}) == 1  # 2_door, 4_door
    return not (are_amounts or _count_from(found, 1) or len(set(numbers)) == len(numbers) >= _MANY)


def _are_padded(found: dict[str, re.Match[str]]) -> bool:
    return any(match[0].startswith("0") for match in found.values())


def _count_from(found: dict[str, re.Match[str]], first: int) -> bool:
    numbers = _numbers(found)
    return len(numbers) > 1 and numbers == list(range(first, first + len(numbers)))


def _numbers(found: dict[str, re.Match[str]]) -> list[int]:
    """One for each name, since the same classes recur in every split."""
    return sorted(int(name.partition("_")[0]) for name in {match[0] for match in found.values()})
