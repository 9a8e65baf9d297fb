"""The data pipelines of published models, one file each, composed from pixfeed's own parts."""
