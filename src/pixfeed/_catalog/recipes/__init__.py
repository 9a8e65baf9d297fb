"""The published pipelines, one file each: constants and composition, no mechanism."""
