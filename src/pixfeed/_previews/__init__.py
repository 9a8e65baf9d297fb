"""What `pixfeed preview` can show of a dataset or a loader."""
