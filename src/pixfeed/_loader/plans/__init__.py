"""What stands at a position: which rows, in a batch of what size."""
