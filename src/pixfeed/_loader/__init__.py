"""From a position to a delivered batch."""
