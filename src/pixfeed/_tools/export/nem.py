"""Neural EM's HDF5 file: for each split, `features` and `groups` as (T, N, H, W, C)."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pixfeed._dataset.table import Table
from pixfeed._tools.export import hdf5
from pixfeed._tools.export.writer import Writer, read
from pixfeed._tools.inspect.reading import map_pieces
from pixfeed._transforms.spec import Kind

GROUPS = {"train": "training", "valid": "validation", "test": "test"}
_KEYS = {"image": "features", "label": "labels"}


class NemWriter(Writer):
    title = "a Neural EM file"

    def __init__(self, splits: Mapping[str, Table], name: str, unit_range: bool) -> None:
        super().__init__(next(iter(splits.values())), name)
        self._splits = splits
        self._unit_range = unit_range
        self._keys = {split: self._choose_keys(table) for split, table in splits.items()}
        self.options = {"split": next(iter(splits))}
        if not any("groups" in keys.values() for keys in self._keys.values()):
            self.notes.append("There is no mask for groups, which Neural EM scores itself against.")
            self.options["axes"] = "TNHWC"
        if missing := [group for split, group in GROUPS.items() if split not in splits]:
            self.notes.append(f"Neural EM also looks for {' and '.join(missing)}; there is none.")
        shape, dtype = self.table.fields["image"]
        if len(shape) == 3:
            self.notes.append("Each picture is a clip of one frame.")
        if unit_range:
            self.notes.append("features is float32: each byte divided by 255.")
        elif dtype == np.uint8:
            self.notes.append(
                "features holds the bytes as they are, but Neural EM takes 1 for white. Add "
                "--unit-range to divide them by 255."
            )

    def write(self, folder: Path, threads: int) -> None:
        with hdf5.created(folder / self.name) as file:
            for split, table in self._splits.items():
                group, keys = file.create_group(GROUPS[split]), self._keys[split]
                if table.classes is not None:
                    names = self._texts("a class name", table.classes)
                    group.create_dataset("class_names", data=names, dtype=h5py.string_dtype())
                datasets = [self._create(group, table, *each) for each in keys.items()]
                prepare = functools.partial(self._prepare, table, keys)
                for piece, parts in map_pieces(table, prepare, threads, f"Writing {GROUPS[split]}"):
                    for field, dataset, part in zip(keys, datasets, parts, strict=True):
                        if isinstance(part, list):
                            hdf5.put_chunks(dataset, 1, piece.start, part)
                        elif _is_per_frame(table, field):
                            dataset[:, piece.start : piece.stop] = part.swapaxes(0, 1)
                        else:
                            dataset[piece.start : piece.stop] = part

    def _choose_keys(self, table: Table) -> dict[str, str]:
        """The key of each field that is kept."""
        if "image" not in table.fields or not table.columns["image"].spec.is_pixels:
            raise self.refusal("there is no field of pixels called 'image'", "Export to .npy")
        shape, dtype = table.fields["image"]
        if self._unit_range and dtype != np.uint8:
            raise ValueError(f"--unit-range scales uint8, but the images are {dtype}. Drop it.")
        masks = [name for name, column in table.columns.items() if column.spec.kind == Kind.MASK]
        wanted = dict(_KEYS)
        if "groups" not in table.fields and (
            mask := next((m for m in masks if m != "image"), None)
        ):
            wanted[mask] = "groups"
            self.notes.append(f"The mask {mask} is stored as groups.")
        keys = {}
        for field, column in table.columns.items():
            self.check_one_size(table, field)
            stored = table.fields[field]
            if field not in wanted and field in (*_KEYS.values(), "class_names"):
                self.left_out[field] = "the file needs its name for something else"
            elif column.spec.is_pixels and stored.shape[:-1] != shape[:-1]:
                self.left_out[field] = "its frames or sides are not those of image"
            elif stored.dtype.kind == "V":
                raise self.refusal(f"HDF5 has no {stored.dtype}", "Export to .npy")
            elif field in wanted or self.has_safe_name(field):
                keys[field] = wanted.get(field, field)
        return keys

    def _create(self, group: Any, table: Table, field: str, key: str) -> Any:
        shape, dtype = table.fields[field]
        if table.columns[field].spec.is_pixels:
            frames, *frame = shape if len(shape) == 4 else (1, *shape)
            kept = np.float32 if self._unit_range and field == "image" else dtype
            whole, chunk = (frames, len(table), *frame), (frames, 1, *frame)
            return group.create_dataset(key, whole, kept, chunks=chunk, **hdf5.GZIP)
        rows = int(_is_per_frame(table, field))  # their axis
        kept = h5py.string_dtype() if dtype.hasobject else dtype
        return group.create_dataset(key, (*shape[:rows], len(table), *shape[rows:]), kept)

    def _prepare(self, table: Table, keys: Mapping[str, str], piece: range) -> tuple[range, Any]:
        parts: list[Any] = []
        for field in keys:
            values = read(table, field, piece)
            if self._unit_range and field == "image":
                values = values / np.float32(255)
            elif values.dtype.hasobject:
                self._texts(f"a text of {field}", values.ravel().tolist())
            parts.append(hdf5.chunks(values) if table.columns[field].spec.is_pixels else values)
        return piece, parts

    def _texts(self, what: str, texts: list[str]) -> list[str]:
        for text in texts:
            if "\0" in text or text.encode(errors="replace").decode() != text:
                problem = f"HDF5 cannot hold the characters of {what}, {text!a:.60}"
                raise self.refusal(problem, "Mend it, or leave its field out with {fields}")
        return texts


def _is_per_frame(table: Table, field: str) -> bool:
    """Such a field is time-major too. Labels never are: readers take them for vectors."""
    images, (shape, dtype) = table.fields["image"].shape, table.fields[field]
    frames = images[0] if len(images) == 4 else 1
    return field != "label" and not dtype.hasobject and shape[:1] == (frames,)
