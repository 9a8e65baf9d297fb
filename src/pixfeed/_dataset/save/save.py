"""Makes a saved dataset appear whole or not at all, on a disk or behind a URL."""

import os
import posixpath
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pixfeed._dataset.save.contents import Contents
from pixfeed._dataset.save.layout import MANIFEST, is_own_file
from pixfeed._dataset.table import Table
from pixfeed._io.files import is_clutter
from pixfeed._io.staging import staged
from pixfeed._io.urls import is_url, shown
from pixfeed._util.extras import needs
from pixfeed._util.ranks import cores_of_this_rank


def save(table: Table, folder: str, overwrite: bool, storage_options: Mapping[str, Any]) -> None:
    contents, folder = Contents(table), folder.removeprefix("file://")
    if is_url(folder):
        _upload(contents, folder, overwrite, storage_options)
        return
    destination = Path(os.path.expanduser(folder)).resolve()

    def check() -> None:
        if destination.is_file() or destination.is_mount() or destination == Path.cwd():
            raise FileExistsError(f"{folder} is in use as it is. Give a new folder.")
        _check_replaceable(
            folder, os.listdir(destination) if destination.exists() else [], overwrite
        )

    destination.parent.mkdir(parents=True, exist_ok=True)
    with staged(destination, [], check) as stage:
        (stage / destination.name).mkdir()
        contents.write(stage / destination.name, cores_of_this_rank())


def is_saved(folder: Path) -> bool:
    """Whether it holds a saved dataset, and nothing else."""
    names = [name for name in os.listdir(folder) if not is_clutter(name)]
    return MANIFEST in names and all(map(is_own_file, names))


def _upload(contents: Contents, url: str, overwrite: bool, options: Mapping[str, Any]) -> None:
    """Object stores have no renames, so the manifest is removed first and written last."""
    with needs("fsspec", "Saving to a URL"):
        import fsspec

    system, root = fsspec.url_to_fs(url, **options)
    system.invalidate_cache()
    root = root.rstrip("/")
    names = [posixpath.relpath(path, root) for path in system.find(root)]
    _check_replaceable(shown(url), names, overwrite)
    for name in sorted(filter(is_own_file, names), key=lambda name: name != MANIFEST):
        system.rm_file(f"{root}/{name}")
    system.makedirs(root, exist_ok=True)

    def upload(path: Path) -> None:
        system.put_file(str(path), f"{root}/{path.name}")
        path.unlink()

    with tempfile.TemporaryDirectory() as stage:
        contents.write(Path(stage), cores_of_this_rank(), upload)


def _check_replaceable(folder: str, names: Iterable[str], overwrite: bool) -> None:
    names = [name for name in names if not is_clutter(name) or name == ".git"]
    if not all(map(is_own_file, names)):
        raise FileExistsError(
            f"{folder} holds files that no save wrote, so it is never replaced. Give a new folder."
        )
    if MANIFEST in names and not overwrite:
        raise FileExistsError(f"{folder} exists. Give another name, or overwrite=True.")
