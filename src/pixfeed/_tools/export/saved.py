"""The folder that `data.save` writes."""

from pathlib import Path

from pixfeed._dataset.save.contents import Contents
from pixfeed._dataset.table import Table
from pixfeed._tools.export.writer import Writer


class SavedWriter(Writer):
    title = "safetensors shards"
    holds_latents = True

    def __init__(self, table: Table, name: str) -> None:
        super().__init__(table, name)
        self._contents = Contents(table)

    def write(self, folder: Path, threads: int) -> None:
        (folder / self.name).mkdir()
        self._contents.write(folder / self.name, threads)
