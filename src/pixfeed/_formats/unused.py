"""The one warning about what a source holds besides the data that was read."""

import itertools
import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pixfeed._image.video.containers import VIDEO_SUFFIXES
from pixfeed._io.urls import shown
from pixfeed._util.errors import Message, Option

PLAIN = Option("layout", "plain")
ARCHIVE_SUFFIXES = ".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"

_HARMLESS = re.compile(
    r"""(?ix)
    (^|/)(readme|licen[sc]e|copying|copyright|notice|citation|authors|credits|changelog)[^/]*$
    | (^|/)((md5|sha\d+)sums?|checksums?|requirements)(\.txt)?$
    | \.(md|rst|pdf|html?|py|ipynb|sh|bat|toml|ya?ml|ini|cfg|log|lock|md5|sha\d*|url|lnk)$
    | \.(ico|icns|xmp|aae|pp3|dop|thm|bak|orig|tmp|swp)$ | [~#]$      # left by editors
    | \.(xcf|kra|ora|clip|afphoto|pxd|jbf)$ | _tmp/\d+\.feather$
    | (^|/)(dataset_infos?|\d+_stats|metadata_cache|aspect_ratio_[^/]*)\.json$
    | (^|/)(sizes\.json|_info\.json|nshards\.txt)$ | \.idx$           # of WebDataset shards
    | (^|/)cache/.*/(grouping_keys|state)\.json$                      # diffusion-pipe's
    | zone\.identifier$                                               # copied from Windows
    | (^|/)sample_(prompts\.txt|submission\.csv)$
    | (^|/)events\.out\.tfevents\.
    | (^|/)(wnids|words|n\d+_boxes)\.txt$                             # Tiny ImageNet
    """
)
# What trainers keep beside the images: x_0512x0512_flux.npz, x_flux_te.npz, _latent_cache/x.pt.
_TRAINER_CACHE = re.compile(
    r"""(?ix)
    (_\d{3,}x\d{3,}_\w+ | _te(_outputs)? | _latents?) \.(npz|safetensors|pt)$ | \.latents?$
    | (^|/)([^/]*[-_.])?cached?([-_.][^/]*)?/ .* \.(np[yz]|safetensors|pt|pkl|arrow|bin|db)$
    """
)
_IMAGE_NAME = re.compile(rb"(?i)(?:^|[\0/\\])([-+\w .,()]+\.(?:png|jpe?g|webp|bmp|tiff?|gif))")
_EXAMPLES = 3


class Note(NamedTuple):
    """One sentence of the warning, with its remedy."""

    message: Message
    is_about_fields: bool = False  # a caller who names the fields wants no others


def is_trainer_cache(name: str) -> bool:
    return _TRAINER_CACHE.search(name) is not None


def holds_latents(head: bytes) -> bool:
    """An .npz or a safetensors file names its first array at its start."""
    return (
        re.search(rb'[\0"](latents?|hidden_state|l_pooled|t5_out|prompt_embeds)', head) is not None
    )


def is_harmless(name: str) -> bool:
    """Whether a file of this name is known to hold neither rows nor anything about them."""
    return _HARMLESS.search(name) is not None or is_trainer_cache(name)


def first_images(head: bytes) -> list[str]:
    """To list an archive can take minutes, but its first names stand in its first headers."""
    return [name.decode() for name in _IMAGE_NAME.findall(head)]


def some_of(names: Sequence[str], count: int = 0) -> str:
    """`count` is how many there are, if these are only the first."""
    count = count or len(names)
    more = f" and {count - _EXAMPLES:,} more" if count > _EXAMPLES else ""
    return ", ".join(names[:_EXAMPLES]) + more


def unused_images(names: Sequence[str]) -> list[Note]:
    problem = f"Images that are in no row: {some_of(names)}."
    return [Note(Message(problem, "With {}, every image is a row.", PLAIN))] if names else []


def unused_files(
    names: Iterable[str], counts: Iterable[int] = (), folder: str | None = None
) -> list[Note]:
    """A note for each suffix among these files, none of which is an image.

    `counts` says how many files each stands for. `folder` is where they lie, if in no archive.
    """
    by_suffix, totals = defaultdict(list), Counter[str]()
    for name, count in zip(names, counts or itertools.repeat(1), strict=False):
        if not is_harmless(name):
            suffix = name.rpartition(".")[2].lower() if "." in name else ""
            by_suffix[suffix].append(name)
            totals[suffix] += count
    return [_note(alike, totals[suffix], folder) for suffix, alike in by_suffix.items()]


def one_warning(source: str, notes: Sequence[str]) -> Message:
    return Message(f"In {source}:", " ".join(["{}"] * len(notes)), *notes)


def _note(names: list[str], count: int, folder: str | None) -> Note:
    name, listed = names[0].lower(), some_of(names, count)
    if name.endswith(VIDEO_SUFFIXES):
        problem = f"Videos that are not read: {listed}."
        return Note(Message(problem, "Take them too with {videos}.", videos=True))
    if name.endswith(ARCHIVE_SUFFIXES):
        remedy = "Unpack them, or open them by their own path."
        return Note(Message(f"Archives that are not read: {listed}.", remedy))
    if name.endswith(".npy") and len(names) > 1:
        below = posixpath.commonpath([posixpath.dirname(each) for each in names])
        levels = names[0][len(below) :].lstrip("/").count("/")
        glob = shown(posixpath.join(folder or "", below, "*/" * levels + "*.npy"))
        how = "add them" if folder else "unpack them, and add them"
        remedy = f"If each belongs to an image, {how} with data.join(array={json.dumps(glob)})."
    elif name.endswith((".txt", ".caption", ".cls", ".json")):
        remedy = "A sidecar needs the name and the folder of its image."
    else:
        remedy = "No option reads them here."
    problem = f"Files that are not read: {listed}. {remedy}"
    return Note(Message(problem, "To leave them out, name the {fields} that you want."), True)
