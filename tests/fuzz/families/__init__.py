"""One module for each family of formats, with a dict `TARGETS` of `Target` classes."""
