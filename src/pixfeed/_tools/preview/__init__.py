"""`pf.picture`, and the views of `pixfeed preview`."""
