"""Parquet files of images, as Hugging Face's `datasets` and img2dataset write them."""

from pixfeed._dataset.table import Table
from pixfeed._formats.format import Request
from pixfeed._formats.records.shards import choose_shards
from pixfeed._formats.records.tabular import read_shards
from pixfeed._io.files import File, FileSet

NAME = "Parquet files"


def recognises(head: bytes, file: File) -> bool:
    return head.startswith(b"PAR1")


def read(files: FileSet, request: Request) -> Table:
    return read_shards(*choose_shards(files, request), request)
