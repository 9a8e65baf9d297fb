"""Where a well-known dataset's files lie, and what to do when they do not."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pixfeed._catalog.known.download import Remote, download, mirror
from pixfeed._errors import DataError
from pixfeed._storage.cache_folder import cache_folder


class Home:
    """The folders that may hold a dataset: its own, those that other tools use, and the root."""

    def __init__(self, name: str, root: Path | None, folders: Sequence[str] = ()) -> None:
        self.name = name
        self.root = cache_folder() / "datasets" if root is None else root
        if os.path.isfile(self.root):
            raise DataError(f"root={root} is a file. Give its folder, or read it with pf.open.")
        self.folder = self.root / name
        self._folders = [self.root / each for each in dict.fromkeys([name, *folders, ""])]

    def all(self, *patterns: str) -> Iterator[Path]:
        """What matches these globs, folder by folder."""
        for folder in self._folders:
            for pattern in patterns:
                yield from sorted(folder.glob(pattern)) if os.path.isdir(folder) else ()

    def first(self, *patterns: str) -> Path | None:
        return next(self.all(*patterns), None)

    def download(self, remotes: Sequence[Remote], allowed: bool) -> list[Path]:
        if not allowed or mirror().lower() == "off":
            reason = "PIXFEED_MIRROR=off" if allowed else "download=False"
            names = " and ".join(remote.name for remote in remotes)
            raise self.lacks(names, f"{reason} forbids downloads. Fetch from {remotes[0].bases[0]}")
        return [download(remote, self.folder) for remote in remotes]

    def lacks(self, what: str, advice: str) -> DataError:
        return DataError(
            f"{self.name} needs {what}, which {self.root} does not hold. {advice} into "
            f"{self.folder}, or give the root of your copy."
        )
