"""Makes a destination and the files beside it appear whole or not at all.

All is written in a hidden folder beside the destination, and then renamed. Several renames are not
one step, so the destination is the first to go and the last to come: where it is, its other files
are right. A journal lets the next export undo the renames of one that was killed among them.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import filelock

_LOCK, _JOURNAL, _NEW, _OLD = "lock", "journal.json", "new", "old"


@contextlib.contextmanager
def staged(destination: Path, beside: Sequence[str], check: Callable[[], None]) -> Iterator[Path]:
    """Gives a folder to write in. When the block ends, its files replace those of their names.

    Args:
        beside: The other names that belong to the destination. Any that is not written is removed.
        check: Raises if what is there must not be replaced. It is asked before and after the block.
    """
    stage = destination.with_name(f".{destination.name}.pixfeed-partial")
    lock = _lock_stage(stage, destination)
    try:
        _clear(stage)
        check()
        (stage / _NEW).mkdir()
        yield stage / _NEW
        check()
        _commit(stage, destination.name, beside)
    finally:
        try:
            _clear(stage)
            with contextlib.suppress(OSError):  # once it is released, it may be another's
                (stage / _LOCK).unlink()
        finally:
            lock.release()
        with contextlib.suppress(OSError):  # another export may have moved in
            stage.rmdir()


def _lock_stage(stage: Path, destination: Path) -> filelock.BaseFileLock:
    if stage.is_symlink() or stage.is_file():
        what = "link" if stage.is_symlink() else "file"
        raise FileExistsError(f"{stage} is a {what}, but the export needs that name. Remove it.")
    with contextlib.suppress(FileExistsError):
        stage.mkdir()
    lock = filelock.FileLock(stage / _LOCK, timeout=0)
    try:
        lock.acquire()
    except (filelock.Timeout, FileNotFoundError, FileExistsError):  # or it just removed the stage
        raise FileExistsError(f"Another export is writing {destination}. Wait for it.") from None
    return lock


def _commit(stage: Path, name: str, beside: Sequence[str]) -> None:
    new, old, home = stage / _NEW, stage / _OLD, stage.parent
    written = [each for each in (*beside, name) if (new / each).exists()]
    for path in filter(Path.is_file, (new / each for each in written)):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    present = [each for each in (name, *beside) if os.path.lexists(home / each)]
    if {*written, *present} == {name} and (new / name).is_file():
        (new / name).replace(home / name)
        return
    journal = {"name": name, "written": {each: _identity(new / each) for each in written}}
    with (new / _JOURNAL).open("w") as stream:
        stream.write(json.dumps(journal))
        stream.flush()
        os.fsync(stream.fileno())
    (new / _JOURNAL).replace(stage / _JOURNAL)
    old.mkdir()
    for each in present:
        (home / each).replace(old / each)
    for each in written:
        (new / each).replace(home / each)


def _clear(stage: Path) -> None:
    """Undoes a commit that did not get to its end, and empties the stage."""
    new, old, home = stage / _NEW, stage / _OLD, stage.parent
    if (stage / _JOURNAL).exists():
        journal = json.loads((stage / _JOURNAL).read_text())
        if (new / journal["name"]).exists():
            for each, mark in journal["written"].items():
                path = home / Path(each).name
                if os.path.lexists(path) and _identity(path) == mark:
                    path.unlink()
            for path in sorted(old.glob("*"), key=lambda path: path.name == journal["name"]):
                if not os.path.lexists(home / path.name):
                    path.replace(home / path.name)
        (stage / _JOURNAL).unlink()
    for folder in filter(Path.exists, (new, old)):
        shutil.rmtree(folder)


def _identity(path: Path) -> list[int]:
    """Tells a file from one that has taken its name since."""
    status = path.lstat()
    return [status.st_ino, status.st_size, status.st_mtime_ns]
