"""An archive for each class, as ImageNet is downloaded: n01440764.tar, alone or in a larger tar."""

import posixpath
import re

from pixfeed._formats.format import Request
from pixfeed._formats.images.samples import Samples
from pixfeed._formats.splits import split_mentioned, split_named
from pixfeed._formats.unused import Note
from pixfeed._util.errors import Message, Option

NAME = "archives"

_SUFFIX = re.compile(r"(?i)(\.tar)?\.\w+$")
_SYNSET = re.compile(r"n[0-9]{8}")


def arrange(samples: Samples, request: Request) -> str | None:
    """The evidence is WordNet's ids, or images that are named after their archive."""
    if not samples.archives:
        return None
    files, is_forced = samples.images["image"], request.layout == NAME
    names = {path: _SUFFIX.sub("", posixpath.basename(path)) for path in set(samples.archives)}
    classes = {path: name for path, name in names.items() if is_forced or _may_be_a_class(name)}
    inside = [file for file in files if samples.archives[file] in classes]
    if len({samples.archives[file] for file in inside}) < 2 - is_forced:
        return None
    if not is_forced:
        outer = {path: posixpath.dirname(path) for path in classes}
        if any(samples.folders[f] not in ("", _inner(outer[samples.archives[f]])) for f in inside):
            return None  # their own folders are the classes
        if not all(_is_named_after(samples.paths[f], classes[samples.archives[f]]) for f in inside):
            are_parts = len(posixpath.commonprefix(list(classes.values()))) > 2  # part-a, part-b
            if len(inside) == len(files) and not samples.others and not are_parts:
                samples.notes.append(_doubt(samples.archives[inside[0]]))
            return None
    for file in inside:
        path = samples.archives[file]
        samples.folders[file] = classes[path]
        samples.outer_splits[file] = _split_above(path)
    samples.new_fields.add("label")
    return f"Each archive, such as {samples.archives[inside[0]]}, is a class."


def _may_be_a_class(name: str) -> bool:
    """Shards are numbered, and splits are named."""
    is_word = not re.search("[0-9]", name) and split_mentioned(name) is None and len(name) > 1
    return is_word or _SYNSET.fullmatch(name) is not None


def _is_named_after(path: str, name: str) -> bool:
    return _SYNSET.fullmatch(name) is not None or posixpath.basename(path).startswith(name)


def _inner(folder: str) -> str:
    """The part of a path that lies within a tar."""
    return "".join(re.split(r"(?i)\.(?:tar(?:\.\w+)?|tgz|zip)/", folder, maxsplit=1)[1:])


def _split_above(archive: str) -> str | None:
    for name in reversed(archive.split("/")[:-1]):
        if split := split_mentioned(name) if _SUFFIX.search(name) else split_named(name):
            return split
    return None


def _doubt(archive: str) -> Note:
    problem = f"The names of archives such as {archive} are not taken for classes."
    remedy = "Take them with {}, or confirm that with {}."
    options = Option("layout", NAME), Option("layout", "imagefolder")
    return Note(Message(problem, remedy, *options), is_about_fields=True)
