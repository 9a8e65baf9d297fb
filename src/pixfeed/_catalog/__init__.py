"""Well-known and generated datasets by name, and the recipes of published pipelines."""
