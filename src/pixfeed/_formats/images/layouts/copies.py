"""Images that are only copies of others: thumbnails, and an editor's or a trainer's own files."""

import re

from pixfeed._formats.images.samples import Samples, is_rare_image, stem

_THUMBNAIL = re.compile(r"(?i)(?:^|(?<=/))[_@]?thumb(?:nail)?s?/|[-_.]thumb(?:nail)?$")
_MAY_BE_A_CLASS = re.compile(r"(?i)(.*/|)thumbs?/")
_CONTROL = re.compile(r"(.*/|)_controls/(.+)\.\w+")
_ORIGINALS = "images", "img", "photos", "full", "large", "original", "originals"


def leave_out(samples: Samples) -> None:
    """They are left out only where the original is there too."""
    keys, files, paths = samples.keys, samples.images["image"], samples.paths
    copies = set()
    if "thumb" in "".join(keys).lower():
        small = {key for key in keys if _THUMBNAIL.search(key)}
        small -= _in_a_class(small, set(keys))
        originals = {key.rpartition("/")[2] for key in keys if key not in small}
        for key, file in zip(keys, files, strict=True):
            name = _THUMBNAIL.sub("", key).rpartition("/")[2]
            if key in small and not originals.isdisjoint((name, stem(name))):
                copies.add(file)
    if any(folder.endswith("_controls") for folder in set(samples.folders)):
        known = set(keys)  # ai-toolkit makes _controls/x.depth.jpg of x.jpg
        for key, file in zip(keys, files, strict=True):
            if (found := _CONTROL.fullmatch(key)) and found[1] + found[2] in known:
                copies.add(file)
    if len(set(keys)) < len(keys):  # x.psd beside x.png
        rare = {file for file in files if is_rare_image(paths[file])}
        usual = {key for key, file in zip(keys, files, strict=True) if file not in rare}
        copies |= {
            file for key, file in zip(keys, files, strict=True) if file in rare and key in usual
        }
    if copies:
        samples.leave_out(copies)


def _in_a_class(small: set[str], keys: set[str]) -> set[str]:
    """thumb/ beside index/ and palm/ is a class, even if their files have the same names."""
    folders = {key.rpartition("/")[0] for key in keys - small}
    places = {key: found[1] for key in small if (found := _MAY_BE_A_CLASS.match(key))}
    classes = {
        place
        for place in set(places.values())
        if folders.isdisjoint([place.rstrip("/"), *(place + name for name in _ORIGINALS)])
    }
    return {key for key, place in places.items() if place in classes}
