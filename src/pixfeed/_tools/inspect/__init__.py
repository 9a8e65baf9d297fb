"""Summaries, checks, statistics and timings of a dataset. Nothing here prints."""
