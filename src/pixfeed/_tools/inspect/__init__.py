"""What the command line finds out about a dataset. Nothing here prints."""
