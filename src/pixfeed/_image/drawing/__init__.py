"""Draws NumPy arrays as contact sheets and scatter plots."""
