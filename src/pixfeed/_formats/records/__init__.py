"""Formats that hold a record of several fields for each row."""

from pixfeed._formats.format import Format
from pixfeed._formats.records import parquet, tfrecord

FORMATS: tuple[Format, ...] = (parquet, tfrecord)
