"""Formats that hold a record of several fields for each row."""

from pixfeed._formats.format import Format
from pixfeed._formats.records import arrow, lmdb, parquet, tfrecord

FORMATS: tuple[Format, ...] = (parquet, arrow, lmdb, tfrecord)
