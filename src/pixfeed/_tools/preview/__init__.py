"""Draws batches and datasets as contact sheets and scatter plots."""
