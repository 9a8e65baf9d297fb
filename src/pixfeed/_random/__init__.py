"""Randomness as pure functions of a key and a position."""
