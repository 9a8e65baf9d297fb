"""kohya's fine-tuning folders, `10_name class`: the repeats, then the text of uncaptioned images."""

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


def arrange(samples: Samples, request: Request) -> str | None:
    named = {folder: _named(f"{samples.root}/{folder}") for folder in set(samples.folders)}
    if not any(named.values()):
        return None
    files, captioned = samples.images["image"], captioned_stems(samples)
    found = [named[samples.folders[file]] for file in files]
    inside = [row for row, each in enumerate(found) if each]
    strays = [row for row, each in enumerate(found) if not each]
    if not inside:
        return None
    if request.layout != NAME:
        if any(samples.keys[row] in captioned for row in strays):
            return None
        has_captions = any(samples.keys[row] in captioned for row in inside)
        if not _is_evident(samples, {found[row] for row in inside}, has_captions, bool(strays)):
            return None
    samples.leave_out({files[row] for row in strays})  # such as the samples of a training run
    matches = [each for each in found if each]
    samples.no_splits |= {each[0] for each in matches}
    samples.default_captions = [each[2] for each in matches]
    samples.metadata["repeats"] = [each[1] for each in matches]
    folders = [samples.folders[file] for file in samples.images["image"]]
    is_regularisation = {each: bool(_REGULARISATION.search(each)) for each in set(folders)}
    if any(is_regularisation.values()):
        samples.metadata["is_reg"] = [is_regularisation[each] for each in folders]
    return (
        f"Folders such as {matches[0][0]!r} are kohya's: the number is the column repeats, and the "
        "text is the caption of images that have none."
    )


def _named(folder: str) -> tuple[str, int, str] | None:
    """The name, repeats and text of the innermost of these folders that has kohya's form."""
    found = next(filter(None, map(_FOLDER.fullmatch, reversed(folder.split("/")))), None)
    return (found[0], int(found[1]), found[2].strip()) if found else None


def _is_evident(
    samples: Samples, found: set[tuple[str, int, str] | None], has_captions: bool, has_strays: bool
) -> bool:
    """Classes may be numbered in the same way, as 1_cat, 2_dog, but not beside a trainer's files."""
    names = {each[0] for each in found if each}
    numbers = sorted(int(name.partition("_")[0]) for name in names)
    is_numbering = len(numbers) > 1 and numbers == list(range(numbers[0], numbers[-1] + 1))
    if any(is_trainer_cache(samples.paths[file]) for file in samples.others):
        return True
    if any(_REGULARISATION.search(each) for each in set(samples.folders)):
        return True
    if has_captions:
        return not (is_numbering and numbers[0] == 0)
    if has_strays:
        return any(_TRAINING.search(each) for each in set(samples.folders))
    has_splits = any(split_named(part) for each in set(samples.folders) for part in each.split("/"))
    return not (is_numbering or has_splits or 0 in numbers or names == {samples.root})
