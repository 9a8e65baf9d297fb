"""Arrow files of images, as Hugging Face's `save_to_disk` writes them."""

import json
from dataclasses import replace

from pixfeed._dataset.table import Table
from pixfeed._formats.format import Request
from pixfeed._formats.records.shards import choose_shards
from pixfeed._formats.records.tabular import read_shards
from pixfeed._formats.splits import choose_split, split_named
from pixfeed._io.compressed import damaged
from pixfeed._io.files import File, FileSet

NAME = "Arrow files"


def recognises(head: bytes, file: File) -> bool:
    is_stream = head.startswith(b"\xff\xff\xff\xff") and file.name.endswith((".arrow", ".arrows"))
    return is_stream or head.startswith(b"ARROW1\0\0")


def read(files: FileSet, request: Request) -> Table:
    if request.is_folder:
        files = files.take([i for i, file in enumerate(files) if _is_listed(file)])
    if not (request.is_folder and files.find("dataset_dict.json")):
        return read_shards(*choose_shards(files, request), request)
    folders = [name.partition("/")[0] for name in files.names]
    splits = [split_named(folder) or folder for folder in folders]
    if len(set(splits)) < len(set(folders)):  # such as "dev" beside "validation"
        splits = folders
    split = choose_split(splits, request)
    chosen = files.take([i for i, its in enumerate(splits) if its == split])
    chosen, _ = choose_shards(chosen, replace(request, split=None))  # it notices a missing one
    return read_shards(chosen, files.take([i for i, s in enumerate(splits) if s != split]), request)


def _is_listed(file: File) -> bool:
    """`datasets` keeps the results of `map` and `shuffle` beside the data."""
    if (state := file.beside("state.json")) is None:
        return not file.name.startswith("cache-")
    try:
        listed = json.loads(state.read(0, state.size))["_data_files"]
        return any(each["filename"] == file.name for each in listed)
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise damaged(str(state), error) from error
