"""The interface of a format, and the request that it is given."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from pixfeed._dataset.table import Table
from pixfeed._image.decoding import Decoding
from pixfeed._io.files import File, FileSet
from pixfeed._transforms.spec import USUAL_MASKS as USUAL_MASKS
from pixfeed._transforms.spec import Kind, is_mask_name
from pixfeed._util.errors import Message, NoFieldError, Option

ONLY_IMAGES = Option("fields", ["image"], 'fields=["image"]')  # the remedy for a faulty field


@dataclass(frozen=True)
class Request:
    """The checked arguments of `pf.open`."""

    source: str  # as the user gave it but without credentials, for messages
    split: str | None  # "train", "valid", "test", or any other name as it was given
    image: str | None  # the key of the main image
    label: str | None  # the key of its label
    fields: tuple[str, ...] | None  # None for all; a format may skip the others
    masks: tuple[str, ...]  # the fields that are masks, if they have the shape of pixels
    axes: str | None
    decoding: Decoding
    caption: str | None = None  # the key of its text
    missing_caption: str | None = None  # "empty" or "folder"; None makes a missing one an error
    layout: str | None = None  # of image files; None chooses it from the evidence
    encoding: str | None = None  # of text that has no byte order mark
    videos: bool = False  # rows are videos even beside stills, and animations are videos too
    latents: str | None = None  # the form of the main image's arrays, if they are latents
    key: str | None = None  # stands for the content of the user's own rows
    thread_safe: bool = True  # whether several threads may fetch those at once
    index: str | None = None  # a folder of shards' indexes, which `pixfeed index` wrote
    fill: str = "threads"  # where shards are indexed
    skip_damaged: bool = False  # whether damaged shards are left out
    field: str = "image"  # the field that this source is for, in a dict of sources
    image_size: tuple[int, int] | None = None  # the size of the main image, in a dict of sources
    image_rows: int | None = None  # and how many there are
    is_folder: bool = False  # the source is a whole folder, not a glob or a list
    is_list: bool = False  # the caller has put the files in order
    storage_options: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def is_main(self) -> bool:
        """Whether the source must hold images. The other sources of a dict need not."""
        return self.field == "image"

    @property
    def options(self) -> str:
        """The given ones of those that decide which files and texts make the rows."""
        names = (
            "image",
            "caption",
            "missing_caption",
            "layout",
            "encoding",
            "videos",
            "fields",
            "axes",
        )
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names if getattr(self, name))

    def kind_of(self, field: str) -> Kind:
        """Whether a field of pixels is an image or a mask."""
        return Kind.MASK if is_mask_name(field, self.masks) else Kind.IMAGE

    def wants(self, field: str) -> bool:
        return self.fields is None or field in self.fields

    def requires(self, field: str) -> bool:
        """Whether it is an error if this field cannot be made. Any other is left out."""
        return field in ("image", "label", *self.masks, *(self.fields or ()))

    def check_fields(self, available: Collection[str], source: str) -> None:
        for field in self.fields or ():
            if field not in available:
                names = ", ".join(available)
                raise NoFieldError(
                    Message(
                        f"{source} has no field {field!r}.", "Give {fields} some of: {}.", names
                    )
                )


class Format(Protocol):
    """A module that reads one format."""

    NAME: str  # in messages and in `pixfeed info --json`

    def recognises(self, head: bytes, file: File) -> bool:
        """Whether a file is of this format. `head` is its first kilobyte, decompressed."""

    def read(self, files: FileSet, request: Request) -> Table:
        """The requested split of these files, which were all recognised."""
