"""Formats: each finds the rows of a source, and returns them as a Table."""
