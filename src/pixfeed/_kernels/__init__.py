"""Loops over pixels, compiled by Numba. They check no bounds: callers validate first."""
