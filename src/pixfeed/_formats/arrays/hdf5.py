"""HDF5 files: any named arrays, ProGAN's pyramids and Neural EM's sequences."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixfeed._dataset.columns.array import ArrayColumn
from pixfeed._dataset.columns.chunked import ChunkedColumn
from pixfeed._dataset.columns.column import Column
from pixfeed._dataset.columns.layout import Layout
from pixfeed._dataset.columns.levels import PyramidColumn
from pixfeed._dataset.table import Table
from pixfeed._formats.arrays import npy
from pixfeed._formats.arrays.axes import image_layout
from pixfeed._formats.arrays.entries import Entry, in_order
from pixfeed._formats.arrays.named import read_named
from pixfeed._formats.arrays.stored import Extent, Mapped, StoredArray
from pixfeed._formats.format import Request
from pixfeed._formats.splits import split_mentioned
from pixfeed._io.chunks import chunks_of, has_numpy_type, open_hdf5, read_whole
from pixfeed._io.compressed import expanded
from pixfeed._io.files import File, FileSet
from pixfeed._transforms.spec import Kind
from pixfeed._util.errors import DataError
from pixfeed._util.limits import MAX_NESTING

NAME = "HDF5 files"

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_NEURAL_EM_MASKS = ("groups", "masks", "overlaps", "collisions")


def recognises(head: bytes, file: File) -> bool:
    if _SIGNATURE in (head[:8], head[512:520]):
        return True
    user_blocks = [1024 << i for i in range(11)] if file.name.endswith((".h5", ".hdf5")) else []
    return any(file.read(size, 8) == _SIGNATURE for size in user_blocks if size < file.size)


def read(files: FileSet, request: Request) -> Table:
    entries = []
    for name, source in in_order(files, request):
        file = expanded(source)
        with open_hdf5(file, str(source)) as root:
            arrays = dict(_walk(root, "", file, str(source), {root.id}))
        arrays = _with_pyramid(arrays, request)
        if labels := source.beside(source.name.rpartition(".")[0] + "-labels.npy"):
            arrays.setdefault("labels", npy.array_in(labels))
            if names := npy.class_names_beside(source):
                arrays.setdefault("class_names", names)
        for key in _time_major(arrays):
            arrays[key] = replace(arrays[key], axes="TNHWC")
            request = replace(request, masks=tuple({*request.masks, *_NEURAL_EM_MASKS}))
        entries += [Entry(key, array, split_mentioned(name)) for key, array in arrays.items()]
    return read_named(entries, request)


@dataclass(frozen=True, eq=False)
class _Hdf5Array(StoredArray):
    file: File
    key: str
    is_external: bool

    def values(self) -> NDArray[Any]:
        self._check_not_external()
        with open_hdf5(self.file, self.name) as root:
            return read_whole(root[self.key], self.file, self.name)

    def column(self, layout: Layout, kind: Kind) -> Column:
        self._check_not_external()
        if layout.row_axis is None:
            return ArrayColumn(layout.arrange(self.values()), kind)
        with open_hdf5(self.file, self.name) as root:
            dataset = root[self.key]
            size = dataset.id.get_storage_size()
            offset = dataset.id.get_offset() if size else None
            if offset is None or not has_numpy_type(dataset):
                return ChunkedColumn(chunks_of(dataset, self.file, self.name), layout, kind)
        extent = Extent(self.file, offset, size)
        return Mapped(self.name, self.shape, self.dtype, lambda: extent).column(layout, kind)

    def _check_not_external(self) -> None:
        if self.is_external:  # HDF5 would give zeros for a file that is missing
            raise _external_error(self.name)


def _external_error(name: str) -> DataError:
    return DataError(
        f"{name} is virtual or external: its values lie in other files. Open those instead, as a "
        "list or a glob."
    )


@dataclass(frozen=True, eq=False)
class _Pyramid(StoredArray):
    levels: list[StoredArray]

    def values(self) -> NDArray[Any]:
        return self.levels[0].values()

    def column(self, layout: Layout, kind: Kind) -> Column:
        return PyramidColumn([e.column(image_layout(e, "NCHW"), kind) for e in self.levels])


def _walk(
    group: Any, prefix: str, file: File, source: str, seen: set[Any]
) -> Iterator[tuple[str, StoredArray]]:
    import h5py

    if prefix.count("/") > MAX_NESTING:
        raise DataError(f"{source} has groups more than {MAX_NESTING} deep. Write it with fewer.")
    for name in group:
        key = prefix + name
        where = f"{key!r} in {source}"
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            raise _external_error(where)
        item = group.get(name) if isinstance(link, h5py.SoftLink) else group[name]
        if isinstance(item, h5py.Group) and item.id not in seen:
            seen.add(item.id)
            yield from _walk(item, f"{key}/", file, source, seen)
        elif isinstance(item, h5py.Dataset):
            is_text = h5py.check_string_dtype(item.dtype) is not None
            dtype = np.dtype("S" if is_text else item.dtype.str)
            is_external = bool(item.is_virtual or item.external)
            yield key, _Hdf5Array(where, item.shape or (), dtype, file, key, is_external)


def _with_pyramid(arrays: dict[str, StoredArray], request: Request) -> dict[str, StoredArray]:
    """Makes one array of ProGAN's levels, from the largest or the one that image= names."""
    keys = {
        int(match[1]): key
        for key, array in arrays.items()
        if (match := re.fullmatch(r"data([1-9][0-9]{0,5})x\1", key))
        and array.shape[2:] == (int(match[1]),) * 2
    }
    if not keys:
        return arrays
    side = next((side for side, key in keys.items() if key == request.image), max(keys))
    key, top = keys[side], arrays[keys[side]]
    levels = [top]
    while side % 2 == 0 and (side := side // 2) in keys:
        levels.append(arrays[keys[side]])
    for level in (arrays[each] for each in keys.values()):
        if (level.shape[:2], level.dtype) != (top.shape[:2], top.dtype):
            raise DataError(
                f"The levels of the pyramid differ: {top.name} is {top.dtype} {top.shape}, but "
                f"{level.name} is {level.dtype} {level.shape}. Its writer may have been stopped "
                "early; write it again."
            )
    others = {each: array for each, array in arrays.items() if each not in keys.values()}
    return {key: _Pyramid(top.name, top.shape, top.dtype, levels, axes="NCHW"), **others}


def _time_major(arrays: dict[str, StoredArray]) -> list[str]:
    """The keys of Neural EM's arrays of pixels: `features`, and those of its shape beside it."""
    keys = []
    for key, array in arrays.items():
        group, _, last = key.rpartition("/")
        if last in ("features", "default") and len(array.shape) == 5 and array.shape[4] <= 4:
            groups = arrays.get(key.removesuffix(last) + "groups")
            if (groups and groups.shape[:4] == array.shape[:4]) or "training/features" in arrays:
                keys += [
                    other
                    for other, each in arrays.items()
                    if other.rpartition("/")[0] == group
                    and each.shape[:-1] == array.shape[:4]
                    and each.is_numbers
                ]
    return keys
