"""Gives each row of a split its caption, or says why it has none."""

from typing import Any

from pixfeed._formats.format import Request
from pixfeed._formats.images.annotations import Annotation, Annotations
from pixfeed._formats.images.captions import stored_caption
from pixfeed._formats.images.layouts.kohya import named_folder
from pixfeed._formats.images.layouts.pairs import paired_folders
from pixfeed._formats.images.layouts.partners import is_given
from pixfeed._formats.images.samples import Samples
from pixfeed._formats.images.split import Split
from pixfeed._formats.splits import split_named
from pixfeed._formats.unused import Note, some_of
from pixfeed._io.packed import Strings
from pixfeed._util.errors import Message, Option

_FILL = "Or give those a text with {} or {}."
_FILL_OPTIONS = Option("missing_caption", "empty"), Option("missing_caption", "folder")


def find_captions(
    split: Split, samples: Samples, annotations: Annotations, request: Request
) -> None:
    """A row takes its caption from the first source that has one for it."""
    cells: dict[int, Any] = {}
    sources: list[Annotation] = []
    for source in annotations.sources["caption"]:
        if sources and source.is_new != sources[0].is_new:  # a description is no caption's stand-in
            break
        if found := {
            r: source.values[r] for r in split.rows if r in source.values and r not in cells
        }:
            cells |= found
            sources.append(source)
    lacking = [row for row in split.rows if row not in cells]
    null = [row for row in split.rows if cells.get(row, "") is None]
    if request.missing_caption or samples.default_captions:
        cells |= {row: _default(row, split, samples, request) for row in lacking + null}
        if lacking:
            split.new_fields.add("caption")
    elif sources and lacking:
        problem = Message(
            f"{samples.count(lacking):,} of {samples.count(split.rows):,} images lack a caption: "
            f"{samples.name(lacking[0])} {sources[0].missing_message}.",
            *_remedy(lacking, list(cells), samples),
        )
        if sources[0].is_optional:
            split.notes.append(Note(Message("No captions are read, since", "{}", problem), True))
        else:
            split.problems["caption"] = problem
        return
    elif null:
        paths = [samples.paths[samples.images["image"][row]] for row in null]
        names = some_of(paths, samples.count(null))
        problem = Message(f'Images whose caption is missing, and so is "": {names}. Add it.')
        split.notes.append(Note(Message(problem, _FILL, *_FILL_OPTIONS)))
    for source in sources:
        split.take("caption", source)
    if cells:
        split.captions = Strings.of(stored_caption(cells[row]) for row in split.rows)
    if not request.caption:
        split.notes += _other_texts(split, annotations, sources)


def _remedy(lacking: list[int], captioned: list[int], samples: Samples) -> tuple[Any, ...]:
    """To give control images a caption would make rows of them."""
    files = samples.images["image"]
    without, own = ({samples.folders[files[row]] for row in rows} for rows in (lacking, captioned))
    if not (without.isdisjoint(own) and all(is_given(f.rpartition("/")[2]) for f in without)):
        return _FILL, *_FILL_OPTIONS
    if paired_folders(samples):
        remedy = "Or, if {} holds the partners of the other images, give {}."
        return remedy, min(without), Option("layout", "pairs")
    return "Or, if {} holds the partners of the other images, move it elsewhere.", min(without)


def _default(row: int, split: Split, samples: Samples, request: Request) -> str:
    if request.missing_caption == "empty":
        return ""
    if samples.default_captions:
        return samples.default_captions[row]
    folder = samples.members.names[samples.images["image"][row]].rpartition("/")[0]
    *above, name = folder.split("/")
    if (
        above
        and split.name
        and split_named(name) == split.name
        and not any(map(split_named, above))
    ):
        name = above[-1]  # as in cat/train
    name = name.removesuffix(".tar") or samples.root
    with_repeats = named_folder(name)
    return with_repeats[1] if with_repeats else name


def _other_texts(split: Split, annotations: Annotations, taken: list[Annotation]) -> list[Note]:
    """Text files that are not the caption, and other texts where they may be what was meant."""
    sources, notes = annotations.sources, []
    is_blank = bool(taken) and not any(any(each.values.values()) for each in taken)
    has_none = is_blank or not sources["caption"]
    keys = annotations.text_files + (annotations.text_columns if has_none else [])
    keys = [key for key in dict.fromkeys(keys) if key not in split.taken]
    keys = [key for key in keys if all(key != each.key for each in sources["label"])]
    if keys and (taken or not sources["caption"]):
        listed = some_of(list(map(repr, keys)))
        problem = f"Text that is not the caption, but only metadata: {listed}."
        notes.append(Message(problem, "Choose the caption, as with {caption}.", caption=keys[0]))
    for other in sources["caption"] if taken and not taken[0].is_optional else ():
        own, theirs = taken[0].values, other.values
        pairs = ((own[row], theirs[row]) for row in split.rows if row in own and row in theirs)
        is_hidden = other.is_optional and other.key == taken[0].key  # it is no metadata either
        if is_hidden and any(stored_caption(a) != stored_caption(b) for a, b in pairs):
            problem = f"The captions in {other.place} differ from those in {taken[0].place}."
            notes.append(Message(problem, "To read them, rename their column and give {caption}."))
    return [Note(each, is_about_fields=True) for each in notes]
