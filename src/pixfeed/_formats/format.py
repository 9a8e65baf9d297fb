"""What a format is given, and what it offers."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from pixfeed._dataset.dataset import Dataset
from pixfeed._image.decoding import Decoding
from pixfeed._io.files import File, FileSet
from pixfeed._transforms.spec import Kind

USUAL_MASKS = "mask", "groups", "segmentation"  # which `pf.open` needs no option for


@dataclass(frozen=True)
class Request:
    """The checked arguments of `pf.open`."""

    source: str  # as the user gave it but without credentials, for messages
    split: str | None  # "train", "valid", "test", or any other name as it was given
    image: str | None  # the key of the main image
    label: str | None  # the key of its label
    fields: tuple[str, ...] | None  # a format need not make other fields than these
    masks: tuple[str, ...]  # the fields that are masks, if they have the shape of pixels
    axes: str | None
    decoding: Decoding
    field: str = "image"  # the source's key, if it is a value in a dict
    image_size: tuple[int, int] | None = None  # that of the dict's main image
    is_folder: bool = False  # the source is one whole folder, not a choice of its files
    is_list: bool = False  # the caller has put the files in order
    storage_options: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def is_main(self) -> bool:
        """Whether the source must hold images. A dict's others may be labels or plain values."""
        return self.field == "image"

    def kind_of(self, field: str) -> Kind:
        """What a field is, given that it has a value for each pixel."""
        is_mask = field == "label" or field in self.masks or field.removesuffix("s") in self.masks
        return "mask" if is_mask else "picture"


class Format(Protocol):
    """A module that reads one format."""

    NAME: str

    def recognises(self, head: bytes, file: File) -> bool:
        """Whether a file is of this format. `head` is its first kilobyte, seen through gzip."""

    def read(self, files: FileSet, request: Request) -> Dataset:
        """The requested split of these files, which were all recognised."""
