"""Keys for the generator."""

from pixfeed._digest import digest


def derive_key(seed: int, purpose: str, count: int = 0) -> int:
    """64 bits for one use of a seed. They are hashed, so neighbouring seeds share nothing."""
    return int(digest(seed, purpose, count)[:16], 16)
