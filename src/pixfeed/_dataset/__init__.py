"""Datasets: columns, views of them, the cache, and encoders' outputs."""
