"""Random and cheap work on a batch."""
