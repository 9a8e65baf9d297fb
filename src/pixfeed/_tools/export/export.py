"""Chooses a format, checks the destination, and runs the writer."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from pixfeed._dataset.save.save import is_saved
from pixfeed._dataset.table import Table
from pixfeed._io.staging import staged
from pixfeed._tools.export.arrays import ALWAYS_BESIDE, NpyWriter, name_beside
from pixfeed._tools.export.nem import NemWriter
from pixfeed._tools.export.pngs import FolderWriter, StyleganWriter, is_exported
from pixfeed._tools.export.progan import ProganWriter
from pixfeed._tools.export.saved import SavedWriter
from pixfeed._tools.export.writer import Writer
from pixfeed._transforms.spec import Kind
from pixfeed._util.arguments import one_of
from pixfeed._util.errors import Message, in_units

_HDF5 = ".h5", ".hdf5"
_SUFFIXES: dict[str, tuple[str, ...]] = {
    "png": (),
    "stylegan": (".zip",),
    "progan": _HDF5,
    "nem": _HDF5,
    "npy": (".npy",),
}
_SUFFIXES["safetensors"] = ()
_FOLDERS = FolderWriter, SavedWriter
_WITH_LABELS_BESIDE = *_HDF5, ".npy"
_WRITERS: dict[str, Callable[[Table, str], Writer]] = {
    "png": FolderWriter,
    "stylegan": StyleganWriter,
    "progan": ProganWriter,
    "npy": NpyWriter,
    "safetensors": SavedWriter,
}


def possible_formats(destination: Path, chosen: str | None, is_folder: bool) -> list[str]:
    """What the name allows. `is_folder` says that it was written with a slash at its end."""
    suffix = "" if is_folder else destination.suffix.lower()
    fitting = [name for name, suffixes in _SUFFIXES.items() if suffix in suffixes]
    if chosen is None:
        if suffix and not fitting:
            raise ValueError(
                f"Cannot tell a format from {suffix}. End DEST in .zip, .h5 or .npy, or in / for a "
                "folder of PNG files."
            )
        return fitting or ["png"]
    if one_of("--format", chosen, _SUFFIXES) not in (fitting or ["png", "safetensors"]):
        ending = next(iter(_SUFFIXES[chosen]), "/")
        raise ValueError(f"For the format {chosen}, DEST must end in {ending}. Rename it.")
    return [chosen]


def format_for(table: Table, possible: list[str]) -> str:
    """Of the two kinds of HDF5 file, only Neural EM's holds clips and masks."""
    if len(possible) == 1:
        return possible[0]
    columns = table.columns.values()
    return (
        "nem"
        if any(c.spec.kind == Kind.MASK or len(c.spec.shape) == 4 for c in columns)
        else "progan"
    )


def writer_for(format: str, splits: Mapping[str, Table], name: str, unit_range: bool) -> Writer:
    if format == "nem":
        return NemWriter(splits, name, unit_range)
    if unit_range:
        raise ValueError(f"--unit-range is for the format nem, not {format}. Leave it out.")
    [table] = splits.values()
    return _WRITERS[format](table, name)


def targets(writer: Writer, destination: Path) -> list[Path]:
    """All that the export writes or removes, the destination first."""
    names = dict.fromkeys([destination.name, *writer.beside])
    if destination.suffix.lower() in _WITH_LABELS_BESIDE and not isinstance(writer, _FOLDERS):
        names |= dict.fromkeys(name_beside(destination.name, word) for word in ALWAYS_BESIDE)
    return list(map(destination.with_name, names))


def export(writer: Writer, destination: Path, overwrite: bool, threads: int) -> None:
    paths = targets(writer, destination)
    if not destination.parent.is_dir():
        raise ValueError(f"The folder of {destination} does not exist. Create it first.")

    def check() -> None:
        for path in filter(os.path.lexists, paths):
            check_replaceable(path, isinstance(writer, _FOLDERS), overwrite, "--overwrite")
        _check_not_shared(writer, paths)

    with staged(destination, [path.name for path in paths[1:]], check) as folder:
        if writer.least_bytes > (free := shutil.disk_usage(folder).free):
            raise OSError(
                f"{destination} needs {in_units(writer.least_bytes)}, but its disk has "
                f"{in_units(free)} free. Make room, or write elsewhere."
            )
        try:
            writer.write(folder, threads)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else str(error)
            raise OSError(f"Cannot write {destination}: {cause}. Nothing was changed.") from error


def check_replaceable(path: Path, by_folder: bool, overwrite: bool, switch: str) -> None:
    if path.is_symlink():
        raise FileExistsError(f"{path} is a link. Remove it, or give the path that it leads to.")
    if not (path.is_dir() if by_folder else path.is_file()):
        kind = "folder" if by_folder else "file"
        raise FileExistsError(f"{path} exists, and is no {kind}. Give another name.")
    if by_folder:
        if path.samefile(".") or path.is_mount():
            raise FileExistsError(f"{path} is in use as it is. Give a new folder within it.")
        if not any(path.iterdir()):
            return
        if not (is_exported(path) or is_saved(path)):
            raise FileExistsError(
                f"{path} holds files that no export wrote, so it is never replaced. Give a new "
                "folder, or remove this one yourself."
            )
    if not overwrite:
        remedy = "Give another name, or replace it with {}."
        raise FileExistsError(Message(f"{path} exists.", remedy, switch))


def _check_not_shared(writer: Writer, paths: list[Path]) -> None:
    """a.npy and a.h5 would both take a-labels.npy for their own."""
    destination = paths[0]
    if len(paths) == 1 or not (writer.beside or any(map(os.path.lexists, paths[1:]))):
        return
    for other in map(destination.with_suffix, _WITH_LABELS_BESIDE):
        if other.suffix != destination.suffix.lower() and other.exists():
            raise FileExistsError(
                f"{destination.name} would share files such as {paths[1].name} with {other}. Give "
                "it another stem."
            )
