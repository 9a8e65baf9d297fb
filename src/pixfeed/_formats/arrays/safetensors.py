"""safetensors files, mapped into memory."""

import functools

from pixfeed._dataset.save.layout import MANIFEST, MARK
from pixfeed._dataset.table import Table
from pixfeed._formats.arrays.entries import Entry, in_order
from pixfeed._formats.arrays.named import read_named
from pixfeed._formats.arrays.stored import Extent, Mapped
from pixfeed._formats.format import Request
from pixfeed._formats.splits import split_mentioned
from pixfeed._formats.unused import is_trainer_cache
from pixfeed._io.compressed import expanded
from pixfeed._io.files import File, FileSet
from pixfeed._io.safetensors import is_safetensors, read_header
from pixfeed._util.errors import DataError, Message

NAME = "safetensors files"


def recognises(head: bytes, file: File) -> bool:
    return is_safetensors(head)


def read(files: FileSet, request: Request) -> Table:
    entries = []
    for name, file in in_order(files, request):
        arrays = arrays_in(file)
        is_latents = "latents" in arrays or (is_trainer_cache(name) and "/" not in name)
        if is_latents and request.is_main and not (request.image or request.axes):
            remedy = 'Say their form with {latents}: "values", "mean-std" or "mean-logvar".'
            raise DataError(Message(f"{file} holds a trainer's latents.", remedy))
        entries += [Entry(key, each, split_mentioned(name)) for key, each in arrays.items()]
    if not entries:
        raise DataError(f"{request.source} holds no arrays. Write it again.")
    return read_named(entries, request)


def arrays_in(source: File) -> dict[str, Mapped]:
    file = expanded(source)
    tensors, metadata = read_header(file.read, file.size, str(source))
    if MARK.items() <= metadata.items():
        raise DataError(
            f"{source} is one file of a saved dataset. Open the folder that it lies in. If that "
            f"has no {MANIFEST}, the save or the copy is incomplete: make it again."
        )
    arrays = {}
    for key, each in tensors.items():
        locate = functools.partial(Extent, file, each.offset, each.size)
        arrays[key] = Mapped(f"{key!r} in {source}", each.shape, each.dtype, locate)
    return arrays
