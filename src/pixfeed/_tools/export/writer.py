"""What every format's writer offers, and what they share."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.table import Table
from pixfeed._tools.inspect.reading import as_rows, map_pieces
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import Message, Option

Result = TypeVar("Result")

_SAFE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


class Writer(ABC):
    """The constructor writes nothing, and refuses what the format cannot hold without loss."""

    title: str  # completes "as ..."
    holds_latents = False

    def __init__(self, table: Table, name: str) -> None:
        if not len(table):
            raise ValueError(f"{table.origin.source} has no rows to export.")
        for field, column in table.columns.items():
            if column.spec.kind == Kind.LATENT and not self.holds_latents:
                problem = f"This export works on pixels, but {field!r} is a latent."
                remedy = "Leave it out with {fields}, or give --format safetensors."
                raise ValueError(Message(problem, remedy))
        self.table = table
        self.name = name  # of the destination, within its folder
        self.beside: list[str] = []  # the other files that it writes there
        self.left_out: dict[str, str] = {}  # why, by field
        self.notes: list[str] = []
        self.options: dict[str, Any] = {}  # with which `pf.open` gives the same rows
        self.least_bytes = 0  # of disk space

    @abstractmethod
    def write(self, folder: Path, threads: int) -> None:
        """Makes `name` and the files `beside` it in this empty folder."""

    def files_to_join(self) -> dict[str, str]:
        """Each field's file, if `pf.open` does not find them all from the destination."""
        return {}

    def pieces(self, prepare: Callable[[range], Result], threads: int) -> Iterator[Result]:
        """Threads read and encode. Only the caller writes, so nothing is written after an error."""
        return map_pieces(self.table, prepare, threads, f"Writing {self.name}")

    def refusal(self, problem: str, remedy: str, *values: object) -> ValueError:
        """`remedy` is the template of a Message."""
        problem = f"Cannot export as {self.title}: {problem}."
        return ValueError(Message(problem, f"{remedy}.", *values))

    def check_one_size(self, table: Table, name: str) -> None:
        if table.columns[name].spec.length_varies:
            problem, clips = (
                f"the rows of {name} differ in length",
                Option("clips", 16, "data.clips(16)"),
            )
            raise self.refusal(problem, "Cut them to one length, as in {}", clips)
        if None in table.fields[name].shape:
            problem = f"the rows of {name} differ in size"
            raise self.refusal(problem, "Give them one size, as in {}", _resize(256))

    def check_bytes(self, channels: tuple[int, ...]) -> None:
        """Refuses an `image` that is not still, uint8 and of these channels."""
        if "image" not in self.table.fields or not self.table.columns["image"].spec.is_pixels:
            raise self.refusal("there is no field of pixels called 'image'", "Export to .npy")
        shape, dtype = self.table.fields["image"]
        if len(shape) == 4:
            raise self.refusal("it holds no clips", "Export to .npy, or to Neural EM's .h5")
        if dtype != np.uint8:
            problem = f"it holds uint8, to which {dtype} would have to be rounded or scaled"
            raise self.refusal(problem, "Export to .npy, which keeps any dtype")
        if shape[-1] not in channels:
            problem = f"it holds {' or '.join(map(str, channels))} channels, not {shape[-1]}"
            raise self.refusal(problem, "Export to .npy, which keeps any number")

    def check_square(self) -> int:
        """The side of `image`, which NVIDIA's tools need to be a power of two."""
        self.check_one_size(self.table, "image")
        height, width = self.table.fields["image"].shape[:2]
        if height != width or height & (height - 1):
            side = 1 << round(math.log2(min(height, width)))
            problem = f"it holds squares whose side is a power of two, not {width}x{height}"
            raise self.refusal(problem, "Resize them, as in {}", _resize(side))
        return int(height)

    def has_safe_name(self, field: str) -> bool:
        """Whether a field's name may become part of a path. The source chose it, not the user."""
        if not _SAFE_NAME.fullmatch(field):
            self.left_out[field] = "its name cannot be part of a file's; rename it with NAME=PATH"
        return field not in self.left_out


def read(table: Table, name: str, piece: range) -> NDArray[Any]:
    """These rows, stacked. One of another size than the dataset's raises DataError."""
    return table.uniform_columns[name].read(table.selection(as_rows(piece)))


def stored_bytes(table: Table, name: str) -> int:
    shape, dtype = table.fields[name]
    return int(len(table) * math.prod(shape) * dtype.itemsize)


def _resize(side: int) -> Option:
    return Option("resize", side, f"data.resize({side})")
