"""Bytes: ranges of files, and the cache folder."""
