"""`data.encode`: a user's encoder runs over a field once, and its output takes that place."""
