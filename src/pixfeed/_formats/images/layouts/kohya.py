"""kohya's fine-tuning folders, `10_name class`: the repeats, then the default caption."""

import re

from pixfeed._formats.format import Request
from pixfeed._formats.images.layouts.partners import captioned_stems
from pixfeed._formats.images.samples import Samples
from pixfeed._formats.splits import split_named
from pixfeed._formats.unused import is_trainer_cache

NAME = "kohya"

_FOLDER = re.compile(r"(0|[1-9][0-9]{0,2})_(.*[^\W\d_].*)")
_REGULARISATION = re.compile(r"(?i)(^|/)(reg|reg_\w+|regulari[sz]ation\w*)/")
_TRAINING = re.compile(r"(?i)(^|/)(img|train_data)/")
_MANY = 5  # so many different numbers count classes, and not repeats


def arrange(samples: Samples, request: Request) -> str | None:
    files, folders = samples.images["image"], samples.folders
    names = {
        each: (each or samples.root).rpartition("/")[2] for each in {folders[f] for f in files}
    }
    found = {folder: match for folder, name in names.items() if (match := _FOLDER.fullmatch(name))}
    if not found or not (request.layout == NAME or _is_evident(samples, found)):
        return None
    # kohya skips them too. They may be the samples of a training run.
    samples.leave_out({file for file in files if folders[file] not in found})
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
    captioned, folders = (
        captioned_stems(samples),
        [samples.folders[f] for f in samples.images["image"]],
    )
    with_captions = {
        each for each, key in zip(folders, samples.keys, strict=True) if key in captioned
    }
    if not with_captions <= found.keys():
        return False
    has_caches = any(is_trainer_cache(samples.paths[file]) for file in samples.others)
    if has_caches or any(map(_REGULARISATION.search, found)):
        return True
    numbers = sorted(int(name.partition("_")[0]) for name in {each[0] for each in found.values()})
    is_run = len(numbers) > 1 and numbers == list(range(numbers[0], numbers[-1] + 1))
    if with_captions:
        return not (is_run and numbers[0] == 0)
    if not found.keys() >= set(folders):
        return all(map(_TRAINING.search, found))
    are_classes = is_run or 0 in numbers or len(set(numbers)) == len(numbers) >= _MANY
    has_splits = any(split_named(part) for folder in found for part in folder.split("/"))
    return not (are_classes or has_splits or "" in found)
