"""Keeps what a command writes away from what it reads."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pixfeed._cli.source import Source

_FEW_FILES = 1000  # up to which each file's labels are looked for beside it


def expanded_path(path: str | Path) -> Path:
    """With ~ as the home folder. `Path.expanduser` raises on a name such as ~draft.npy."""
    return Path(os.path.expanduser(path))


def check_apart(source: Source, targets: Sequence[Path], replaces_within_root: bool) -> None:
    """Refuses targets that are part of the source, hold a part of it, or would become one."""
    existing = [target for target in targets if target.exists()]
    if source.function != "open":
        # A named dataset may read any file under its root, so all are protected.
        root = expanded_path(source.root or "")
        for target in existing if source.root else ():
            if _is_within(root, target) or (_is_within(target, root) and not replaces_within_root):
                raise ValueError(f"{target} may be part of the data in {root}. Write elsewhere.")
        return
    patterns = [pattern for pattern in _flat(source.paths()) if "://" not in pattern]
    for folder in map(expanded_path, patterns):
        if folder.is_dir() and _is_within(targets[0].parent, folder):
            raise ValueError(
                f"{targets[0]} lies inside the source {folder}, and would become part of its data. "
                "Write outside it."
            )
    if existing and patterns:
        identities = {_identity(target): target for target in existing}
        for path in _places_read(patterns):
            if endangered := identities.get(_identity(path)):
                raise ValueError(f"{endangered} is part of the source. Write elsewhere.")


def _places_read(patterns: Sequence[str]) -> Iterator[str]:
    """The source's files, the label files beside them, and all folders above those."""
    from pixfeed._formats.arrays.npy import labels_beside
    from pixfeed._io.listing import list_files

    folders: set[Path] = set()
    for pattern in patterns:
        files = list_files([pattern])[0]
        for file in files:
            yield file.path
            real = os.path.realpath(file.path) if os.path.islink(file.path) else file.path
            for folder in {Path(file.path).parent, Path(real).parent} - folders:
                folders |= {folder, *folder.resolve().parents, *folder.parents}
            if len(files) <= _FEW_FILES:
                yield file.path.rpartition(".")[0] + "-labels.npy"
                yield from (labels.path for _, labels in labels_beside(file.name, file))
    yield from map(str, folders)


def _flat(paths: object) -> list[str]:
    if isinstance(paths, dict | list):
        parts = paths.values() if isinstance(paths, dict) else paths
        return [path for part in parts for path in _flat(part)]
    return [str(paths)]


def _is_within(path: Path, folder: Path) -> bool:
    place, real = _identity(folder), path.resolve()
    return place is not None and place in map(_identity, (real, *real.parents))


def _identity(path: str | Path) -> tuple[int, int] | None:
    """The same for all spellings of a path, and for all links to it."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
