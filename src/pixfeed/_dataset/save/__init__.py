"""`data.save`: prepared rows as safetensors shards, which `pf.open` reads without the source."""
