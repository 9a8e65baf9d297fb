"""ProGAN's HDF5 pyramid: `data1024x1024` down to `data1x1`, with one-hot labels beside it."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.levels import at_level
from pixfeed._dataset.table import Table
from pixfeed._tools.export import hdf5
from pixfeed._tools.export.arrays import ArraysWriter
from pixfeed._tools.export.writer import read
from pixfeed._tools.inspect.reading import as_rows
from pixfeed._tools.inspect.summary import UNLABELLED, has_classes
from pixfeed._transforms.spec import Kind

_LEAST_CHUNK = 128  # bytes
_MOST_CLASSES = 100_000


class ProganWriter(ArraysWriter):
    title = "a ProGAN pyramid"

    def __init__(self, table: Table, name: str) -> None:
        super().__init__(table, name, "image")
        self.check_bytes(channels=(1, 3))
        side = self.check_square()
        self._channels = table.fields["image"].shape[-1]
        self._sides = [side >> level for level in range(side.bit_length())]
        if has_classes(table):
            self._encode_classes()
        elif self.has_labels:
            self._check_vectors()

    def write(self, folder: Path, threads: int) -> None:
        with hdf5.created(folder / self.name) as file, self.appending(folder) as append:
            datasets = [self._create(file, side) for side in self._sides]
            for piece, levels, others in self.pieces(self._prepare, threads):
                for dataset, level in zip(datasets, levels, strict=True):
                    if isinstance(level, list):
                        hdf5.put_chunks(dataset, 0, piece.start, level)
                    else:
                        dataset[piece.start : piece.stop] = level
                append(others)

    def _create(self, file: Any, side: int) -> Any:
        row = self._channels, side, side
        return file.create_dataset(
            f"data{side}x{side}",
            (len(self.table), *row),
            np.uint8,
            maxshape=(None, *row),
            chunks=(self._rows_per_chunk(side), *row),
            **hdf5.GZIP,
        )

    def _rows_per_chunk(self, side: int) -> int:
        return int(-(-_LEAST_CHUNK // (self._channels * side * side)))

    def _prepare(self, piece: range) -> tuple[range, list[Any], list[NDArray[Any]]]:
        """Levels that the source stores are copied. The others come from the full size."""
        stored = self.table.uniform_columns["image"].lower_levels()
        full = read(self.table, "image", piece)
        levels = []
        for level, side in enumerate(self._sides):
            if 0 < level <= len(stored):
                pixels = stored[level - 1].read(self.table.selection(as_rows(piece)))
            elif level:
                reduced = at_level(ArrayColumn(full, Kind.IMAGE), level)
                pixels = reduced.read(as_rows(range(len(piece))))
            else:
                pixels = full
            planes = pixels.transpose(0, 3, 1, 2)
            levels.append(hdf5.chunks(planes) if self._rows_per_chunk(side) == 1 else planes)
        return piece, levels, self.array_rows(piece)

    def _encode_classes(self) -> None:
        labels = read(self.table, "label", range(len(self.table)))
        low, high = int(labels.min()), int(labels.max())
        if low < UNLABELLED or high >= _MOST_CLASSES:
            problem = f"labels from {low} to {high} cannot be one-hot"
            raise self.refusal(problem, "Shift them with {label_offset}, or export to .npy")
        classes = np.arange(max(high + 1, len(self.table.classes or ()), 1))
        self.arrays["label"] = self.arrays["label"]._replace(
            shape=classes.shape,
            dtype=np.dtype(np.float32),
            rows=lambda piece: labels[piece.start : piece.stop, None] == classes,
        )
        self.least_bytes += 4 * len(labels) * len(classes)
        unlabelled = " Rows without a label are all zeros." * (low == UNLABELLED)
        self.notes.append(f"Labels are one-hot vectors of {len(classes):,} values.{unlabelled}")

    def _check_vectors(self) -> None:
        labels = self.arrays["label"]
        if not np.can_cast(labels.dtype, np.float32):
            problem = f"its labels are vectors of float32, not {labels.dtype} {labels.shape}"
            raise self.refusal(problem, "Leave them out with {fields}, or export to .npy")
        self.arrays["label"] = labels._replace(shape=labels.shape or (1,), dtype=np.dtype("f4"))
