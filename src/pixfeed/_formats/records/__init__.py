"""Formats that hold a record of several fields for each row."""

from pixfeed._formats.format import Format

FORMATS: tuple[Format, ...] = ()
