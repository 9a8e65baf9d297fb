"""Images that are only copies of others: thumbnails, and an editor's own files."""

import re

from pixfeed._formats.images.samples import Samples, is_rare_image, stem

_THUMBNAIL = re.compile(r"(?i)(?:^|(?<=/))[_@]?thumb(?:nail)?s?/|[-_.]thumb(?:nail)?$")


def leave_out(samples: Samples) -> None:
    """They are left out only where the original is there too."""
    keys, files, paths = samples.keys, samples.images["image"], samples.paths
    copies = set()
    if "thumb" in "".join(keys).lower():
        small = {key for key in keys if _THUMBNAIL.search(key)}
        originals = {key.rpartition("/")[2] for key in keys if key not in small}
        for key, file in zip(keys, files, strict=True):
            name = _THUMBNAIL.sub("", key).rpartition("/")[2]
            if key in small and not originals.isdisjoint((name, stem(name))):
                copies.add(file)
    if len(set(keys)) < len(keys):  # x.psd beside x.png
        rare = {file for file in files if is_rare_image(paths[file])}
        usual = {key for key, file in zip(keys, files, strict=True) if file not in rare}
        copies |= {
            file for key, file in zip(keys, files, strict=True) if file in rare and key in usual
        }
    if copies:
        samples.leave_out(copies)
