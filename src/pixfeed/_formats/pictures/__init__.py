"""Collections of encoded pictures, and their labels."""
