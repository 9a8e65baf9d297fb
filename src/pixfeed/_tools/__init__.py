"""Looking at data, and exporting it."""
