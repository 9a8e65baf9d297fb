"""Writes datasets, without loss, in the layouts that other tools read."""
