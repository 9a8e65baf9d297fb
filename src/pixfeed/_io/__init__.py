"""Reads bytes from files, archives and remote storage, and keeps the cache folder."""
