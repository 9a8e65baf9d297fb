"""Zips and tars, each indexed by itself, and their rows in bounded memory."""
