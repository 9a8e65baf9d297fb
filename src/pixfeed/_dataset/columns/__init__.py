"""Columns: each fills a buffer with the rows asked for, however they are stored."""
