"""From a position to the rows, the size and the level of detail of its batch."""
